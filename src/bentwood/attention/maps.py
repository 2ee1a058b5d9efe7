"""Gather, over one pass of the denoiser, the attention that a detector looks at."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from bentwood.attention.families import Grid

MOST_CELLS = 1024  # a larger picture is looked at on a coarser grid


def detector_grid(grid: Grid) -> Grid:
    shrink = max(1.0, math.sqrt(grid[0] * grid[1] / MOST_CELLS))
    return max(1, int(grid[0] / shrink)), max(1, int(grid[1] / shrink))


def resample(maps: Tensor, grid: Grid) -> Tensor:
    """(n, channels, height, width) on another grid, averaging when it shrinks."""
    if maps.shape[-2:] == grid:
        return maps
    return F.interpolate(maps, grid, mode="bilinear", antialias=maps.shape[-1] > grid[1])


class Maps:
    """The mean over heads and layers of the attention on each object's words."""

    def __init__(self, words: Tensor, grid: Grid) -> None:
        self._words = words  # (images, objects, tokens): each token's weight
        self._grid = grid
        self._layers: list[Tensor] = []

    def add(self, attention: Tensor, grid: Grid) -> None:
        """Take one layer's (images, heads, pixels, tokens)."""
        maps = (self._words @ attention.mean(1).mT).unflatten(-1, grid)
        self._layers.append(resample(maps, self._grid))

    def result(self) -> NDArray[np.float32]:
        """(images, objects, height, width), in one transfer from the device."""
        return torch.stack(self._layers).mean(0).detach().cpu().numpy()
