"""Tell a single object's body from what might become a second copy of it."""

import numpy as np
from scipy import ndimage

from bentwood.detection.boxes import Map, Mask
from bentwood.detection.regions import nearness

SMOOTHING = 0.25  # of the region's radius, in finding its centre
DIP = 12  # past a dip of a tenth in saliency, a cell keeps 0.9 ** DIP of its tie


def _reconstruct(seeds: Mask, relief: Map) -> Map:
    """Morphological reconstruction: the lowest point of the best path from the seeds to a cell."""
    level = np.where(seeds, relief, 0)
    while not np.array_equal(level, spread := np.minimum(ndimage.maximum_filter(level, 3), relief)):
        level = spread
    return level


def core(mask: Mask, saliency: Map, occluders: Mask) -> tuple[Map, Map]:
    """Two maps of 0 to 1: nearness to the object's centre, and the strength of the tie to it.

    A cell is tied to the centre unless the saliency dips on the way and rises again, as it does
    between two copies. A long object has no such dip, and the way may lead behind `occluders`.
    """
    radius = np.sqrt(mask.sum() / np.pi)
    bulk = ndimage.gaussian_filter(saliency * mask, SMOOTHING * radius, mode="constant")
    centre = np.unravel_index(np.where(mask, bulk, -1).argmax(), mask.shape)
    distance = np.linalg.norm(np.moveaxis(np.indices(mask.shape), 0, -1) - centre, axis=-1) / radius
    relief = np.where(occluders, saliency.max(), saliency) + 1e-6
    tie = (_reconstruct(mask & (distance <= 0.5), relief) / relief).clip(max=1)
    return nearness(distance), ndimage.minimum_filter(np.where(occluders, 1, tie), 3) ** DIP
