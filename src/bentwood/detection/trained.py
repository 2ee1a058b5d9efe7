"""A trained detector, and the layers that it was trained to read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bentwood.core.errors import UnsupportedError
from bentwood.detection.attention import Grid
from bentwood.detection.boxes import Map, iou
from bentwood.detection.maps import Kind, Maps
from bentwood.detection.network import Network
from bentwood.detection.proposals import SAME_BOX, Proposals
from bentwood.models.origin import Origin

LEAST_CONFIDENCE = 0.02
MOST_BOXES = 16  # for one noun


@dataclass(frozen=True)
class Reading:
    """Which maps a detector takes."""

    layers: dict[str, list[int]]  # each one's level, heads, image channels and text channels
    kind: Kind

    def maps(self, words: Tensor, nouns: Tensor, grid: Grid) -> Maps:
        return Maps(words if self.kind == "shares" else nouns, grid, list(self.layers), self.kind)


def _distinct(confidences: Map, boxes: Map) -> Proposals:
    """NMS among one noun's boxes. Those that agree are averaged, the surer ones counting more."""
    found: Proposals = []
    keep = confidences > LEAST_CONFIDENCE
    confidences, boxes = confidences[keep], boxes[keep]
    while len(boxes) and len(found) < MOST_BOXES:
        same = iou(boxes[confidences.argmax()], boxes) > SAME_BOX
        x0, y0, x1, y1 = np.average(boxes[same], 0, confidences[same] ** 2).clip(0, 1).tolist()
        if x0 < x1 and y0 < y1:
            found.append((float(confidences.max()), (x0, y0, x1, y1)))
        confidences, boxes = confidences[~same], boxes[~same]
    return found


@dataclass(frozen=True)
class Detector:
    """`guide(pipe, detector=...)` takes one. It runs on the CPU, in any precision of the model."""

    network: Network
    reading: Reading
    origin: Origin
    recipe: dict[str, Any]

    @torch.no_grad()
    def propose(self, maps: Tensor) -> list[list[Proposals]]:
        """Each image's and object's boxes, from (images, objects, layers, height, width) maps."""
        with torch.autocast("cpu", enabled=False):
            logits, boxes = self.network(maps.flatten(0, 1).float().nan_to_num(0, 0, 0))
        confidences = logits.sigmoid().flatten(1).numpy()
        found = list(map(_distinct, confidences, boxes.flatten(1, 2).double().numpy()))
        return [found[i : i + maps.shape[1]] for i in range(0, len(found), maps.shape[1])]

    def check(self, there: Mapping[str, list[int]], denoiser: nn.Module) -> list[str]:
        """Raise if it was made for other layers; return a note if only the weights differ."""
        made = self.reading.layers
        if list(made.items()) != list(there.items()):
            name = next((name for name in made if made[name] != there.get(name)), next(iter(made)))
            reason = (
                f"{name} had level, heads and widths {made[name]}, and has {there.get(name)} here"
            )
            if lacking := [name for name in made if name not in there]:
                reason = f"it reads {lacking[0]}, which is not among this model's telling layers"
            elif len(made) != len(there):
                reason = f"it reads {len(made)} layers, and this model has {len(there)} to read"
            raise UnsupportedError(
                f"The detector was trained for {self.origin.name}: {reason}; "
                "train one for this model with `bentwood detector train`."
            )
        note = f"The detector was trained for {self.origin.name}, whose weights differ from these."
        return [] if self.origin.fits(denoiser) else [note]
