"""What a material is made of: cells, strokes, outlines and noise that follow an image's forms.

Lengths are in pixels of a grid on which the image's mean side is `SIDE`. A `corner` is where the
image's first pixel lies in the noise, which is endless.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from kornia.filters import gaussian_blur2d, spatial_gradient
from torch import Tensor
from torch.nn import functional as F

from bentwood.bending.cells import cell_means, cells_of, hashed
from bentwood.bending.edit import Corner
from bentwood.media.images import resized

SIDE = 512
PANES, TILES = (44, 22), 11  # cells' sides
BUSY = 0.06  # a cell whose colours deviate by more is split
WASHES = "panes", "tiles", "brushed", "blurred"
INKS = "pane", "tile", "outline"
TINTS = "pane_a", "pane_b", "tile_a", "broad", "clouds"  # the grains that may change the hue
GRAINS = (
    *TINTS,
    *("pane_rim", "pane_shade", "pane_bevel", "tile_rim", "tile_shade", "tile_bevel"),
    *("thread", "thread_relief", "broad_relief", "outline", "contrast", "relief", "fine_relief"),
    *("sheen", "veins", "speckle", "tooth", "blotches"),
)


def _blurred(maps: Tensor, sigma: float) -> Tensor:
    if sigma > 2:  # as good, and far faster, on a coarser grid
        small = resized(maps, [math.ceil(1.5 * side / sigma) for side in maps.shape[2:]])
        return resized(_blurred(small, 1.4), maps.shape[2:])
    return gaussian_blur2d(maps, 2 * round(2.5 * sigma) + 1, (sigma, sigma), "replicate")


def _noise(like: Tensor, corner: Corner, step: int) -> Tensor:
    """Smooth noise that changes every `step` pixels."""
    size = like.shape[2:]
    first = corner[0] // step - 1, corner[1] // step - 1
    values = hashed([side // step + 4 for side in size], first, -step, like.device)
    maps = F.interpolate(values[None, None], scale_factor=step, mode="bicubic")
    top, left = (step + place % step for place in corner)
    return maps[..., top : top + size[0], left : left + size[1]].expand(len(like), -1, -1, -1)


def _lit(height: Tensor) -> Tensor:
    """A relief's shading, under light from the upper left."""
    return spatial_gradient(height).sum(2)


def _flow(colours: Tensor, drift: Tensor) -> Tensor:
    """The edges' direction, as a vector at twice its angle. Where there are none, it drifts."""
    across, down = spatial_gradient(_blurred(colours, 1.5)).unbind(2)
    doubled = torch.stack([down.square() - across.square(), -2 * across * down], 1).sum(2)
    calm = torch.cat([torch.ones_like(drift), drift], 1)
    return _blurred(doubled, 4) + _blurred(doubled, 16) + 3e-6 * calm


def _streaked(maps: Tensor, flow: Tensor, steps: Sequence[float]) -> Tensor:
    """A line integral convolution. Each step doubles the streaks' length."""
    height, width = maps.shape[2:]
    angle = torch.atan2(flow[:, 1], flow[:, 0]) / 2
    along = torch.stack([2 * angle.cos() / width, 2 * angle.sin() / height], 3)
    identity = torch.eye(2, 3, device=maps.device)[None]
    grid = F.affine_grid(identity, [1, 1, height, width], align_corners=False)
    for step in steps:
        ahead, behind = (
            F.grid_sample(maps, grid + way * along, "bilinear", "border", False)
            for way in (step, -step)
        )
        maps = (ahead + behind) / 2
    return maps


def _of_cells(name: str, labels: Tensor, bevel: float) -> dict[str, Tensor]:
    wider = F.pad(labels.float(), (0, 1, 0, 1), "replicate")
    borders = (wider[..., 1:, :-1] != labels) | (wider[..., :-1, 1:] != labels)
    thin, wide = (_blurred(borders.float(), sigma) for sigma in (1.0, bevel))
    return {
        f"{name}_rim": 6 * thin - 1,
        f"{name}_shade": 2.5 * bevel * wide - 1,
        f"{name}_bevel": 6 * bevel**2 * _lit(wide),
    }


