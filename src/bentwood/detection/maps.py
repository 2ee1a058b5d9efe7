"""Gather, over one pass of the denoiser, the attention that a detector reads."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Attention, Grid, Marks

Kind = Literal["shares", "logits"]


def resample(maps: Tensor, grid: Grid) -> Tensor:
    """(n, channels, height, width) on another grid, averaging when it shrinks."""
    if maps.shape[-2:] == grid:
        return maps
    return F.interpolate(maps, grid, mode="bilinear", antialias=maps.shape[-1] > grid[1])


def token_matrix(positions: Sequence[Sequence[Sequence[int]]], length: int) -> Tensor:
    """(images, objects, tokens), 1 at each object's positions. Missing objects are all 0."""
    matrix = torch.zeros(len(positions), max(map(len, positions)), length)
    for image, objects in enumerate(positions):
        for index, tokens in enumerate(objects):
            matrix[image, index, tokens] = 1
    return matrix


class Maps:
    """A map for each object and layer, as a mean over heads.

    "shares" is the attention on the object's tokens; "logits" is the paper's mean of their logits.
    """

    def __init__(
        self, tokens: Tensor, grid: Grid, layers: Sequence[str], kind: Kind = "shares"
    ) -> None:
        self._tokens, self._grid, self._kind = tokens, grid, kind  # (images, objects, tokens)
        self.layers, self._marks = layers, Marks(tokens)
        self._maps: dict[str, Tensor] = {}  # each on its layer's grid

    def _shares(self, attention: Attention, rows: slice, grid: Grid) -> Tensor:
        """Joint attention is costly, so it skips the pixels that the detector has no cells for."""
        queries: slice | Tensor = attention.pixels
        if attention.joint and (stride := grid[0] // self._grid[0]) > 1:
            places = torch.arange(attention.query.shape[2], device=attention.query.device)
            places = places[queries].view(grid)[stride // 2 :: stride, stride // 2 :: stride]
            queries, grid = places.flatten(), (places.shape[0], places.shape[1])
        shares = self._marks.shares(attention, rows, queries)
        return shares.mean(1, dtype=torch.float32).mT.unflatten(-1, grid)

    def add(self, layer: str, attention: Attention, rows: slice, grid: Grid) -> None:
        """Take one layer's attention, in the rows of the images."""
        if layer not in self.layers:
            return
        if self._kind == "shares":
            self._maps[layer] = self._shares(attention, rows, grid)
        else:
            self._tokens = self._tokens.to(attention.key.device)
            logits = F.normalize(self._tokens, p=1, dim=-1) @ attention.logits(rows).mean(1).mT
            self._maps[layer] = logits.unflatten(-1, grid)

    @property
    def complete(self) -> bool:
        return len(self._maps) == len(self.layers)

    def result(self) -> Tensor:
        """(images, objects, layers, height, width), in one transfer from the device."""
        maps = [resample(self._maps[layer], self._grid) for layer in self.layers]
        return torch.stack(maps, 2).detach().cpu()
