"""Where each object is, and the paper's Boundary Correction, which cuts masks out of boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from bentwood.detection.boxes import Box, Map, Mask, box_mask


@dataclass(frozen=True)
class Regions:
    masks: Mask  # (objects, height, width); no two overlap
    boxes: list[list[Box]]  # each object's
    placed: Mask  # (objects,): the region was given to the object, which has yet to show there

    @property
    def taken(self) -> Mask:
        return np.asarray(self.masks.any(0))

    @property
    def found(self) -> Mask:
        return np.asarray(self.masks.any(axis=(1, 2)))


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
    for index in np.argsort([mask.sum() for mask in masks], kind="stable"):
        disjoint[index] &= ~taken
        taken |= masks[index]
    return disjoint


def placed_regions(count: int, boxes: Mapping[int, Box], grid: tuple[int, ...]) -> Regions:
    """The regions that the user has drawn, for `count` objects."""
    nowhere = np.zeros(grid, dtype=bool)
    masks = [box_mask(boxes[i], grid) if i in boxes else nowhere for i in range(count)]
    own = [[boxes[i]] if i in boxes else [] for i in range(count)]
    return Regions(smallest_first(masks), own, np.array([i in boxes for i in range(count)]))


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
