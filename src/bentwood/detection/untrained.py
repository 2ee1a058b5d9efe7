"""The detector that needs no training: attention maps in, boxes with confidences out.

Nothing here depends on the scale of the maps, which differs a hundredfold between models.
"""

from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from bentwood.detection.boxes import Detection, Map, Mask, box_around
from bentwood.detection.mixture import instances
from bentwood.detection.regions import otsu

BLUR = 0.04  # of the image's side
BACKGROUND = 0.3  # the quantile of a map that counts as its background
MIN_CONTRAST = 0.2  # a map shows something if its peak stands this far above its background
CRUMB = 0.15  # a piece with less than this share of its instance is noise

# A noun clearly shows where it has this share of a cell, and this saliency at its peak.
CLEAR_SHARE, CLEAR_PEAK = 2 / 3, 0.4
LEAST_WEIGHT = 0.1  # of the whole foreground, for such a noun

# Two halves are one blob if their signatures are this close, with no neck, and no longer than this.
EVEN, NECK, OBLONG = 0.25, 0.9, 1.35


@lru_cache(maxsize=32)
def _blur_matrix(size: int, sigma: float) -> Map:
    return ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode="nearest")


def smoothed(maps: Map, blur: float = BLUR) -> Map:
    """A Gaussian blur of each map. On grids this small, matrices are the quickest way."""
    down, across = (_blur_matrix(size, blur * maps[0].size ** 0.5) for size in maps.shape[1:])
    return down @ maps @ across.T


def background(maps: Map) -> Map:
    """Each map's, as (objects, 1, 1)."""
    ordered = np.sort(maps.reshape(len(maps), 1, -1))
    place, part = divmod(BACKGROUND * (maps[0].size - 1), 1)
    low, high = ordered.take([int(place)], -1), ordered.take([int(place) + 1], -1, mode="clip")
    return low + part * (high - low)


def saliency(maps: Map, blur: float = BLUR) -> Map:
    """Each (height, width) map above its own background, on a common scale of 0 to 1."""
    smooth = smoothed(maps, blur)
    above = (smooth - background(smooth)).clip(min=0)
    peaks = above.max(axis=(1, 2), keepdims=True)
    if not (peaks > MIN_CONTRAST * np.abs(smooth).max(axis=(1, 2), keepdims=True)).any():
        return np.zeros_like(above)
    # Halfway between the raw maps, where a loud noun drowns a quiet one,
    # and maps of equal peaks, where an absent object's noise passes for an object.
    levelled = np.divide(above, np.sqrt(peaks), out=np.zeros_like(above), where=peaks > 0)
    return levelled / levelled.max()


def foreground(total: Map) -> Mask:
    """Otsu on the root, so that one sharpening peak does not push fainter objects out."""
    root = np.sqrt(total)
    return root >= otsu(root)


def _balanced(weights: Map, signatures: Map) -> Map:
    """Make a small object that is clearly itself count, however large its neighbours are."""
    balanced = weights.copy()
    for share in signatures.T:
        clear = share > CLEAR_SHARE
        if clear.any() and (weights * share)[clear].max() > CLEAR_PEAK:
            balanced[clear] *= max(1, LEAST_WEIGHT * weights.sum() / weights[clear].sum())
    return balanced


def _rejoin(labels: NDArray[np.int_], salient: Map) -> None:
    """Undo the cuts through one round, even blob, if the image has room for another like it."""
    total = salient.sum(0)
    for a, b in combinations(np.unique(labels[labels >= 0]), 2):
        first, second = labels == a, labels == b
        if 2 * (both := first | second).sum() > (labels < 0).sum():
            continue
        if not (seam := ndimage.binary_dilation(first) & second).any():
            continue
        one, other = (salient[:, half].sum(1) / total[half].sum() for half in (first, second))
        narrow, wide = np.linalg.eigvalsh(np.cov(np.argwhere(both).T, bias=True) + np.eye(2) / 12)
        even = np.abs(one - other).sum() / 2 < EVEN
        neck = total[seam].max() < NECK * min(total[first].max(), total[second].max())
        if even and not neck and wide < OBLONG**2 * narrow:
            labels[second] = a


def _instance_labels(salient: Map, count: int, previous: Mask | None) -> NDArray[np.int_]:
    """Each cell's instance; -1 in the background."""
    total = salient.sum(0)
    cells = foreground(total)
    signatures = (salient[:, cells] / total[cells]).T
    guesses: list[Map] = [np.eye(len(salient))[signatures.argmax(1)]]
    if previous is not None:
        guesses.append(previous[:, cells].T.astype(float))
    places, weights = np.argwhere(cells).astype(float), _balanced(total[cells], signatures)
    labels = np.full(cells.shape, -1)
    labels[cells] = instances(places, signatures, weights, count, guesses)
    _rejoin(labels, salient)
    return labels


def detect(salient: Map, count: int, previous: Mask | None = None) -> list[Detection]:
    """Boxes around each piece of about `count` instances. `previous` holds the last masks."""
    if not salient.any():
        return []
    total, labels = salient.sum(0), _instance_labels(salient, count, previous)
    detections = []
    for label in np.unique(labels[labels >= 0]):
        pieces, _ = ndimage.label(labels == label)
        masses = np.bincount(pieces.ravel(), total.ravel())[1:]
        for index in np.flatnonzero(masses >= CRUMB * masses.max()):
            piece = pieces == index + 1
            signature = salient[:, piece].sum(1) / masses[index]
            confidence = np.sqrt(masses[index] / masses.max())
            detections.append(Detection(box_around(piece), confidence * signature, piece * 1.0))
    return detections
