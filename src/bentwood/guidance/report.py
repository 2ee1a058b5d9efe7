"""What guidance did to one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bentwood.detection import Box
from bentwood.detection.regions import Regions
from bentwood.prompts.objects import PromptObject


@dataclass(frozen=True)
class DetectionStep:
    """What was detected at one noise level."""

    noise: float
    maps: NDArray[np.float32]  # (objects, height, width): the attention on each object's words
    regions: Regions
    layers: Tensor | None = None  # (objects, layers, height, width): a trained detector's input


@dataclass(frozen=True)
class Report:
    """`boxes` and `masks` are the last ones found, and follow the order of `objects`."""

    prompt: str
    objects: list[PromptObject]
    reason: str | None  # why the image was left as the stock pipeline makes it; else None
    notes: list[str]
    history: list[DetectionStep]
    bent: dict[str, NDArray[np.float32]]  # where, by object's text
    unbent: list[str]  # objects whose bend has not acted
    adapted: dict[str, NDArray[np.float32]]  # where each object's LoRA or reference last acted

    @property
    def guided(self) -> bool:
        return self.reason is None

    @property
    def boxes(self) -> list[list[Box]]:
        """Each object's boxes as (x0, y0, x1, y1) in fractions; none if it was not found."""
        if not self.history:
            return [[] for _ in self.objects]
        last = self.history[-1].regions
        return [[] if gone else boxes for boxes, gone in zip(last.boxes, last.missing, strict=True)]

    @property
    def masks(self) -> NDArray[np.bool_] | None:
        """(objects, height, width) on the detector's grid; no two overlap."""
        if not self.history:
            return None
        last = self.history[-1].regions
        return last.masks & ~last.missing[:, None, None]

    @property
    def missing(self) -> list[str]:
        """The text of each object that seems to have been left out of the image."""
        gone = np.flatnonzero(self.history[-1].regions.missing) if self.history else ()
        return [self.objects[index].text for index in gone]
