"""Word classes that a part-of-speech tagger does not know. Nouns are listed in the singular."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


COLOURS = _words("""
    red orange yellow green blue purple violet pink brown black white gray grey gold golden silver
    beige tan teal turquoise cyan magenta maroon navy crimson scarlet indigo amber ginger blond
    blonde bronze ivory lavender lilac azure emerald cream aqua burgundy khaki
""")
SUBSTANCES = _words("""
    wood metal steel iron stone marble glass plastic paper leather wool felt fabric clay ice lava
    brick cardboard rubber chrome copper crystal porcelain ceramic silk velvet lace denim concrete
    coffee tea water wine beer milk juice soup honey sugar rice paint ink oil gas cash money food
""")

# Mostly verbs or adjectives in the tagger's lexicon, but things in an image.
NOUNS = _words("""
    bear rose saw can watch sink fly leaves remote building painting drawing ring swing wing king
    ceiling clothing lighting railing awning pudding dumpling duckling earring stocking rendering
    setting clearing evening morning opening carving etching engraving string spring frosting icing
    shed sled bed seal swallow crow slide tie drill mat mug chest stand sling wreck skate roll bow
    hose dove kite top sweet mobile antique submarine vegetable animal individual elder teen
    shot render lead wrap mount raven ferret mallard orca sapling viking lightning shading
""")
# Mostly nouns in the lexicon, or missing from it, but what a subject does when they follow one.
ACTIONS = _words("""
    sit stand lie lay rest look stare gaze perch walk run jump leap fly swim ride play eat drink
    sleep graze hold carry chase wait pose hang lean climb fight dance hug kiss share race float
    sail travel pass cross approach face hover surround smile sniff lick cuddle hunt roam wander
    give show make take get go pull push throw catch meet talk read
""")

# "A photo of X" and "a pair of X" both mean X.
MEDIA = _words("""
    photo photograph photography picture image pic painting drawing sketch illustration render
    rendering portrait closeup close-up shot view scene artwork art print poster snapshot still
    screenshot depiction headshot selfie cartoon watercolor watercolour engraving etching
    silhouette reflection study capture footage
""")
GROUPS = _words("""
    pair couple group herd flock pack swarm school bunch row line stack pile set lot number crowd
    collection variety assortment bouquet cluster family team trio dozen array fleet heap litter
""")
PORTIONS = _words("piece slice bit kind type sort part half rest loaf combination")
STYLES = _words("""
    style masterpiece quality resolution res highres absurdres hires detail detailed focus bokeh
    blur lighting light shadow glow contrast composition palette color colour tone hue texture
    hdr uhd hd raw dslr lens aperture exposure iso grain film angle perspective depth dof macro
    artstation deviantart pixiv behance cgsociety instagram flickr unsplash octane unreal engine
    vray blender cgi cg tracing raytracing anime manga comic concept fantasy sci-fi scifi cyberpunk
    steampunk vaporwave synthwave realism photorealism hyperrealism surrealism impressionism
    minimalism aesthetic atmosphere mood vibe ambiance wallpaper award winner solo monochrome sepia
    vignette lineart pastel gouache acrylic canvas brushstroke stroke illumination effect theme
    score source rating prompt watermark signature text logo format ratio symmetry polaroid kodak
    canon nikon fujifilm ghibli pixar disney nouveau deco noir flare reflections highlight shading
    scheme hour particle geographic editorial documentary vector pixel isometric chibi sfw nsfw
""")
# Lamps, although "light" is a style word: "a traffic light", "a blue light".
LAMPS = _words("light lens canvas blender engine film comic")
PLACES = _words("""
    background backdrop foreground landscape scenery setting environment surrounding horizon
    distance sky cloud sun moon star sunset sunrise sunlight moonlight dawn dusk night day daytime
    nighttime morning evening afternoon twilight winter summer autumn spring weather rain snow fog
    mist smoke storm wind air dark darkness shade space galaxy nebula universe world nature wild
    outdoors indoors outside inside wilderness habitat forest woods jungle desert savanna savannah
    tundra swamp marsh field meadow pasture prairie plain grassland grass lawn garden yard backyard
    park farm zoo enclosure clearing countryside valley hill hillside mountain cliff canyon cave
    slope island beach shore coast sea ocean lake river pond stream water wave sand dirt mud gravel
    ground floor ceiling wall tile pavement cement asphalt surface street road highway path trail
    walkway sidewalk walk alley lane intersection corner curve curb crosswalk track rail runway way
    city town village cityscape skyline neighborhood neighbourhood downtown plaza market harbor
    harbour port station airport terminal gate lot area place zone room kitchen bathroom bedroom
    restroom hall hallway office studio library classroom restaurant cafe bar interior closet stall
    patio porch court stadium arena stage home foliage vegetation display traffic crowd time
    trick sale work fun rest other another one each both something nothing viewer game action
    name
""")
POSITIONS = _words(
    "left right top bottom front back side middle center centre edge end rear base midst direction"
)
# Objects in their own right, unless the scene is in or at them.
STRUCTURES = _words("""
    building house castle temple church cathedral palace barn shop store tunnel tower window door
    doorway garage museum hotel apartment cabin factory ruin tree camera mirror
""")
PARTS = _words("""
    hair eye eyebrow eyelash face head nose mouth lip tooth teeth tongue ear cheek chin neck
    shoulder arm hand finger nail leg foot feet knee body skin torso chest waist hip thigh belly
    beard mustache moustache freckle wrinkle scar tattoo smile grin expression gaze makeup lipstick
    ponytail braid bang curl fur feather wing tail paw claw hoof horn antler tusk fang mane whisker
    beak snout scale fin petal stem leaf leaves wheel tire handle lid roof stripe spot dot pattern
    design marking patch trim accent
""")
CLOTHES = _words("""
    hat cap helmet crown tiara hood veil mask headband bandana beanie turban glasses sunglasses
    goggles monocle shirt t-shirt tshirt blouse sweater hoodie jacket coat blazer vest suit tuxedo
    dress gown skirt robe cloak cape kimono uniform armor armour costume outfit clothes clothing
    attire apron pants trousers jeans shorts leggings stocking sock shoe boot sneaker sandal heel
    glove scarf tie bowtie belt collar necklace earring bracelet jewelry jewellery ribbon bow
    swimsuit bikini spacesuit raincoat overalls pajamas jersey sleeve saddle harness leash
""")
# A bare tag ("..., tabby, cute cat") that names one of these is another animal...
ANIMALS = _words("""
    cat dog horse cow sheep goat pig rabbit mouse rat fox wolf bear deer lion tiger leopard cheetah
    panther elephant giraffe zebra monkey gorilla panda koala kangaroo squirrel raccoon otter owl
    eagle parrot duck goose swan chicken penguin frog turtle snake lizard shark whale dolphin
""")
# ...unless it may be the family of the breed before it.
FAMILIES = _words("cat dog horse bear monkey snake")
IRREGULAR_PLURALS = _words("people men women children cattle geese mice livestock oxen")

# Several words that act as one, and what they act as.
IDIOMS = {
    "hot dog": "noun",
    "bird's eye view": "noun",
    "fish eye view": "noun",
    "depth of field": "style",
    "rule of thirds": "style",
    "close up": "medium",
    "run down": "adjective",
    "off white": "adjective",
    "upside down": "adverb",
    "side by side": "adverb",
    "face to face": "adverb",
    "back to back": "adverb",
    "next to": "preposition",
    "close to": "preposition",
    "about to": "preposition",
    "as well as": "and",
    "each other": "pronoun",
    "one another": "pronoun",
}
