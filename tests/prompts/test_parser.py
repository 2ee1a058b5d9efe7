import pytest
from hypothesis import given
from hypothesis import strategies as st

from bentwood import BentwoodError, parse
from bentwood.prompts import markup, tagger
from bentwood.prompts.selection import find_object, named_objects
from bentwood.prompts.tokens import Segment, token_positions
from bentwood.prompts.words import words_of
from recipes.composed import LABELS
from recipes.labelled import lines_of, read_line
from tests.fixtures import parser_scores as scores
from tests.fixtures.clip import real_tokenizer

KINDS = {
    "a photo of a red fox, oil painting, 8k, trending on artstation": ["red fox"],
    "((white cat)) and (brown dog:1.3)": ["white cat", "brown dog"],
    "the cat is black and the dog is white": ["cat black", "dog white"],
    "a man in a red hat and a woman with blue hair": ["man red hat", "woman blue hair"],
    "a pair of swans and a pink rose, no humans": ["swans", "pink rose"],
    "a black and white cow next to a red, shiny ball": ["black and white cow", "red, shiny ball"],
    "portrait of a woman, blue eyes, long hair, red dress": ["woman blue eyes long hair red dress"],
    "a teddy bear and a gold watch": ["teddy bear", "gold watch"],
    "a white cat and a black cat on the left": ["white cat", "black cat"],
    "a striped tiger and a spotted leopard": ["striped tiger", "spotted leopard"],
    "a red <lora:x:0.8> cat and a <cat-toy> dog": ["red cat", "<cat-toy> dog"],
    "a cup of coffee and a slice of cake": ["cup coffee", "cake"],
    "white cat, brown dog, masterpiece": ["white cat", "brown dog"],
    "a girl wearing a coat and red boots walks her dog": ["girl coat red boots", "dog"],
    "a cat and a dog, both fluffy": ["cat", "dog"],
    "a red hat and a blue scarf": ["red hat", "blue scarf"],
    "a lion, a tiger, and a bear in a snowy forest": ["lion", "tiger", "bear"],
    "an orange cat and an orange": ["orange cat", "orange"],
    "a fly and a bee, the fly is green": ["fly fly green", "bee"],
    "a bear and a crow in the style of Van Gogh and Monet": ["bear", "crow"],
    "A Golden Retriever And A Siamese Cat": ["Golden Retriever", "Siamese Cat"],
    "a cat and a dog rest together on a couch": ["cat", "dog", "couch"],
    "": [],
    "1girl, solo, blue necktie": ["girl blue necktie"],
    "a woman, green hair, white coat BREAK a woman, purple hair, red coat": [
        "woman green hair white coat",
        "woman purple hair red coat",
    ],
    "boy with black hair, girl with pink hair": ["boy black hair", "girl pink hair"],
    "meadow ADDBASE red cat ADDCOL blue dog": ["red cat", "blue dog"],
    "A black pug. The dog looks confused.": ["black pug dog"],
    "a woman in a blue suit shakes hands with a man": ["woman blue suit", "man"],
    'a sign that reads "Cats and Dogs"': ["sign"],
    "a red cat and a blue dog, giving a sense of elegance": ["red cat", "blue dog"],
    "newsreel style of a red cat and a blue dog": ["red cat", "blue dog"],
    "a [cat|tiger] and a {red|blue} robot": ["cat tiger", "red blue robot"],
    "a [cat:tiger:0.5] and a dog": ["cat tiger", "dog"],
    "(1girl, red_hair), (1boy, blue_hair)": ["girl red hair", "boy blue hair"],
    "a knight, red cape\na witch, green hat": ["knight red cape", "witch green hat"],
    r"1girl, saber \(fate\), blonde hair": ["girl saber fate blonde hair"],
    '("a red cat", "a blue++ dog").and()': ["red cat", "blue dog"],
    "一只红猫, 一只蓝狗": [],
}


@pytest.mark.parametrize("prompt", KINDS)
def test_kinds_of_prompt(prompt):
    assert [obj.text for obj in parse(prompt)] == KINDS[prompt]


def test_nouns_spans_and_counts():
    cats, dog, birds = parse("Two red Cats, a dog that is white and birds")
    assert (cats.noun, cats.spans, cats.count) == ("Cats", ((4, 12),), 2)
    assert (dog.noun, dog.spans, dog.count) == ("dog", ((16, 19), (28, 33)), 1)
    assert birds.count is None


@pytest.mark.parametrize(
    ("prompt", "counts"),
    [
        ("2girls, park", [2]),
        ("three sheep and a pair of swans", [3, 2]),
        ("12 apples and a bus", [12, 1]),
        ("a 20 year old woman and some children", [1, None]),
    ],
)
def test_counts(prompt, counts):
    assert [obj.count for obj in parse(prompt)] == counts


