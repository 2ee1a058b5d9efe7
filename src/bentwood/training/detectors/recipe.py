"""How a detector is trained: by default, or as published."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bentwood.core.errors import check_choice, check_whole
from bentwood.detection.maps import Kind, resample
from bentwood.training.detectors.examples import Examples
from bentwood.training.detectors.losses import dense_loss, yolo_loss
from bentwood.training.optimisers import warm_and_decay

WARM_UP = 30
DROPOUT = 0.1  # of whole layers: which ones a noun lights up gives the noun away
STRETCHES = (0.75, 1, 1, 1, 1, 1.25)

Forward = Callable[[Tensor, float], tuple[Tensor, Tensor]]  # maps and dropout to logits and boxes


def varied(examples: Examples) -> Examples:
    """Mirrored half of the time, and stretched to other grids."""
    maps, boxes, ignored = examples
    if torch.rand(()) < 0.5:
        maps, ignored = maps.flip(-1), ignored.flip(-1)
        x0, y0, x1, y1 = boxes.unbind(-1)
        boxes = torch.stack([1 - x1, y0, 1 - x0, y1], -1)
    height, width = (
        round(side * STRETCHES[torch.randint(len(STRETCHES), ())]) for side in maps.shape[2:]
    )
    maps, ignored = (resample(part.float(), (height, width)) for part in (maps, ignored))
    return Examples(maps, boxes, ignored > 0.5)


@dataclass(frozen=True)
class Recipe:
    preset: str = "default"
    steps: int = 2000
    batch: int = 64  # nouns
    rate: float = 5e-3
    kind: Kind = "shares"
    anchors: int = 1
    width: int = 32

    def lr(self, done: int) -> float:
        return self.rate * warm_and_decay(done, self.steps, WARM_UP)

    def loss(self, network: Forward, examples: Examples) -> Tensor:
        maps, truth, ignored = varied(examples)
        return dense_loss(*network(maps, DROPOUT), truth, ignored)


class PaperRecipe(Recipe):
    def lr(self, done: int) -> float:
        return self.rate

    def loss(self, network: Forward, examples: Examples) -> Tensor:
        maps, truth, ignored = examples
        return yolo_loss(*network(maps, 0), truth, ignored)


PRESETS = {"default": Recipe(), "paper": PaperRecipe("paper", 100_000, 32, 1e-3, "logits", 2)}


def choose_recipe(preset: str, steps: int | None) -> Recipe:
    check_choice("preset", preset, PRESETS)
    if steps is None:
        return PRESETS[preset]
    check_whole("steps", steps, 1, 10**6)
    return replace(PRESETS[preset], steps=steps)
