"""Each kind of detector on a small model: mAP50 at noise 600, and what guidance does with it.

    python -m benchmarks.detectors builtin
    python -m benchmarks.detectors tests/second_model --rows untrained self

Detectors and sheets go to build/detectors.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.quality import cases, images_of, rate, save_sheet, verdicts
from bentwood import load_detector, load_pipeline, train_detector
from bentwood.evaluation.detectors import UNTRAINED, precisions
from bentwood.guidance.settings import PRESETS
from bentwood.models.card import builtin_card
from bentwood.training.detectors.coco import Coco
from recipes import scenes
from recipes.detector import UNSEEN, training_set, write_coco

WORK = Path("build/detectors")
# Each row's detector, and its guidance preset.
ROWS = {
    "untrained": (None, "default"),
    "coco": ("coco", "default"),
    "self": ("self", "default"),
    "paper-edit": ("coco", "paper"),
    "paper": ("paper", "paper"),
}


def trained(pipe, model: str, kind: str):
    out = WORK / f"{Path(model).name}-{kind}.safetensors"
    if kind == "self":
        prompts = [case.prompt for case in cases(200, 2, seed=7) + cases(400, 3, seed=7)]
        return train_detector(pipe, out, prompts=prompts, guidance_scale=builtin_card().scale)
    if kind == "paper":
        return train_detector(
            pipe, out, coco=training_set(), preset=kind, steps=8000, pictures=8000
        )
    if model == "builtin":
        return load_detector(model)
    return train_detector(pipe, out, coco=training_set())


def map50(pipe, detector) -> str:
    """On 1,000 new scenes of all eight things, half with colours in their labels."""
    coco = Coco(file := write_coco(WORK / "held-out", 1000, seed=100), file.parent)
    given = {"trained": detector} if detector else {}
    found = precisions(pipe, given, list(coco), (scenes.SIZE,) * 2, levels=[600])
    precision = found["trained" if detector else UNTRAINED][600]

    def mean(keep) -> str:
        return f"{np.mean([ap for label, ap in precision.by_label.items() if keep(label)]):.3f}"

    return (
        f"mAP50 {precision.map50:.3f}; seen nouns {mean(lambda x: not x.endswith(UNSEEN))}, "
        f"unseen {mean(lambda x: x.endswith(UNSEEN))}; bare nouns {mean(lambda x: ' ' not in x)}, "
        f"unseen {mean(lambda x: x in UNSEEN)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", nargs="*", default=list(ROWS), choices=ROWS)
    args = parser.parse_args()
    pipe = load_pipeline(args.model)
    sets = {objects: cases(200, objects, seed=100) for objects in (2, 3)}
    plain = {objects: images_of(pipe, todo, None) for objects, todo in sets.items()}
    for row in args.rows:
        kind, preset = ROWS[row]
        detector = kind and trained(pipe, args.model, kind)
        print(f"{row}: {map50(pipe, detector)}", flush=True)
        for objects, todo in sets.items():
            guided = images_of(pipe, todo, PRESETS[preset], detector)
            before, after = verdicts(todo, plain[objects]), verdicts(todo, guided)
            print(
                f"  {objects} objects: right {before.sum()} -> {after.sum()}; "
                f"fixed {rate(after[~before])}; spoiled {(before & ~after).sum()}",
                flush=True,
            )
            file = WORK / f"{Path(args.model).name}-{row}-{objects}.png"
            save_sheet(file, (plain[objects], before), (guided, after))


if __name__ == "__main__":
    main()
