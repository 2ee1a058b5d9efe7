"""How often GenEval's check agrees with the annotations of real photographs.

python -m benchmarks.coco_statements instances_val2017.json val2017 [OBJECT_DETECTOR]

Each true statement has a false one beside it: an absent class, a count that is out by one, or the
opposite position. Counts go up to 4, as GenEval's do. Crowds are left out. The figures are also
given without COCO's small objects, and for its large ones alone.
"""

import json
import random
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from PIL import Image

from bentwood.evaluation.cases import Case
from bentwood.evaluation.geneval import RELATIONS, Clause, Rules
from bentwood.evaluation.metrics.geneval_check import GenEvalCheck, class_name
from bentwood.evaluation.metrics.rates import rate
from bentwood.evaluation.metrics.rules import relations
from bentwood.models.object_detectors import ObjectDetector

MOST = 4
LEAST_AREAS = {"all": 0, "medium and large": 32**2, "large": 96**2}


def _exactly(name, count):
    return Rules((Clause(name, count),), (Clause(name, count + 1),), "counting")


def _corners(annotation):
    x, y, width, height = annotation["bbox"]
    return x, y, x + width, y + height


def statements(objects, classes, rng):
    """From one image's annotations by class: the kind, a true and a false one, and the objects."""
    absent = rng.sample(sorted(classes - objects.keys()), len(objects))
    for (name, group), other in zip(objects.items(), absent, strict=True):
        largest = max(group, key=lambda annotation: annotation["area"])
        yield "presence", Rules((Clause(name),)), Rules((Clause(other),)), [largest]
    apart = {name: group for name, group in objects.items() if not any(a["iscrowd"] for a in group)}
    for name, group in apart.items():
        if (count := len(group)) <= MOST:
            wrong = rng.choice([n for n in (count - 1, count + 1) if n])
            yield "count", _exactly(name, count), _exactly(name, wrong), group
    alone = [(name, group[0]) for name, group in apart.items() if len(group) == 1]
    for (first, a), (second, b) in combinations(alone, 2):
        for relation in relations(_corners(b), _corners(a)):
            both = relation, RELATIONS[RELATIONS.index(relation) ^ 1]
            rules = (Rules((Clause(first), Clause(second, position=(r, 0)))) for r in both)
            yield "position", *rules, [a, b]


class Remembering:
    """Detects once for all of an image's statements."""

    def __init__(self, detector):
        self.detector, self.image = detector, None
        self.labels, self.kind = detector.labels, detector.kind

    def __call__(self, image, threshold):
        if image is not self.image:
            self.image, self.found = image, self.detector(image, threshold)
        return self.found


def agreement(file, folder, detector, photographs=None):
    """Whether the check agreed with each statement, by scope, kind and truth."""
    coco, rng, agreed = json.loads(Path(file).read_text()), random.Random(0), defaultdict(list)
    names = {category["id"]: class_name(category["name"]) for category in coco["categories"]}
    check, annotated = GenEvalCheck(Remembering(detector), None), defaultdict(dict)
    for a in coco["annotations"]:
        annotated[a["image_id"]].setdefault(names[a["category_id"]], []).append(a)
    for photo in coco["images"][:photographs]:
        image = Image.open(Path(folder) / photo["file_name"]).convert("RGB")
        for kind, *pair, about in statements(annotated[photo["id"]], {*names.values()}, rng):
            area = min(a["area"] for a in about)
            for truth, rules in zip((True, False), pair, strict=True):
                right = check(image, Case("", 0, None, (), rules)).right
                for scope in (scope for scope, least in LEAST_AREAS.items() if area >= least):
                    agreed[scope, kind, truth].append(right is truth)
    return agreed


def main(file, folder, name="facebook/detr-resnet-50"):
    for (scope, kind, truth), hits in sorted(agreement(file, folder, ObjectDetector(name)).items()):
        print(f"{scope}, {kind}, {truth}: {sum(hits)} of {len(hits)}, {rate(hits)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
