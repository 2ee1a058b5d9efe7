"""Tell a single object's body from what might become a second copy of it."""

from functools import reduce

import numpy as np
from scipy import ndimage

from bentwood.detection.boxes import Map, Mask
from bentwood.detection.regions import nearness

SMOOTHING = 0.25  # of the region's radius, in finding its centre
DIP = 12  # past a dip of a tenth in saliency, a cell keeps 0.9 ** DIP of its tie


def _reconstruct(seeds: Mask, relief: Map) -> Map:
    """Morphological reconstruction: the lowest point of the best path from the seeds to a cell."""
    framed = np.zeros(np.add(relief.shape, 2))
    level = framed[1:-1, 1:-1]
    spread = np.where(seeds, relief, 0)
    while (spread != level).any():
        level[:] = spread
        rows = reduce(np.maximum, [framed[:-2], framed[1:-1], framed[2:]])
        highest = reduce(np.maximum, [rows[:, :-2], rows[:, 1:-1], rows[:, 2:]])
        spread = np.minimum(highest, relief)
    return level


def core(mask: Mask, saliency: Map, occluders: Mask) -> tuple[Map, Map]:
    """Two maps of 0 to 1: nearness to the object's centre, and the strength of the tie to it.

    A cell is tied to the centre unless the saliency dips on the way and rises again, as it does
    between two copies. A long object has no such dip, and the way may lead behind `occluders`.
    """
    radius = np.sqrt(mask.sum() / np.pi)
    bulk = ndimage.gaussian_filter(saliency * mask, SMOOTHING * radius, mode="constant")
    centre = np.unravel_index(np.where(mask, bulk, -1).argmax(), mask.shape)
    ys, xs = (np.arange(size) - middle for size, middle in zip(mask.shape, centre, strict=True))
    distance = np.hypot(ys[:, None], xs) / radius
    relief = np.where(occluders, saliency.max(), saliency) + 1e-6
    tie = (_reconstruct(mask & (distance <= 0.5), relief) / relief).clip(max=1)
    return nearness(distance), ndimage.minimum_filter(np.where(occluders, 1, tie), 3) ** DIP
