"""The built-in model's card: what its recipe says about using it."""

import json
from dataclasses import dataclass

from bentwood.models import WEIGHTS

FOLDER = WEIGHTS / "scenes"


@dataclass(frozen=True)
class Card:
    things: list[str]
    colours: list[str]
    steps: int
    scale: float
    demo: list[tuple[str, int]]  # prompts and seeds


def builtin_card() -> Card:
    return Card(**json.loads((FOLDER / "card.json").read_text()))
