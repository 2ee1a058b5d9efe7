"""The bends that ship with the built-in generator: one for each of the paper's module families.

python -m recipes.bends [NAME ...]
"""

import sys

from bentwood import load_generator, train_bend
from recipes.training import WEIGHTS

BENDS = {
    "moss": ("moss and ferns", {"rate": 0.003}),
    "glass": ("stained glass", {"coordinates": "xyr", "rate": 0.003}),
    "knit": ("knitted wool", {"sort": "height"}),
}


def main() -> None:
    generator = load_generator("builtin", device="cpu")
    for name in sys.argv[1:] or BENDS:
        prompt, options = BENDS[name]
        train_bend(generator, prompt, **options).save(WEIGHTS / f"bend-{name}.safetensors")


if __name__ == "__main__":
    main()
