"""What a host hands the engine: a denoiser's attention layers, and each of their calls."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import UnsupportedError

MOST_CELLS = 1024  # objects in a larger image are detected on a coarser grid

ALL = slice(None)

Grid = tuple[int, int]


def split_heads(states: Tensor, heads: int) -> Tensor:
    """From (rows, positions, channels) to (rows, heads, positions, channels), as a view."""
    rows, positions, _ = states.shape
    return states.view(rows, positions, heads, -1).transpose(1, 2)


def join_heads(states: Tensor) -> Tensor:
    return states.transpose(1, 2).flatten(2)


@dataclass(slots=True)
class Attention:
    """One attention call that is yet to run, as (rows, heads, positions, channels) tensors."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    scale: float
    output: Callable[[], Tensor]  # runs it as it was called
    pixels: slice = field(default_factory=lambda: ALL)  # among the queries
    text: slice = field(default_factory=lambda: ALL)  # among the keys

    @property
    def joint(self) -> bool:
        return self.pixels is not ALL

    def split(self, projected: Tensor) -> Tensor:
        """Other keys (rows, tokens, channels), divided among this call's heads."""
        return split_heads(projected, self.key.shape[1])

    def logits(self, rows: slice, key: Tensor | None = None) -> Tensor:
        """(rows, heads, pixels, tokens) in float32. The mask is for the text's own keys only."""
        bias = self.bias_of(rows, self.pixels, self.text) if key is None else None
        key = self.key[rows, :, self.text] if key is None else key
        logits = self.query[rows, :, self.pixels].float() @ (key.float() * self.scale).mT
        return logits if bias is None else logits + additive(bias, logits.dtype)

    def bias_of(self, rows: slice, queries: slice | Tensor, keys: slice | Tensor) -> Tensor | None:
        """A part of the mask, which still broadcasts where it did."""
        if self.bias is None:
            return None
        bias = self.bias.expand(len(self.query), -1, -1, -1)[rows][..., keys]
        return bias if bias.shape[2] == 1 else bias[:, :, queries]


def additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """An attention mask, as what it adds to the logits."""
    return (mask.log() if mask.dtype == torch.bool else mask).to(dtype)


class Marks:
    """Groups of tokens, as values from which the stock kernel adds up each group's attention.

    So no matrix of all pairs is built, and the call is as wide as the model's own.
    """

    def __init__(self, groups: Tensor) -> None:
        self._groups = groups  # (images, groups, tokens), 0 or 1
        self._values: dict[tuple[object, ...], list[Tensor]] = {}

    def _values_like(self, key: Tensor, text: slice) -> list[Tensor]:
        if (kind := (key.shape, key.dtype, key.device, text.start)) not in self._values:
            (images, count, _), (*_, keys, width) = self._groups.shape, key.shape
            values = torch.zeros(images, 1, keys, count + -count % width)
            values[:, 0, text, :count] = self._groups.mT
            parts = values.to(key).split(width, -1)
            self._values[kind] = [part.contiguous().expand_as(key) for part in parts]
        return self._values[kind]

    def shares(self, attention: Attention, rows: slice, queries: slice | Tensor) -> Tensor:
        """(rows, heads, queries, groups). Cross-attention's keys past the text are left out."""
        query, key, bias = attention.query[rows], attention.key[rows], None
        if queries is not ALL:
            query = query[:, :, queries]
        if attention.bias is not None or key.shape[2] != self._groups.shape[2]:
            keys = ALL if attention.joint else attention.text
            key, bias = key[:, :, keys], attention.bias_of(rows, queries, keys)
        first, *more = (
            F.scaled_dot_product_attention(query, key, value, bias, scale=attention.scale)
            for value in self._values_like(key, attention.text)
        )
        return (torch.cat([first, *more], -1) if more else first)[..., : self._groups.shape[1]]


def grid_at(grid: Grid, level: int) -> Grid:
    return math.ceil(grid[0] / 2**level), math.ceil(grid[1] / 2**level)


@dataclass(frozen=True)
class Layers:
    levels: dict[str, int]  # how often the grid is halved before each, in the order that they run
    read: list[str]  # those whose maps the untrained detector takes
    joint: Literal["text first", "text last"] | None = None  # None is cross-attention
    padding: int = 0  # with the text last: it follows the image's tokens at a multiple of this

    @property
    def read_level(self) -> int:
        return min(self.levels[name] for name in self.read)

    def detector_grid(self, grid: Grid) -> Grid:
        height, width = grid_at(grid, self.read_level)
        shrink = max(1.0, math.sqrt(height * width / MOST_CELLS))
        return max(1, int(height / shrink)), max(1, int(width / shrink))

    def spans(self, count: int, length: int, positions: int) -> tuple[slice, slice]:
        """Where `count` pixels and `length` tokens lie in a layer's sequence of `positions`."""
        if self.joint is None:
            return ALL, slice(length)
        if self.joint == "text first":
            return slice(length, length + count), slice(length)
        start = count + -count % self.padding if self.padding else positions - length
        return slice(count), slice(start, start + length)

    def locate(
        self, name: str, attention: Attention, grid: Grid, length: int
    ) -> tuple[Attention, Grid]:
        """The call with its spans of pixels and of `length` text tokens, and the layer's grid."""
        grid = grid_at(grid, self.levels[name])
        count = grid[0] * grid[1]
        queries = attention.query.shape[2]
        if queries < count + length if self.joint else queries != count:
            raise UnsupportedError(
                f"The layer {name} does not work on the {grid[1]} x {grid[0]} cells that guidance "
                "expects; turn off whatever resizes the denoiser's inner layers."
            )
        a, (pixels, text) = attention, self.spans(count, length, queries)
        return Attention(a.query, a.key, a.value, a.bias, a.scale, a.output, pixels, text), grid
