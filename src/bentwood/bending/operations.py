"""Hand-set operations on feature maps, after Broad, Leymarie and Grierson's network bending."""

import math
from collections.abc import Callable, Sequence
from inspect import signature

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.bending.edit import Edit
from bentwood.core.errors import InputError, check_choice


def ablate(x: Tensor) -> Tensor:
    return torch.zeros_like(x)


def scale(x: Tensor, factor: float = 2) -> Tensor:
    return factor * x


def invert(x: Tensor) -> Tensor:
    return -x


def threshold(x: Tensor, level: float = 0.5) -> Tensor:
    """On or off. The level, and the value of on, are in units of the root mean square."""
    unit = x.square().mean((1, 2, 3), keepdim=True).sqrt()
    return unit * (x > level * unit)


def shift(x: Tensor, right: float = 0.25, down: float = 0) -> Tensor:
    """By shares of the side, wrapping around."""
    return x.roll((round(down * x.shape[2]), round(right * x.shape[3])), (2, 3))


def rotate(x: Tensor, degrees: float = 45) -> Tensor:
    """Anticlockwise about the centre."""
    from kornia.geometry.transform import rotate

    return rotate(x, x.new_tensor(degrees), padding_mode="reflection")


def mirror(x: Tensor) -> Tensor:
    return x.flip(3)


def dilate(x: Tensor, radius: float = 1) -> Tensor:
    """Each value becomes the greatest within `radius` of the layer's pixels."""
    reach = min(int(radius), max(x.shape[2:]))
    for window in ((reach, 0), (0, reach)):
        x = F.max_pool2d(x, [2 * side + 1 for side in window], 1, window)
    return x


def erode(x: Tensor, radius: float = 1) -> Tensor:
    return -dilate(-x, radius)


SPATIAL = (shift, rotate, mirror, erode, dilate)
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    function.__name__: function for function in (ablate, scale, invert, threshold, *SPATIAL)
}


class Operation(Edit):
    kind = "operation"

    def __init__(self, operation: str, amounts: Sequence[float]) -> None:
        super().__init__()
        check_choice("operation", operation, OPERATIONS)
        self.function = OPERATIONS[operation]
        self.settings = {"operation": operation, "amounts": [float(each) for each in amounts]}
        self.local = self.function not in (threshold, shift, rotate, mirror)
        self.amounts = list(amounts)
        names = list(signature(self.function).parameters)[1:]
        if len(amounts) > len(names) or not all(map(math.isfinite, amounts)):
            takes = " and ".join(names) or "no amount"
            raise InputError(f"{operation} cannot take {self.amounts}; give it {takes}.")
        if names == ["radius"] and any(radius < 1 or radius % 1 for radius in amounts):
            raise InputError(f"The radius is {amounts[0]}; give a whole number of pixels from 1.")

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.amounts)
