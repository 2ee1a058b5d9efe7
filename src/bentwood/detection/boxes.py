"""The paper's box steps: non-maximum suppression with inherited scores, then assignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from bentwood.detection import Box

Map = NDArray[np.floating]
Mask = NDArray[np.bool_]

COPY_BONUS = 0.3  # enough to settle a doubt, too little to overrule clear maps


@dataclass(frozen=True)
class Detection:
    box: Box
    scores: Map  # the confidence that the box holds each object
    evidence: Map  # (height, width): the map from which boundary correction cuts its outline


def area(box: ArrayLike) -> Map:
    """Of one box, or of (..., 4) boxes."""
    corners = np.asarray(box)
    return (corners[..., 2:] - corners[..., :2]).clip(min=0).prod(-1)


def iou(a: ArrayLike, b: ArrayLike) -> Map:
    shared = area(np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], -1))
    return shared / (area(a) + area(b) - shared)


def box_around(mask: Mask) -> Box:
    (height, width), (ys, xs) = mask.shape, np.nonzero(mask)
    x0, y0, x1, y1 = int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1
    return x0 / width, y0 / height, x1 / width, y1 / height


def boxes_around(mask: Mask, count: int) -> list[Box]:
    """Around the mask's `count` largest pieces, of which each takes in the nearest small ones."""
    pieces, number = ndimage.label(mask)
    largest = 1 + np.argsort(-np.bincount(pieces.ravel())[1:], kind="stable")[:count]
    if number > count:
        nearest = ndimage.distance_transform_edt(~np.isin(pieces, largest), None, False, True)
        pieces = pieces[tuple(nearest)] * mask
    return [box_around(pieces == label) for label in sorted(largest)]


def box_mask(box: Box, grid: tuple[int, ...]) -> Mask:
    """The cells that the box covers by at least half; never none."""
    mask = np.zeros(grid, dtype=bool)
    spans = []
    for low, high, size in ((box[1], box[3], grid[0]), (box[0], box[2], grid[1])):
        first = min(round(low * size), size - 1)
        spans.append(slice(first, max(round(high * size), first + 1)))
    mask[tuple(spans)] = True
    return mask


def suppress(detections: Sequence[Detection], threshold: float = 0.7) -> list[Detection]:
    """NMS across nouns. A suppressed box hands its scores to the box that suppressed it."""
    kept: list[Detection] = []
    for detection in sorted(detections, key=lambda d: -d.scores.max()):
        overlaps = [iou(detection.box, other.box) for other in kept]
        if overlaps and max(overlaps) > threshold:
            index = int(np.argmax(overlaps))
            kept[index] = replace(
                kept[index],
                scores=np.maximum(kept[index].scores, detection.scores),
                evidence=np.maximum(kept[index].evidence, detection.evidence),
            )
        else:
            kept.append(detection)
    return kept


def assign(scores: Map, counts: Sequence[int]) -> list[int]:
    """The object of each box, from (boxes, objects) scores, by linear sum assignment.

    Every object gets a box before any gets a second. A box left over goes to the object that it
    scores highest for, with a bonus for objects that the prompt has more of.
    """
    owners = np.full(len(scores), -1)
    boxes, objects = linear_sum_assignment(scores, maximize=True)
    owners[boxes] = objects
    for box in np.argsort(-scores.max(1), kind="stable"):
        if owners[box] < 0:
            wanted = np.bincount(owners[owners >= 0], minlength=len(counts)) < counts
            owners[box] = (scores[box] + COPY_BONUS * scores[box].sum() * wanted).argmax()
    return list(owners.tolist())
