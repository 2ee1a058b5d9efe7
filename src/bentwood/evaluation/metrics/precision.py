"""Average precision, by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from bentwood.core.errors import extra
from bentwood.detection import Box
from bentwood.detection.boxes import area
from bentwood.training.detectors.coco import Scene

Found = tuple[int, str, float, Box]  # the scene's index, the label, the confidence and the box


@dataclass(frozen=True)
class Precision:
    map50: float
    map: float  # over IoU 0.5 to 0.95
    by_label: dict[str, float]  # AP50


def coco_tools() -> tuple[Any, Any]:
    coco, cocoeval = (extra(f"pycocotools.{name}", "detector") for name in ("coco", "cocoeval"))
    return coco.COCO, cocoeval.COCOeval


def average_precision(scenes: Sequence[Scene], found: Sequence[Found]) -> Precision:
    COCO, COCOeval = coco_tools()
    labels = sorted({label for scene in scenes for label in scene.boxes})
    ids = {label: number for number, label in enumerate(labels)}

    def data_set(rows: Sequence[tuple[int, str, Box, dict[str, Any]]]) -> Any:
        made = COCO()
        made.dataset = {
            "images": [{"id": index} for index in range(len(scenes))],
            "categories": [{"id": number} for number in ids.values()],
            # IoU is the same in fractions as in pixels. An id of 0 would mean "no match".
            "annotations": [
                {"id": n, "image_id": i, "category_id": ids[label], "area": float(area(b))}
                | {"bbox": [b[0], b[1], b[2] - b[0], b[3] - b[1]], **rest}
                for n, (i, label, b, rest) in enumerate(rows, 1)
            ],
        }
        made.createIndex()
        return made

    truth = [
        (index, label, box, {"iscrowd": crowd})
        for index, scene in enumerate(scenes)
        for crowd, group in enumerate((scene.boxes, scene.crowds))
        for label, boxes in group.items()
        for box in boxes
    ]
    guesses = [(index, label, box, {"score": score}) for index, label, score, box in found]
    with redirect_stdout(io.StringIO()):
        test = COCOeval(data_set(truth), data_set(guesses), "bbox")
        test.params.areaRng, test.params.maxDets = test.params.areaRng[:1], [100]
        test.evaluate()
        test.accumulate()
    ap = test.eval["precision"][..., 0, 0].mean(1)  # (IoU thresholds, labels); -1 if only crowds
    seen = ap[0] >= 0
    by_label = dict(zip(np.array(labels)[seen].tolist(), ap[0, seen].tolist(), strict=True))
    return Precision(float(ap[0, seen].mean()), float(ap[:, seen].mean()), by_label)
