"""Optical flow between two frames, by Lucas and Kanade's method, from coarse to fine.

A flow (1, 2, height, width) says how far down and right each pixel was in the frame before.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.media.images import resized

FINEST, COARSEST = 512, 12  # the pyramid's longest sides
WINDOW, ROUNDS = 9, 3
DAMPING = 1e-4  # a squared gradient; where a window has less, it follows its neighbours
OUTLIER = 0.5  # a window that is out by this many pixels counts half toward the camera's motion
CLEARLY = 0.95  # a zoom is believed if it leaves less than this share of the error
GAIN = (0.004, 0.012)  # own motion is believed as it lowers a window's error by this much


def blurred(maps: Tensor) -> Tensor:
    for window in ((WINDOW, 1), (1, WINDOW)):
        maps = F.avg_pool2d(maps, window, 1, [side // 2 for side in window], False, False)
    return maps


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def warped(maps: Tensor, flow: Tensor, mode: str = "bicubic") -> tuple[Tensor, Tensor]:
    """The maps where the flow points, and whether that lies inside them."""
    sides = flow.new_tensor(maps.shape[2:]).view(2, 1, 1)
    places = torch.stack(torch.meshgrid(*map(torch.arange, maps.shape[2:]), indexing="ij"))
    grid = (2 * (places + flow) + 1) / sides - 1
    read = F.grid_sample(maps, grid.flip(1).movedim(1, 3), mode, "border", False)
    return read, (grid.abs() <= 1).all(1, keepdim=True)


def mismatch(before: Tensor, after: Tensor, flow: Tensor) -> Tensor:
    """Each window's mean difference after alignment."""
    return blurred((warped(before, flow)[0] - after).abs().mean(1, keepdim=True))


def _linearised(pair: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient, and the difference that a step along it is to remove."""
    # Torch's bicubic kernel would shift the estimate by up to a twentieth of a pixel.
    (moved, inside), after = warped(pair[:1], flow, "bilinear"), pair[1:]
    padded = F.pad(moved + after, (1, 1, 1, 1), "replicate") / 4
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return inside * torch.cat([dy, dx], 1), after - moved


def _products(gradient: Tensor, error: Tensor) -> Tensor:
    dy, dx = gradient.split(1, 1)
    return torch.cat([dy * dy, dy * dx, dx * dx, dy * error, dx * error], 1)


def _solved(sums: Tensor, damping: float, prior: Tensor | float = 0) -> Tensor:
    """Least squares, from sums of `_products`."""
    yy, xy, xx = sums[:, 0] + damping, sums[:, 1], sums[:, 2] + damping
    y, x = (sums[:, 3:] + damping * prior).unbind(1)
    return torch.stack([xx * y - xy * x, yy * x - xy * y], 1) / (yy * xx - xy * xy)


def _pyramid(before: Tensor, after: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Both in grey, and the size of their pixels."""
    pair, size = torch.cat([before, after]).mean(1, keepdim=True), after.shape[2:]
    for level in range(int(math.log2(max(size) / COARSEST)), -1, -1):
        if max(size) >> level <= FINEST:
            small = [max(1, side >> level) for side in size]
            smooth = F.avg_pool2d(resized(pair, small), 3, 1, 1, count_include_pad=False)
            yield smooth, (torch.tensor(size) / torch.tensor(small)).view(2, 1, 1)


def camera_motion(before: Tensor, after: Tensor) -> Tensor:
    """The one shift (1, 2, 1, 1) that most of the frame shares."""
    shift = torch.zeros(1, 2, 1, 1)
    for pair, pixel in _pyramid(before, after):
        for _ in range(2 * ROUNDS):
            gradient, error = _linearised(pair, shift / pixel)
            # Windows count alike, or one vivid thing would outvote a pale background.
            contrast = blurred(gradient.square().sum(1, keepdim=True)) + DAMPING
            weights = DAMPING / contrast / (1 + blurred(error.square()) / contrast / OUTLIER**2)
            sums = (weights * _products(gradient, error)).mean((2, 3), keepdim=True)
            shift = shift + pixel * _solved(sums, DAMPING**2)
    return shift


def _background(before: Tensor, after: Tensor, shift: Tensor, flow: Tensor) -> Tensor:
    """The zoom and turn that fit most of the flow, if they clearly beat the shift alone."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in flow.shape[2:]), indexing="ij")
    basis = torch.stack([y, x, torch.ones_like(x)])
    places, moves = (maps[:, ::4, ::4].flatten(1).T for maps in (basis, flow[0] - shift[0]))
    weights = torch.ones(len(places), 1)
    for _ in range(2 * ROUNDS):
        fit = torch.linalg.pinv(places.T @ (weights * places)) @ places.T @ (weights * moves)
        weights = 1 / (
            1 + (places @ fit - moves).square().sum(1, keepdim=True) / (OUTLIER / 2) ** 2
        )
    affine = shift + torch.einsum("kc,khw->chw", fit, basis)
    errors = [mismatch(before, after, each).sqrt().mean() for each in (affine, shift)]
    return affine if errors[0] < CLEARLY * errors[1] else shift


def optical_flow(before: Tensor, after: Tensor, shift: Tensor) -> Tensor:
    """Even areas show no motion, so they move with the camera, as does all that it explains."""
    flow = shift
    for pair, pixel in _pyramid(before, after):
        flow = resized(flow, pair.shape[2:]) / pixel
        for _ in range(ROUNDS):
            gradient, error = _linearised(pair, flow)
            sums = blurred(_products(gradient, error + (gradient * flow).sum(1, keepdim=True)))
            flow = _solved(sums, DAMPING, blurred(flow))
        flow = flow * pixel
    flow = resized(flow, after.shape[2:])
    background = _background(before, after, shift, flow)
    gain = blurred(mismatch(before, after, background) - mismatch(before, after, flow))
    return background.lerp(flow, ramp(gain, *GAIN))
