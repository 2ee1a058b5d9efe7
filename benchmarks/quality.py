"""How many of the plain pipeline's failures guidance removes, and how many pictures it spoils.

    python -m benchmarks.quality builtin --objects 2
    python -m benchmarks.quality tests/second_model --objects 3 --variants default paper
    python -m benchmarks.quality tests/transformer_model --objects 3
    python -m benchmarks.quality tests/hard_model --objects 3

Every picture is also written to sheets, plain beside guided, framed by the judge's verdict.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bentwood import Settings, load_detector, load_pipeline
from bentwood.evaluation.cases import Case
from bentwood.evaluation.methods.table import Method
from bentwood.evaluation.metrics import rates
from bentwood.evaluation.metrics.checks import JudgeCheck
from bentwood.evaluation.metrics.judge import Judge
from bentwood.guidance.settings import PRESETS
from bentwood.models.card import builtin_card
from bentwood.prompts.files import Wanted
from recipes import hard_scenes, scenes
from tests.fixtures.hard_judge import HardJudge

BATCH = 10
DEFAULT = PRESETS["default"]
VARIANTS = PRESETS | {
    "no-boundary": replace(DEFAULT, boundary=False),
    "no-enhance": replace(DEFAULT, enhance=False),
    "no-smooth": replace(DEFAULT, smooth=False),
    "no-room": replace(DEFAULT, room=False),
    "no-margin": replace(DEFAULT, margin=0),
    "no-reuse": replace(DEFAULT, reuse=0),
    "no-single": replace(DEFAULT, single=False),
    "no-evidence": replace(DEFAULT, evidence=False),
    "no-track": replace(DEFAULT, track=False),
    "logits": replace(DEFAULT, edit="logits"),
}


def case_of(kinds: list[tuple[str, str]], seed: int = 0) -> Case:
    """From each object's colour and thing."""
    prompt = scenes.listing([scenes.phrase(thing, colour) for colour, thing in kinds])
    wanted = tuple(Wanted(thing, f"{colour} {thing}", 1) for colour, thing in kinds)
    return Case(prompt, seed, None, wanted)


def cases(count: int, objects: int, seed: int) -> list[Case]:
    """Prompts of different things in different colours, each with a noise seed of its own."""
    rng, made = np.random.default_rng([seed, objects]), []
    for index in range(count):
        things = rng.choice(scenes.THINGS, objects, replace=False).tolist()
        colours = rng.choice(list(scenes.COLOURS), objects, replace=False).tolist()
        kinds = list(zip(colours, things, strict=True))
        made.append(case_of(kinds, 10_000 * seed + 1000 * objects + index))
    return made


def hard_cases(count: int, objects: int, seed: int) -> list[Case]:
    """The same for the hard model, whose prompts also say how the things lie."""
    rng, made = np.random.default_rng([seed, objects]), []
    for index in range(count):
        _, prompt, kinds = hard_scenes.true_scene(rng, objects)
        case = case_of([kind[::-1] for kind in kinds], 10_000 * seed + 1000 * objects + index)
        made.append(replace(case, prompt=prompt))
    return made


def scenes_of(model: str | Path):
    """What makes a model's cases, and their judge."""
    return (hard_cases, HardJudge()) if Path(model).name == "hard_model" else (cases, Judge())


def images_of(
    pipe, todo: list[Case], settings: Settings | None, detector=None, **options
) -> list[Image.Image]:
    """The cases' pictures; plain without `settings`."""
    options = builtin_card().sampling | options
    if hasattr(pipe, "transformer"):
        options["max_sequence_length"] = pipe.tokenizer_3.model_max_length
    groups = (todo[start : start + BATCH] for start in range(0, len(todo), BATCH))
    method, trained = Method(settings), detector and load_detector(detector)
    outputs = (method.generate(pipe, group, trained, **options) for group in groups)
    return [image for output in outputs for image in output.images]


def verdicts(todo: list[Case], images: list[Image.Image], judge=None) -> np.ndarray:
    """Whether each is right, by the check that `bentwood eval` uses."""
    check = JudgeCheck(judge)
    return np.array([check(i, case.wanted).right for i, case in zip(images, todo, strict=True)])


def rate(hits: np.ndarray) -> str:
    """With its 95% Wilson interval."""
    if (found := rates.rate(hits)) is None:
        return "0/0"
    return f"{hits.sum()}/{len(hits)} = {found.value:.1%} ({found.low:.0%} to {found.high:.0%})"


def save_sheet(file: Path, *columns: tuple[list[Image.Image], np.ndarray]) -> None:
    count, side = len(columns[0][0]), scenes.SIZE + 4
    page = Image.new("RGB", (10 * (len(columns) * side + 10), -(-count // 10) * (side + 4)))
    for x, (pictures, right) in enumerate(columns):
        for index, picture in enumerate(pictures):
            left = index % 10 * (len(columns) * side + 10) + x * side
            framed = ImageOps.expand(picture, 2, "black" if right[index] else "red")
            page.paste(framed, (left, index // 10 * (side + 4)))
    file.parent.mkdir(parents=True, exist_ok=True)
    page.save(file)


def scene_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model")
    parser.add_argument("--objects", type=int, default=2)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=100, help="below 100 was used for tuning")
    return parser


def main() -> None:
    parser = scene_options(__doc__)
    parser.add_argument("--steps", type=int, default=builtin_card().steps)
    parser.add_argument("--scale", type=float, default=builtin_card().scale)
    parser.add_argument("--variants", nargs="*", default=["default"], choices=VARIANTS)
    args = parser.parse_args()
    pipe = load_pipeline(args.model)
    make, judge = scenes_of(args.model)
    todo = make(args.scenes, args.objects, args.seed)
    options = {"num_inference_steps": args.steps, "guidance_scale": args.scale}
    stem = f"build/quality/{Path(args.model).name}-{args.objects}-{args.steps}"

    plain = images_of(pipe, todo, None, **options)
    before = verdicts(todo, plain, judge)
    print(f"plain: right {rate(before)}", flush=True)
    save_sheet(Path(f"{stem}-plain.png"), (plain, before))
    for name in args.variants:
        guided = images_of(pipe, todo, VARIANTS[name], **options)
        after = verdicts(todo, guided, judge)
        print(
            f"{name}: right {rate(after)}; fixed {rate(after[~before])}; "
            f"spoiled {rate(before & ~after)}",
            flush=True,
        )
        save_sheet(Path(f"{stem}-{name}.png"), (plain, before), (guided, after))


if __name__ == "__main__":
    main()
