"""The trainable bending modules (the paper's section 2 and appendix A). Each keeps its shape."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import diffsort
import torch
from torch import Tensor, nn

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
                f"A side of {size} cannot be sorted; name a layer of 2 to {MAX_SORTED} pixels a side."
            )


def soft_sort(x: Tensor, scores: Tensor, dim: int, steepness: float) -> Tensor:
    """Reorder `x` along `dim` by rising scores (n, size), with a differentiable bitonic network."""
    with torch.autocast(x.device.type, enabled=False), torch.inference_mode(False):
        network = _sorting_network("bitonic", x.shape[dim], x.device)
    with torch.autocast(x.device.type, enabled=False):
        _, permutation = diffsort.sort(network, scores.to(x.dtype), steepness)
    return (x.transpose(dim, 3) @ permutation[:, None]).transpose(dim, 3)


class BendingModule(nn.Module):
    """Optional sorting, optional coordinates, then two 3x3 convolutions.

    The paper's module replaces the activation. A `residual` one starts at zero and adds to it,
    measured in each channel's own deviations, so that one learning rate suits every layer.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        channels: int,
        hidden: int,
        activation: str,
        coordinates: str,
        sort: str,
        steepness: float,
        residual: bool,
    ) -> None:
        super().__init__()
        self.settings = {
            "channels": channels,
            "hidden": hidden,
            "activation": activation,
            "coordinates": coordinates,
            "sort": sort,
            "steepness": steepness,
            "residual": residual,
        }
        self.activation, self.dims = ACTIVATIONS[activation], SORTS[sort]
        self.coordinates = 0 if coordinates == "none" else len(coordinates)
        self.steepness, self.residual = steepness, residual
        self.scorers = nn.ModuleList(
            nn.Sequential(_conv(channels, hidden), nn.ReLU(), _conv(hidden, 1)) for _ in self.dims
        )
        self.first = _conv(channels + self.coordinates, hidden)
        self.second = _conv(hidden, channels)
        if residual:
            self.register_buffer("mean", torch.zeros(channels, 1, 1))
            self.register_buffer("std", torch.ones(channels, 1, 1))
            for weight in self.second.parameters():
                nn.init.zeros_(weight)

    def calibrate(self, samples: Tensor) -> None:
        """Measure each channel on samples of the activation. A dead channel gets a typical size."""
        std, mean = torch.std_mean(samples, (0, 2, 3), correction=0)
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.clamp(min=0.1 * std.mean().item() or 1).view_as(self.std))

    def _scaled(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std if self.residual else x

    def forward(self, x: Tensor) -> Tensor:
        for dim, scorer in zip(self.dims, self.scorers, strict=True):
            scores = scorer(self._scaled(x)).to(x.dtype).mean((1, 5 - dim))
            x = soft_sort(x, scores, dim, self.steepness)
        features = self._scaled(x)
        if self.coordinates:
            features = with_coordinates(features, self.coordinates)
        y = self.second(self.activation(self.first(features)))
        return x + self.std * y if self.residual else y
