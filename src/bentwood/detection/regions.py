"""Where each object is, and the paper's Boundary Correction, which cuts masks out of boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage

from bentwood.detection import Box
from bentwood.detection.boxes import Map, Mask, box_around, box_mask

MISSING = 0.4  # with less presence than this, an object is not in the picture

Place = Box | Map  # where the user wants an object: a box, or a (height, width) mask of 0 to 1


@dataclass(frozen=True)
class Regions:
    masks: Mask  # (objects, height, width); no two overlap
    boxes: list[list[Box]]  # each object's
    drawn: Mask  # (objects,): the region is the user's box or mask
    placed: Mask  # (objects,): the region was given to the object, which has yet to show there
    near: Map  # (objects, height, width), 0 to 1: nearness to a single object's centre
    tied: Map  # the same shape: whether a cell is of one body with that centre
    barred: Mask  # the same shape: cells that speak for a rival, where no margin may reach
    presence: Map  # (objects,), 0 to 1: how plainly each shows
    lift: Map  # (objects,), 0 to 1: how strongly a faint object's words are lifted in its region
    maps: Map  # (objects, height, width): the attention in which they were found, or else 0

    @property
    def taken(self) -> Mask:
        return np.asarray(self.masks.any(0))

    @property
    def found(self) -> Mask:
        return np.asarray(self.masks.any(axis=(1, 2)))

    @property
    def missing(self) -> Mask:
        """Others show, but these do not, though a region may be kept for them."""
        return np.asarray((self.presence < MISSING) & self.presence.any())

    def settled(self) -> "Regions":
        """These regions, for a layout that no longer moves."""
        masks, ones = self.masks & ~self.missing[:, None, None], np.ones_like(self.near)
        placed, lift = np.zeros_like(self.placed), np.zeros_like(self.lift)
        return replace(self, masks=masks, placed=placed, near=ones, tied=ones, lift=lift)


def otsu(values: Map) -> float:
    """Otsu's threshold, exact: the upper class is `values >= otsu(values)`."""
    ordered = np.sort(values, axis=None).astype(np.float64)
    if ordered[0] == ordered[-1]:
        return float(ordered[0])
    below = np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax() + 1])


def correct_boundary(box: Box, evidence: Map) -> Mask:
    """Inside its box, an object is where its map reaches the map's Otsu threshold."""
    return box_mask(box, evidence.shape) & (evidence >= otsu(evidence))


def smallest_first(masks: Sequence[Mask]) -> Mask:
    """Make masks disjoint: a contested pixel goes to the smallest."""
    disjoint, taken = np.array(masks), np.zeros_like(masks[0])
    for index in sorted(range(len(masks)), key=lambda i: masks[i].sum()):
        disjoint[index] &= ~taken
        taken |= masks[index]
    return disjoint


def nearness(distance: Map) -> Map:
    """From 1 at a region's centre to 0.3 at its rim, at distance 1, and soon to 0 beyond."""
    return np.exp(-0.5 * (distance / 0.8) ** 4)


def box_centre(box: Box, grid: tuple[int, ...]) -> Map:
    """Each cell's nearness to the centre of a box."""
    cells = np.argwhere(box_mask(box, grid))
    offsets = np.moveaxis(np.indices(grid), 0, -1) - cells.mean(0)
    radii = (np.ptp(cells, axis=0) + 1) / 2
    return nearness(np.linalg.norm(offsets / radii, axis=-1))


def _cells(painted: Map, grid: tuple[int, ...]) -> Mask:
    """The cells that a mask covers at least half as well as it covers any; never none."""
    cover = np.asarray(Image.fromarray(painted).resize((grid[1], grid[0]), Image.Resampling.BOX))
    return np.asarray(cover >= cover.max() / 2)


def placed_regions(count: int, places: Mapping[int, Place], grid: tuple[int, ...]) -> Regions:
    """The regions that the user has drawn, for `count` objects."""
    masks, (near, tied) = np.zeros((count, *grid), bool), np.ones((2, count, *grid))
    boxes: list[list[Box]] = [[] for _ in range(count)]
    for index, place in places.items():
        if isinstance(place, tuple):
            masks[index], boxes[index] = box_mask(place, grid), [place]
            near[index] = box_centre(place, grid)
        else:
            masks[index] = mask = _cells(place, grid)
            depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
            boxes[index], near[index] = [box_around(mask)], nearness(1 - depth / depth.max())
    drawn = np.array([index in places for index in range(count)])
    barred, presence, lift = np.zeros(near.shape, bool), np.ones(count), np.zeros(count)
    masks, maps = smallest_first(list(masks)), np.zeros_like(near)
    return Regions(masks, boxes, drawn, drawn.copy(), near, tied, barred, presence, lift, maps)


def widen(masks: Mask, margin: float) -> Mask:
    """Give each free cell within `margin`, a fraction of the side, to the nearest mask."""
    free = ~masks.any(0)
    distance, nearest = ndimage.distance_transform_edt(free, return_indices=True)
    return np.asarray(masks[:, nearest[0], nearest[1]] & (distance <= margin * np.sqrt(free.size)))


def free_place(taken: Mask, size: float, wish: Map) -> Box | None:
    """A free square of about `size` cells, where the `wish` map is highest; None if none fits."""
    height, width = taken.shape
    for side in range(min(round(size**0.5), height, width), round((size / 3) ** 0.5), -1):
        blocked = sliding_window_view(taken, (side, side)).any((2, 3))
        if not blocked.all():
            pull = sliding_window_view(wish, (side, side)).mean((2, 3))
            y, x = divmod(int(np.where(blocked, -np.inf, pull).argmax()), blocked.shape[1])
            return x / width, y / height, (x + side) / width, (y + side) / height
    return None