@pytest.mark.parametrize("mark", ["({})", "(({}))", "[{}]", "({}:1.3)", "({})1.2", "({})++"])
def test_emphasis_changes_no_reading(mark):
    for prompt in ["a man in a red hat and a blue dog", "white cat, red eyes BREAK blue dog"]:
        marked = prompt.replace("red", mark.format("red")).replace("dog", mark.format("dog"))
        plain, found = ([scores.bag(obj.text) for obj in parse(p)] for p in (prompt, marked))
        assert found == plain
        assert len(found) == 2


@pytest.mark.parametrize("part", [" BREAK ", " ADDROW ", " | ", "\n"])
def test_no_word_leaves_a_section_that_names_a_subject(part):
    # In prose, "she" would hand the red hat to the woman.
    woman, man = parse(f"a woman{part}a man, she wears a red hat")
    assert (woman.text, man.noun) == ("woman", "man")


def test_the_colour_of_a_noun_that_is_missed_goes_to_no_later_one():
    texts = [obj.text for obj in parse("a white plank behind a blue ball and a red ring")]
    assert texts[-2:] == ["blue ball", "red ring"]


def test_a_thing_and_what_it_consists_of_are_no_rivals():
    texts = [obj.text for obj in parse("a tower of blue books and a cat")]
    assert texts == ["tower blue books", "cat"]


def test_a_style_that_opens_the_prompt_is_no_rival():
    prompt = "Art Deco, a red cat and a blue dog, sleek, geometric forms, art deco style"
    assert [obj.text for obj in parse(prompt)] == ["red cat", "blue dog"]


def test_words_follow_a_later_mention_to_its_subject():
    prompt = "A woman walks a poodle. The animal has a pink collar. She wears a green coat."
    texts = ["woman green coat", "poodle animal pink collar"]
    assert [obj.text for obj in parse(prompt)] == texts


def test_a_doubtful_modifier_goes_with_the_word_after_it():
    texts = [obj.text for obj in parse("a wheelbarrow holding a sleeping piglet")]
    assert texts == ["wheelbarrow", "sleeping piglet"]


def test_a_phrase_is_not_split_between_subjects():
    beaker, microscope = parse(
        "On a scuffed laboratory bench, a tall glass beaker filled with violet liquid stands "
        "beside a black microscope. The microscope's chrome eyepiece catches the overhead light, "
        "while the beaker shows faint white measurement lines. A few paper notes lie scattered "
        "behind them."
    )
    assert ("white" in beaker.text) == ("lines" in beaker.text)
    assert microscope.text == "black microscope microscope chrome eyepiece"


def test_solo_leaves_one_subject_in_its_section():
    assert len(parse("a red cat and a blue dog, solo")) == 1
    assert len(parse("1girl, solo BREAK 1boy, solo")) == 2


def test_alternatives_get_a_note():
    assert "alternatives" in " ".join(markup.unapplied("a [cat|tiger] and a dog"))
    assert not markup.unapplied("a [cat] | a dog")


def test_the_tagger_computes_what_transformers_does():
    import torch
    from transformers import BertConfig, BertModel

    own, words = tagger.load_tagger(), words_of("an iridescent axolotl, and a naïve dog")
    sizes = {"hidden_size": 384, "num_hidden_layers": 7, "intermediate_size": 1536}
    sizes["vocab_size"] = own.tokenizer.get_vocab_size()
    config = BertConfig(**sizes, hidden_act="gelu_new")
    bert = BertModel(config, add_pooling_layer=False).eval()
    weights = {name: torch.tensor(array) for name, array in own.weights.items()}
    head = weights.pop("head.weight"), weights.pop("head.bias")
    bert.load_state_dict(weights)
    ids, pooling = tagger.pieces_of(own.tokenizer, words)
    pieces = torch.nn.functional.linear(bert(torch.tensor([ids]))[0][0], *head)
    assert own(words) == pytest.approx(pooling @ pieces.detach().numpy(), abs=1e-3)
    assert tagger.WEIGHTS.stat().st_size <= 25e6


def test_words_past_the_tagger_are_left_alone():
    objects = parse("a red cat, " + "sharp focus, " * 300 + "and a blue dog")
    assert [obj.text for obj in objects] == ["red cat"]


