"""What a detector learns from: one noun's maps, with the boxes that they should give."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bentwood.detection import Box
from bentwood.detection.boxes import area, box_mask

MOST_BOXES = 16  # for one noun; the smaller ones past it are ignored
SPECK = 0.5  # a box with a side of fewer cells than this cannot show in a map


class Examples(NamedTuple):
    maps: Tensor  # (n, layers, height, width)
    boxes: Tensor  # (n, MOST_BOXES, 4), padded with zeros
    ignored: Tensor  # (n, 1, height, width): where a box is neither right nor wrong

    def rows(self, index: Tensor) -> "Examples":
        return Examples(*(part[index] for part in self))


def example(maps: Tensor, boxes: Sequence[Box], crowds: Sequence[Box] = ()) -> Examples:
    """One noun's (layers, height, width) maps."""
    height, width = grid = maps.shape[1:]
    seen = [b for b in boxes if min((b[2] - b[0]) * width, (b[3] - b[1]) * height) >= SPECK]
    seen = sorted(seen, key=lambda box: -float(area(box)))[:MOST_BOXES]
    ignored = np.zeros(grid, dtype=bool)
    for box in {*boxes, *crowds} - {*seen}:
        ignored |= box_mask(box, grid)
    padded = torch.tensor(seen + [(0.0,) * 4] * (MOST_BOXES - len(seen)), dtype=torch.float32)
    return Examples(maps[None].half(), padded[None], torch.from_numpy(ignored)[None, None])


def joined(parts: Sequence[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*parts, strict=True)))


class DataSet(Protocol):
    """An endless, seeded series of shards, each a few images' examples."""

    images: int  # in one shard
    steps: int  # how many training steps a shard serves by default
    record: dict[str, Any]  # what the detector's file says of it
    stamp: str  # what else it depends on

    def shard(self, index: int) -> list[Examples]: ...
