"""What a host hands the engine: a denoiser's attention layers, and each of their calls."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import UnsupportedError

ALIGNMENT = 8  # the fused kernels need one width for all three, and a multiple of this
MOST_CELLS = 1024  # objects in a larger image are detected on a coarser grid

Grid = tuple[int, int]


@dataclass(frozen=True)
class Attention:
    """One attention call that is yet to run, as (rows, heads, positions, channels) tensors."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    scale: float
    output: Callable[[], Tensor]  # runs it as it was called
    pixels: slice = field(default_factory=lambda: slice(None))  # among the queries
    text: slice = field(default_factory=lambda: slice(None))  # among the keys

    @property
    def joint(self) -> bool:
        return self.pixels != slice(None)

    def split(self, projected: Tensor) -> Tensor:
        """Other keys (rows, tokens, channels), divided among this call's heads."""
        return projected.unflatten(-1, (self.key.shape[1], -1)).transpose(1, 2)

    def _bias(self, rows: slice | Tensor) -> Tensor | None:
        return None if self.bias is None else self.bias.expand(len(self.query), -1, -1, -1)[rows]

    def logits(self, rows: slice | Tensor, key: Tensor | None = None) -> Tensor:
        """(rows, heads, pixels, tokens) in float32. The mask is for the text's own keys only."""
        bias = self._bias(rows) if key is None else None
        key = self.key[:, :, self.text][rows] if key is None else key
        logits = self.query[:, :, self.pixels][rows].float() @ (key.float() * self.scale).mT
        if bias is None:
            return logits
        bias = bias.expand(-1, -1, self.query.shape[2], -1)[:, :, self.pixels, self.text]
        return logits.where(bias, -torch.inf) if bias.dtype == torch.bool else logits + bias

    def of_rows(self, rows: Tensor) -> Tensor:
        """The stock output of some rows."""
        parts = self.query[rows], self.key[rows], self.value[rows]
        return F.scaled_dot_product_attention(*parts, self._bias(rows), scale=self.scale)

    def at(self, queries: Tensor) -> "Attention":
        """This call, for some of its queries."""
        bias = self._bias(slice(None))
        bias = bias if bias is None or bias.shape[2] == 1 else bias[:, :, queries]
        return replace(self, query=self.query[:, :, queries], bias=bias)

    def widened(self, rows: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        """Some rows' output, and that for `more` channels of values."""
        width, added = self.query.shape[-1], -(-more.shape[-1] // ALIGNMENT) * ALIGNMENT
        query, key, value = (F.pad(x[rows], (0, added)) for x in (self.query, self.key, self.value))
        value[..., width : width + more.shape[-1]] = more
        output = F.scaled_dot_product_attention(
            query, key, value, self._bias(rows), scale=self.scale
        )
        return output[..., :width], output[..., width : width + more.shape[-1]]


def grid_at(grid: Grid, level: int) -> Grid:
    return math.ceil(grid[0] / 2**level), math.ceil(grid[1] / 2**level)


@dataclass(frozen=True)
class Layers:
    levels: dict[str, int]  # how often the grid is halved before each, in the order that they run
    read: list[str]  # those whose maps the untrained detector takes
    joint: Literal["text first", "text last"] | None = None  # None is cross-attention

    @property
    def read_level(self) -> int:
        return min(self.levels[name] for name in self.read)

    def detector_grid(self, grid: Grid) -> Grid:
        height, width = grid_at(grid, self.read_level)
        shrink = max(1.0, math.sqrt(height * width / MOST_CELLS))
        return max(1, int(height / shrink)), max(1, int(width / shrink))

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
        pixels, text = {
            None: (slice(None), slice(length)),
            "text first": (slice(length, length + count), slice(length)),
            "text last": (slice(count), slice(-length, None)),
        }[self.joint]
        return replace(attention, pixels=pixels, text=text), grid
