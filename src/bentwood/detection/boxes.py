"""The paper's box steps: non-maximum suppression with inherited scores, then assignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

Box = tuple[float, float, float, float]  # x0, y0, x1, y1, as fractions of the picture
Map = NDArray[np.floating]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Detection:
    box: Box
    scores: Map  # the confidence that the box holds each object
    evidence: Map  # (height, width): the map from which boundary correction cuts its outline


def area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def iou(a: Box, b: Box) -> float:
    shared = area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared / (area(a) + area(b) - shared)


def box_around(mask: Mask) -> Box:
    (height, width), (ys, xs) = mask.shape, np.nonzero(mask)
    x0, y0, x1, y1 = int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1
    return x0 / width, y0 / height, x1 / width, y1 / height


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

    Every object gets a box before any gets a second, up to its count. A box left over goes to the
    object that it scores highest for.
    """
    slots = [(obj, copy) for obj, count in enumerate(counts) for copy in range(count)]
    first_claim = np.array([copy == 0 for _, copy in slots]) * (1 + np.ptp(scores)) * len(counts)
    gains = scores[:, [obj for obj, _ in slots]] + first_claim
    owners = scores.argmax(1).tolist()
    for box, slot in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        owners[box] = slots[slot][0]
    return list(owners)
