"""The trainable bending modules (the paper's section 2 and appendix A). Each keeps its shape."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import diffsort
import torch
from torch import Tensor, nn

from bentwood.bending.edit import Edit
from bentwood.core.errors import InputError

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "sine": torch.sin}
COORDINATES = ("none", "xy", "xyr")
SORTS = {"none": (), "width": (3,), "height": (2,), "both": (3, 2)}
MAX_SORTED = 512

_sorting_network = lru_cache(8)(diffsort.get_sorting_network)


def _conv(before: int, after: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, padding=1)


def with_coordinates(x: Tensor, count: int) -> Tensor:
    """Append the first `count` of x, y (each from 0 to 1) and r, the distance from the centre."""
    if not count:
        return x
    down, across = torch.meshgrid(
        *(torch.linspace(0, 1, size, device=x.device) for size in x.shape[2:]), indexing="ij"
    )
    grid = torch.stack([across, down, torch.hypot(across - 0.5, down - 0.5)])[:count]
    return torch.cat([x, grid.to(x.dtype).expand(len(x), -1, -1, -1)], 1)


def check_sortable(shape: Sequence[int], sort: str) -> None:
    """Raise unless maps (channels, height, width) can be sorted this way."""
    for dim in SORTS[sort]:
        if not 2 <= (size := shape[dim - 1]) <= MAX_SORTED:
            raise InputError(
                f"A side of {size} cannot be sorted; name a layer with sides of 2 to {MAX_SORTED}."
            )


def soft_sort(x: Tensor, scores: Tensor, dim: int, steepness: float) -> Tensor:
    """Reorder `x` along `dim` by rising scores (n, size), with a differentiable bitonic network."""
    with torch.autocast(x.device.type, enabled=False):
        with torch.inference_mode(False):  # the cached matrices also serve later training
            network = _sorting_network("bitonic", x.shape[dim], x.device)
        _, permutation = diffsort.sort(network, scores.to(x.dtype), steepness)
    return (x.transpose(dim, 3) @ permutation[:, None]).transpose(dim, 3)


class BendingModule(Edit):
    """The paper's module: optional sorting, optional coordinates, then two 3x3 convolutions."""

    kind = "paper"

    def __init__(
        self,
        channels: int,
        hidden: int,
        activation: str,
        coordinates: str,
        sort: str,
        steepness: float,
    ) -> None:
        super().__init__()
        self.settings = {
            "channels": channels,
            "hidden": hidden,
            "activation": activation,
            "coordinates": coordinates,
            "sort": sort,
            "steepness": steepness,
        }
        self.activation, self.dims, self.steepness = ACTIVATIONS[activation], SORTS[sort], steepness
        self.coordinates = 0 if coordinates == "none" else len(coordinates)
        self.local = not (self.coordinates or self.dims)  # it can act on tiles
        self.scorers = nn.ModuleList(
            nn.Sequential(_conv(channels, hidden), nn.ReLU(), _conv(hidden, 1)) for _ in self.dims
        )
        self.first = _conv(channels + self.coordinates, hidden)
        self.second = _conv(hidden, channels)

    def scores(self, x: Tensor, scorer: nn.Module, dim: int) -> Tensor:
        """One for each row or column."""
        return scorer(x).mean((1, 5 - dim))

    def sorted(self, x: Tensor) -> Tensor:
        for dim, scorer in zip(self.dims, self.scorers, strict=True):
            x = soft_sort(x, self.scores(x, scorer, dim), dim, self.steepness)
        return x

    def forward(self, x: Tensor) -> Tensor:
        features = with_coordinates(self.sorted(x), self.coordinates)
        return self.second(self.activation(self.first(features)))
