"""Superpixels (SLIC) on a scattered grid, and the noise that scatters it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.bending.edit import Corner

ROUNDS = 2
SCATTER = 0.25  # the deviation of a cell's centre from its place on the grid, in cells
COLOUR = 4.0  # the distance, in cells, that a unit of colour counts for


def hashed(size: Sequence[int], corner: Corner, salt: int, device: torch.device) -> Tensor:
    """A part of endless white noise, of unit deviation. It is the same on every device."""
    down, across = (torch.arange(n, device=device) + at for n, at in zip(size, corner, strict=True))
    state = (down[:, None] * 1619 + across * 31337 + salt * 6971) * 1013
    for _ in range(3):
        state = state & 0xFFFFFFFF
        state = (state ^ state >> 16) * 0x45D9F3B
    return ((state >> 8 & 0xFFFF) / 0xFFFF - 0.5) * 12**0.5


def _means(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """Of values (channels, pixels), for each label."""
    sums = values.new_zeros(len(values), count).index_add_(1, labels, values)
    return sums / torch.bincount(labels, minlength=count).clamp(min=1)


def cell_means(maps: Tensor, labels: Tensor) -> Tensor:
    """Maps (n, channels, height, width), made flat in each cell."""
    values, labels = maps.transpose(0, 1).flatten(1), labels.flatten()
    means = _means(values, labels, int(labels.max()) + 1)
    return means[:, labels].unflatten(1, (len(maps), *maps.shape[2:])).transpose(0, 1)


def cells_of(colours: Tensor, side: int, corner: Corner) -> tuple[Tensor, Tensor]:
    """Each pixel's cell (n, 1, height, width), and two random numbers that the cell has."""
    count, _, height, width = colours.shape
    top, left = (side + place % side for place in corner)
    margins = left, side + -(left + width) % side, top, side + -(top + height) % side
    colours = F.pad(colours, margins, "replicate")
    rows, columns = (length // side for length in colours.shape[2:])
    first = corner[0] // side, corner[1] // side
    noise = torch.stack(
        [hashed((rows, columns), first, side + i, colours.device) for i in range(4)]
    )

    down, across = (torch.arange(n, device=colours.device) for n in colours.shape[2:])
    places = torch.stack(torch.meshgrid(down, across, indexing="ij")) / side
    points = torch.cat([COLOUR * colours, places.expand(count, -1, -1, -1)], 1)
    blocks = points.view(count, 5, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
    blocks = blocks.reshape(-1, side * side, 5)
    numbers = torch.arange(len(blocks), device=colours.device).view(count, 1, rows, columns)
    near = F.unfold(F.pad(numbers.float(), (1,) * 4, "replicate"), 3).mT.flatten(0, 1).long()

    centres = blocks.mean(1)
    centres[:, 3:] += SCATTER * noise[:2].flatten(1).T.repeat(count, 1)
    middles = blocks.mean(1, keepdim=True)  # distances from them stay small, and so exact
    for _ in range(ROUNDS):
        rivals = centres[near] - middles
        distances = torch.baddbmm(rivals.square().sum(2)[:, None], blocks - middles, -2 * rivals.mT)
        labels = near.gather(1, distances.argmin(2))
        centres[:, :3] = _means(blocks.flatten(0, 1).T[:3], labels.flatten(), len(blocks)).T
    labels = labels.view(count, rows, columns, side, side).transpose(2, 3)
    labels = labels.reshape(count, 1, *colours.shape[2:])[..., top:, left:][..., :height, :width]
    return labels, noise[2:].flatten(1)[:, labels[:, 0] % (rows * columns)].transpose(0, 1)
