"""The built-in model's card: what its recipe says about using it."""

import json
from dataclasses import dataclass
from typing import Any

from bentwood.models import WEIGHTS

FOLDER = WEIGHTS / "scenes"


@dataclass(frozen=True)
class Card:
    things: list[str]
    colours: list[str]
    lookalikes: list[list[str]]
    steps: int
    scale: float
    demo: list[tuple[str, int]]  # prompts and seeds
    bend_demo: list[tuple[str, int]]
    lora_demo: list[tuple[str, int]]
    peers: dict[str, dict[str, Any]]  # other methods' options, tuned for this model

    @property
    def sampling(self) -> dict[str, Any]:
        return {"num_inference_steps": self.steps, "guidance_scale": self.scale}


def builtin_card() -> Card:
    return Card(**json.loads((FOLDER / "card.json").read_text()))