def _cells(colours: Tensor, corner: Corner) -> dict[str, Tensor]:
    """Tiles are of one size. Panes are large, and split where the image is busy."""
    soft = _blurred(colours, 2)
    tiles, tile_chances = cells_of(soft, TILES, corner)
    panes, pane_chances = cells_of(_blurred(colours, 4), PANES[0], corner)
    for finer, chances in (cells_of(soft, PANES[1], corner), (tiles, tile_chances)):
        spread = cell_means((soft - cell_means(soft, panes)).square().mean(1, True), panes)
        busy = cell_means((spread > BUSY**2).float(), finer) > 0.5
        panes = torch.where(busy, finer + panes.max() + 1, panes)
        pane_chances = torch.where(busy, chances, pane_chances)
    return {
        "panes": cell_means(colours, panes),
        "tiles": cell_means(colours, tiles),
        "pane_a": pane_chances[:, :1],
        "pane_b": pane_chances[:, 1:],
        "tile_a": tile_chances[:, :1],
        **_of_cells("pane", panes, 4),
        **_of_cells("tile", tiles, 2),
    }


class Grains(NamedTuple):
    """Maps (n, channels, height, width), in the order of their names above."""

    washes: Tensor  # the image with less detail, three channels each
    grains: Tensor  # each of about unit size
    inks: Tensor  # lines, which are whole at 1 and gone at 0


@torch.no_grad()
def grains_of(colours: Tensor, corner: Corner) -> Grains:
    """Of images (n, 3, height, width) from 0 to 1."""
    steps = 2, 3, 6, 16, 64
    speckle, tooth, coarse, blotches, clouds = (_noise(colours, corner, step) for step in steps)
    grey, flow = colours.mean(1, keepdim=True), _flow(colours, clouds)
    near, mid, far, ground = (_blurred(grey, sigma) for sigma in (1.0, 1.8, 5, 24))
    outline = 2 * (80 * _streaked(near - mid, flow, (1, 2))).tanh()
    streaks = _streaked(torch.cat([colours, speckle, coarse], 1), flow, (1, 2, 4))
    thread, broad = _streaked(streaks[:, 3:], flow, (7,)).split(1, 1)
    broad, relief = (3 * broad).tanh(), 2 * (40 * _lit(far)).tanh()
    maps = _cells(colours, corner) | {
        "brushed": streaks[:, :3],
        "blurred": _blurred(colours, 3),
        "thread": 3.5 * thread,
        "thread_relief": 6 * _lit(thread),
        "broad": 1.3 * broad,
        "broad_relief": 3 * _lit(broad + thread),
        "outline": outline,
        "contrast": 2 * (10 * (mid - far) + 3 * (far - ground)).tanh(),
        "relief": relief,
        "fine_relief": 2 * (25 * _lit(near)).tanh(),
        "sheen": 1.4 * (9 * mid + 1.2 * relief + 0.7 * clouds).sin(),
        "veins": 1
        - 4 * (-5 * (clouds + 0.2 * blotches + 0.06 * coarse + 4 * far).sin().abs()).exp(),
        "speckle": speckle,
        "tooth": 1.5 * _lit(tooth),
        "blotches": 0.8 * blotches + 0.5 * coarse,
        "clouds": clouds,
    }
    inks = [
        (maps["pane_rim"] - 0.5 * maps["pane_shade"].relu() + 0.1) / 1.4,
        maps["tile_rim"] / 1.8,
        (-outline - 0.3) / 1.2,
    ]
    washes, grains = (torch.cat([maps[name] for name in names], 1) for names in (WASHES, GRAINS))
    return Grains(washes, grains, torch.cat(inks, 1))
