"""From a trained detector's boxes for each noun to the detections that assignment takes."""

from collections.abc import Sequence

import numpy as np

from bentwood.detection import Box
from bentwood.detection.boxes import Detection, Map, iou, suppress

Proposals = list[tuple[float, Box]]  # one noun's confidences and boxes, the surest first

SAME_BOX = 0.5  # boxes that overlap more than this are one
GUESS = 0.1  # if no box is surer than this, nothing has formed yet
SURE = 0.5  # a box with this confidence counts, however many the prompt asks for
CLEAR = 0.3  # any other must overlap the surer ones less than this


def choose(proposals: Sequence[Proposals], salient: Map, count: int) -> list[Detection]:
    """NMS across nouns; then the sure boxes, and enough others for `count` instances."""
    candidates = [
        Detection(box, confidence * np.eye(len(proposals))[noun], salient[noun])
        for noun, own in enumerate(proposals)
        for confidence, box in own
        if salient[noun].any()
    ]
    if not any(detection.scores.max() > GUESS for detection in candidates):
        return []
    chosen: list[Detection] = []
    for detection in suppress(candidates, SAME_BOX):
        wanted = len(chosen) < count and all(iou(detection.box, d.box) < CLEAR for d in chosen)
        if wanted or detection.scores.max() > SURE:
            chosen.append(detection)
    return chosen
