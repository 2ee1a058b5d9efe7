"""Objects that are left out: how many guidance brings back, and whether it reports the rest.

    python -m benchmarks.missing tests/hard_model --objects 3
    python -m benchmarks.missing builtin --false-rival

An object is left out if the judge finds nothing of its colour. A false rival names no further
thing: the "photo" of "a photo of a red dog". To the small models, any unknown noun is a thing.
"""

from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks.quality import BATCH, VARIANTS, images_of, rate, scene_options, scenes_of, verdicts
from bentwood import Settings, guide, load_pipeline
from bentwood.evaluation.cases import Case


def left_out(todo: list[Case], images: list[Image.Image], judge) -> np.ndarray:
    """(cases, objects)"""
    colours = ({colour for colour, _ in reading} for reading in judge.read(images))
    pairs = zip(todo, colours, strict=True)
    return np.array([[o.text.split()[0] not in seen for o in c.wanted] for c, seen in pairs])


def guided(pipe, todo: list[Case], settings: Settings, rivals: tuple[str, ...] = ()):
    """The images, and (cases, objects) whether each object is reported missing."""
    images, reported = [], []
    for start in range(0, len(todo), BATCH):
        group = todo[start : start + BATCH]
        objects = {case.prompt: [*rivals, *(o.text for o in case.wanted)] for case in group}
        with guide(pipe, preset=settings, objects=objects) as guidance:
            images += images_of(pipe, group, None)
        for case, report in zip(group, guidance.reports, strict=True):
            reported.append([obj.text in report.missing for obj in case.wanted])
    return images, np.array(reported)


def spoiled_by_a_false_rival(pipe, todo: list[Case], judge, settings: Settings) -> np.ndarray:
    todo = [replace(case, prompt=f"a photo of {case.prompt}") for case in todo]
    spoiled = ~verdicts(todo, guided(pipe, todo, settings, ("photo",))[0], judge)
    if wrong := [todo[index] for index in np.flatnonzero(spoiled)]:
        spoiled[spoiled.copy()] = verdicts(wrong, images_of(pipe, wrong, None), judge)
    return spoiled


def main() -> None:
    parser = scene_options(__doc__)
    parser.add_argument("--variant", default="default", choices=VARIANTS)
    parser.add_argument("--false-rival", action="store_true")
    args = parser.parse_args()
    pipe, settings, (make, judge) = (
        load_pipeline(args.model),
        VARIANTS[args.variant],
        scenes_of(args.model),
    )
    if args.false_rival:
        todo = make(args.scenes, 1, args.seed)
        print(f"spoiled {rate(spoiled_by_a_false_rival(pipe, todo, judge, settings))}")
        return
    todo = make(args.scenes, args.objects, args.seed)
    images, reported = guided(pipe, todo, settings)
    before, after = (left_out(todo, own, judge) for own in (images_of(pipe, todo, None), images))
    print(f"pictures with an omission: plain {before.any(1).sum()}, guided {after.any(1).sum()}")
    print(f"reported {rate(reported[after])}; false alarms {rate(reported[~after])}")


if __name__ == "__main__":
    main()
