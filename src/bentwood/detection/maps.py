"""Gather, over one pass of the denoiser, the attention that a detector reads."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Attention, Grid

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
        self.layers = layers
        self._maps: dict[str, Tensor] = {}

    def _joint_shares(self, attention: Attention, rows: Tensor, grid: Grid) -> Tensor:
        """The kernel adds them up, from values that mark the tokens. It skips surplus pixels."""
        stride = max(1, grid[0] // self._grid[0])
        places = torch.arange(attention.query.shape[2], device=rows.device)[attention.pixels]
        places = places.view(grid)[stride // 2 :: stride, stride // 2 :: stride]
        marks = attention.key.new_zeros(len(rows), 1, attention.key.shape[2], self._tokens.shape[1])
        marks[:, 0, attention.text] = self._tokens.mT.to(marks)
        shares = attention.at(places.flatten()).widened(rows, marks)[1]
        return shares.float().mean(1).mT.unflatten(-1, places.shape)

    def add(self, layer: str, attention: Attention, rows: Tensor, grid: Grid) -> None:
        """Take one layer's attention, in the rows of the images."""
        if layer not in self.layers:
            return
        self._tokens = tokens = self._tokens.to(rows.device)
        if self._kind == "logits":
            maps = F.normalize(tokens, p=1, dim=-1) @ attention.logits(rows).mean(1).mT
        elif attention.joint:
            maps = self._joint_shares(attention, rows, grid)
        else:
            maps = tokens @ attention.logits(rows).softmax(-1).mean(1).mT
        maps = maps if maps.ndim == 4 else maps.unflatten(-1, grid)
        self._maps[layer] = resample(maps, self._grid)

    def result(self) -> Tensor:
        """(images, objects, layers, height, width), in one transfer from the device."""
        return torch.stack([self._maps[layer] for layer in self.layers], 2).detach().cpu()
