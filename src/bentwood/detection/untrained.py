"""The detector that needs no training: attention maps in, boxes with confidences out.

Nothing here depends on the scale of the maps, which differs a hundredfold between models.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from bentwood.detection.boxes import Detection, Map, Mask, box_around
from bentwood.detection.mixture import instances
from bentwood.detection.regions import otsu

BLUR = 0.04  # of the picture's side
FLOOR = 0.3  # the quantile of a map that counts as its background
CRUMB = 0.15  # a piece with less than this share of its instance is noise
MIN_CONTRAST = 0.2
NORM = 0.5
SPACE = 1 / 3
EVEN = 0.1
NECK = 0.9
OBLONG = 1.35
REACH = 0.8


def saliency(maps: Map) -> Map:
    """Each (height, width) map above its own background, on a common scale of 0 to 1."""
    sigma = BLUR * np.sqrt(maps[0].size)
    smooth = ndimage.gaussian_filter(maps.astype(np.float64), (0, sigma, sigma), mode="nearest")
    above = (smooth - np.quantile(smooth, FLOOR, axis=(1, 2), keepdims=True)).clip(min=0)
    peaks = above.max(axis=(1, 2), keepdims=True)
    shows = peaks > MIN_CONTRAST * np.abs(smooth).max(axis=(1, 2), keepdims=True)
    if not shows.any():
        return np.zeros_like(above)
    # Halfway between the raw maps, where a loud noun drowns a quiet one,
    # and maps of equal peaks, where an absent object's noise passes for an object.
    levelled = np.divide(above, peaks**NORM, out=np.zeros_like(above), where=peaks > 0)
    return np.asarray(levelled / levelled.max())


def foreground(salient: Map) -> Mask:
    total = salient.sum(0)
    cells = total >= REACH * otsu(total)
    return np.asarray(cells)


def _rejoin(labels: NDArray[np.int_], salient: Map) -> None:
    """Undo the cuts through one round, even blob, if the picture has room for another like it."""
    total = salient.sum(0)
    for a, b in combinations(np.unique(labels[labels >= 0]), 2):
        first, second = labels == a, labels == b
        seam, both = ndimage.binary_dilation(first) & second, first | second
        if not seam.any() or both.sum() > SPACE * (labels < 0).sum():
            continue
        one, other = (salient[:, half].sum(1) / total[half].sum() for half in (first, second))
        narrow, wide = np.linalg.eigvalsh(np.cov(np.argwhere(both).T, bias=True) + np.eye(2) / 12)
        even = np.abs(one - other).sum() / 2 < EVEN
        neck = total[seam].max() < NECK * min(total[first].max(), total[second].max())
        if even and not neck and wide < OBLONG**2 * narrow:
            labels[second] = a


def detect(salient: Map, count: int, previous: Mask | None = None) -> list[Detection]:
    """Boxes around about `count` instances. `previous` holds the objects' last masks."""
    if not salient.any():
        return []
    total, cells = salient.sum(0), foreground(salient)
    weights = total[cells]
    signatures = (salient[:, cells] / weights).T
    guesses = [np.eye(len(salient))[signatures.argmax(1)]]
    if previous is not None:
        guesses.append(previous[:, cells].T.astype(float))
    labels = np.full(cells.shape, -1)
    labels[cells] = instances(np.argwhere(cells) * 1.0, signatures, weights, count, guesses)

    _rejoin(labels, salient)

    detections = []
    for label in np.unique(labels[cells]):
        pieces, number = ndimage.label(labels == label)
        masses = ndimage.sum_labels(total, pieces, range(1, number + 1))
        for index in np.flatnonzero(masses >= CRUMB * masses.max()):
            piece = pieces == index + 1
            signature = salient[:, piece].sum(1) / masses[index]
            confidence = np.sqrt(masses[index] / masses.max())
            detections.append(Detection(box_around(piece), confidence * signature, piece * 1.0))
    return detections
