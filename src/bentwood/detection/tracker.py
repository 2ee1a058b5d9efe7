"""One image's regions over the steps: detect, suppress, assign, and correct the boundaries."""

from collections.abc import Mapping, Sequence

import numpy as np

from bentwood.detection import Box
from bentwood.detection.boxes import Detection, Map, Mask, assign, box_mask, boxes_around, suppress
from bentwood.detection.cores import core
from bentwood.detection.evidence import FINE_BLUR, LEAST_CELLS, follow_evidence
from bentwood.detection.presence import echoes, lift_for, presence
from bentwood.detection.proposals import Proposals, choose
from bentwood.detection.regions import (
    Place,
    Regions,
    box_centre,
    correct_boundary,
    free_place,
    placed_regions,
    smallest_first,
    widen,
)
from bentwood.detection.untrained import detect, foreground, saliency

MEMORY = 0.3  # the earlier maps' part in the running mean
LOYALTY = 0.3  # what a box's score gains for lying where the object was last seen
DOUBT = 0.8  # an object less sure of its trained box than this, beside the surest, is placed there
MOST_COPIES = 4  # "ten cats" are looked for as four instances, each perhaps of several cats


class Tracker:
    def __init__(
        self,
        counts: Sequence[int | None],
        boxes: Mapping[int, Place] | None = None,
        *,
        boundary: bool = True,
        room: bool = True,
        single: bool = True,
        evidence: bool = True,
        track: bool = True,
        adapted: bool = False,
    ) -> None:
        """`counts` says how many there are of each object; `boxes` fixes some objects' places.

        `adapted` objects have LoRAs or references, and may show though their nouns' maps fade.
        """
        self._given = boxes or {}
        self._sought = [index for index in range(len(counts)) if index not in self._given]
        self._counts = [min(counts[index] or 2, MOST_COPIES) for index in self._sought]
        self._singles = [index for index, count in enumerate(counts) if single and count == 1]
        self._boundary, self._room = boundary, room
        self._evidence, self._track, self._adapted = evidence, track, adapted
        self._salient: Map | None = None
        self._last: Regions | None = None

    def update(
        self, maps: Map, proposals: Sequence[Proposals] | None = None, *, settled: bool = False
    ) -> Regions:
        """Take one step's (objects, height, width) maps, and a trained detector's boxes, if any.

        Until the layout has `settled`, faint objects get room and a lift, and single ones a centre.
        From then on, one that only echoes its rivals is missing.
        """
        regions = placed_regions(len(maps), self._given, maps.shape[1:])
        regions.maps[:], salient = maps, saliency(maps)
        if self._track and self._salient is not None:
            salient = MEMORY * self._salient + (1 - MEMORY) * salient
        self._salient = salient

        free = ~regions.taken
        previous = self._last.masks[self._sought] if self._track and self._last else None
        seen, count = salient[self._sought] * free, sum(self._counts)
        if proposals is None:
            detections = suppress(detect(seen, count, previous))
        else:
            detections = choose([proposals[index] for index in self._sought], seen, count)
        if detections:
            confidence = self._assign(regions, detections, free, previous)
            if proposals is not None:
                self._complete(regions, confidence, seen)
            if self._evidence and free.size >= LEAST_CELLS:
                self._follow_evidence(regions, maps, free, trained=proposals is not None)
        regions.presence[:] = presence(maps, regions.masks)
        if settled:
            regions.placed[:] = False
            if not self._adapted:
                regions.presence[echoes(maps, regions.presence)] = 0
        else:
            self._find_cores(regions, salient.sum(0))
            if self._room and regions.found.any():
                self._make_room(regions, maps)
                regions.lift[self._sought] = lift_for(regions.presence[self._sought])
        self._last = regions
        return regions

    def _assign(
        self, regions: Regions, detections: list[Detection], free: Mask, previous: Mask | None
    ) -> Map:
        """Give each detection to an object, and return each sought object's confidence."""
        outlines = free & smallest_first(
            [
                correct_boundary(d.box, d.evidence)
                if self._boundary
                else box_mask(d.box, free.shape)
                for d in detections
            ]
        )
        scores = np.array([d.scores for d in detections])
        if previous is not None:
            areas = outlines.sum((1, 2))[:, None].clip(min=1)
            overlap = (outlines[:, None] & previous).sum((2, 3)) / areas
            scores = scores + LOYALTY * scores.sum(1, keepdims=True) * overlap
        owners = assign(scores, self._counts)
        confidence = np.zeros(len(self._sought))
        for detection, outline, owner in zip(detections, outlines, owners, strict=True):
            if outline.any():
                regions.masks[self._sought[owner]] |= outline
                regions.boxes[self._sought[owner]].append(detection.box)
                confidence[owner] = max(confidence[owner], detection.scores[owner])
        return confidence

    def _complete(self, regions: Regions, confidence: Map, seen: Map) -> None:
        """Trained boxes leave some foreground out, and may promise more than is there yet."""
        sought, doubted = self._sought, confidence < DOUBT * confidence.max()
        if self._singles and regions.found[sought].any():  # a copy fades only inside a region
            stray = foreground(seen.sum(0)) & ~regions.taken
            regions.masks[sought] |= widen(regions.masks[sought], np.inf) & stray
        regions.placed[sought] = self._room & doubted & regions.found[sought]

    def _follow_evidence(self, regions: Regions, maps: Map, free: Mask, trained: bool) -> None:
        sought, salient = self._sought, saliency(maps, FINE_BLUR) * free
        singles = [row for row, index in enumerate(sought) if index in self._singles]
        masks, regions.barred[sought] = follow_evidence(
            regions.masks[sought], salient[sought], singles
        )
        for index, mask in zip(sought, masks, strict=True):
            boxes = regions.boxes[index]
            if not (trained and boxes and mask.any()):
                regions.boxes[index] = boxes_around(mask, len(boxes) or 1)
        regions.masks[sought] = masks
        regions.placed[:] &= regions.found

    def _find_cores(self, regions: Regions, total: Map) -> None:
        for index in self._singles:
            if (mask := regions.masks[index]).any():
                near, regions.tied[index] = core(mask, total, regions.taken & ~mask)
                if index not in self._given:
                    regions.near[index] = near

    def _make_room(self, regions: Regions, maps: Map) -> None:
        size = float(np.median(regions.masks[regions.found].sum((1, 2))))
        for index in np.flatnonzero(~regions.found):
            taken, last = regions.taken, self._last
            if last and last.placed[index]:
                box: Box | None = last.boxes[index][0]
            else:
                box = free_place(taken, size, maps[index])
            if box and (mask := box_mask(box, taken.shape) & ~taken).any():
                regions.masks[index], regions.boxes[index] = mask, [box]
                regions.placed[index], regions.near[index] = True, box_centre(box, taken.shape)