WORDS = "a the two red cat dog hat and with of no , . ( ) :1.2 is 's photo in by <x> 猫 ² 0 inside"
WORDS += r" BREAK ADDBASE | [ ] { } \( \) solo 2girls _"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=14).map(" ".join) | st.text())
def test_any_text_gives_ordered_objects_that_share_no_word(prompt):
    objects = parse(prompt)
    spans = sorted(span for obj in objects for span in obj.spans)
    assert all(a[1] <= b[0] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007
    assert objects == sorted(objects, key=lambda obj: obj.noun_span)
    for obj in objects:
        assert obj.text == " ".join(prompt[a:b] for a, b in obj.spans)
        assert obj.noun in obj.text


def test_an_overlong_prompt_is_refused():
    with pytest.raises(BentwoodError, match="shorten"):
        parse("a cat " * 2000)


def test_named_objects_ignore_case_weights_and_articles():
    prompt = "the cat is black, next to (two Brown:1.2) dogs"
    cat, dogs = named_objects(prompt, ["brown dogs", "a cat + black"])
    assert (cat.noun, cat.text, dogs.noun, dogs.count) == ("cat", "cat black", "dogs", 2)
    assert [obj.text for obj in named_objects("一只猫和一只狗", ["猫", "狗"])] == ["猫", "狗"]


def test_a_name_is_a_whole_word():
    with pytest.raises(BentwoodError, match="not in"):
        named_objects("a caterpillar", ["cat"])


def test_a_key_prefers_the_head_noun():
    objects = parse("a tiger shark and a striped tiger")
    keys = ["tiger", "Shark", "the striped tiger", "lion"]
    assert [find_object(objects, key) for key in keys] == [1, 0, 1, None]


def test_tag_prompts_give_one_object():
    wrong, total = scores.tag_mistakes()
    assert total == 100
    assert len(wrong) <= 2, wrong


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "size", "floor"),
    [(scores.geneval, 553, 0.99), (scores.cc500, 432, 0.99)],
)
def test_public_prompts(shared, cases, size, floor):
    wrong, total = scores.mistakes(cases())
    assert total == size
    assert 1 - len(wrong) / total >= floor, wrong


@pytest.fixture(scope="module")
def held_out(shared):
    return {kind: scores.rates(cases) for kind, cases in scores.held_out().items()}


@pytest.mark.slow
def test_held_out_prompts_are_safe(held_out):
    safe, total, _, _ = map(sum, zip(*held_out.values(), strict=True))
    assert safe >= 0.93 * total


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="75%; docs/figures.md has each kind")
def test_held_out_prompts_are_whole(held_out):
    _, _, whole, several = map(sum, zip(*held_out.values(), strict=True))
    assert whole >= 0.8 * several


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="54 and 49; a tagger on MiniLM reached these")
@pytest.mark.parametrize(("kind", "safe"), [("parti", 55), ("pick", 54)])
def test_held_out_short_prompts_are_as_safe_as_they_can_be(held_out, kind, safe):
    assert held_out[kind][0] >= safe


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "safe", "whole"),
    [("parti", 54, 18), ("pick", 49, 6), ("dpg", 46, 19), ("tags", 47, 15), ("structured", 30, 27)],
)
def test_held_out_prompts_are_read_as_well_as_the_docs_say(held_out, kind, safe, whole):
    found = held_out[kind]
    assert found[0] >= safe
    assert found[2] >= whole


@pytest.mark.slow
def test_the_captions_that_it_was_fitted_to(shared):
    cases = [read_line(line) for line in lines_of(LABELS / "coco.txt")]
    assert sum(all(scores.judge(*case)) for case in cases) >= 0.9 * len(cases) == 90


@pytest.fixture(scope="module")
def clip(shared):
    tokenizer = real_tokenizer(shared)
    assert tokenizer("a photo of a cat").input_ids == [49406, 320, 1125, 539, 320, 2368, 49407]
    return tokenizer


@pytest.mark.slow
def test_positions_in_the_real_tokenizer(clip):
    odd = ["🐯  an  iridescent axolotl &\na naïve Pokémon", "a cat’s tail and a dog"]  # noqa: RUF001
    for prompt in [*KINDS, *odd, *(caption for caption, _ in scores.coco())]:
        objects, ids = parse(prompt), clip(prompt).input_ids
        positions = token_positions(Segment(clip, 77), prompt, [obj.spans for obj in objects])
        for obj, own in zip(objects, positions, strict=True):
            assert [ids[p] for p in own] == clip(obj.text, add_special_tokens=False).input_ids


@pytest.mark.parametrize("prompt", ["a red cat and a blue dog", "white cat, a dog that is brown"])
def test_positions_survive_a_chat_template(shared, prompt):
    from transformers import AutoTokenizer

    def templated(text):
        message = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(message, tokenize=False, add_generation_prompt=True)

    tokenizer, objects = AutoTokenizer.from_pretrained(shared / "qwen_tokenizer"), parse(prompt)
    ids, segment = (
        tokenizer(templated(prompt)).input_ids,
        Segment(tokenizer, 512, rewrite=templated),
    )
    positions = token_positions(segment, prompt, [obj.spans for obj in objects])
    found = [tokenizer.decode([ids[p] for p in tokens]).strip() for tokens in positions]
    assert found == [obj.text for obj in objects]
