"""The bends that ship: those of the built-in generator, pipeline and autoencoder.

python -m recipes.bends [NAME ...]
"""

import sys

from bentwood import load_autoencoder, load_generator, load_pipeline, train_bend
from bentwood.models import PHOTO_BENDS, SCENE_BENDS
from recipes.training import WEIGHTS

BENDS = {
    "moss": ("moss and ferns", {"rate": 0.003}),
    "glass": ("stained glass", {"coordinates": "xyr", "rate": 0.003}),
    "knit": ("knitted wool", {"sort": "height"}),
    "scene-glass": ("stained glass", {"structure": 0.35}),
    "scene-gold": (
        "polished gold",
        {"layer": "vae.decoder.layers.6", "variety": 0, "structure": 0.5},
    ),
    "photo-glass": ("stained glass", {}),
    "photo-charcoal": ("charcoal drawing", {}),
    "photo-woodblock": ("woodblock print", {}),
    "photo-oil": ("oil painting with thick brush strokes", {}),
    "photo-mosaic": ("mosaic", {}),
    "photo-watercolour": ("watercolour painting", {}),
}
LOADERS = dict.fromkeys(SCENE_BENDS, load_pipeline) | dict.fromkeys(PHOTO_BENDS, load_autoencoder)


def main() -> None:
    for name in sys.argv[1:] or BENDS:
        prompt, options = BENDS[name]
        model = LOADERS.get(name, load_generator)("builtin", device="cpu")
        train_bend(model, prompt, **options).save(WEIGHTS / f"bend-{name}.safetensors")


if __name__ == "__main__":
    main()
