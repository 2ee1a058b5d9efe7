"""The offline demo: the built-in model plain and guided, and both built-in models bent."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bentwood.bending.files import load_bend
from bentwood.core.files import save_picture
from bentwood.core.runs import is_done
from bentwood.models import BUILTIN, SCENE_BENDS, SHIPPED_BENDS
from bentwood.models.card import builtin_card
from bentwood.models.generators import load_generator
from bentwood.models.pipelines import load_pipeline
from bentwood.prompts.parser import parse
from bentwood.workflows.sheets import enlarged, sheet
from bentwood.workflows.shooting import shoot
from bentwood.workflows.shot import Shot


def guidance_demo(out: Path, track: Callable[[list[Shot]], Iterable[Shot]] = iter) -> Path:
    """Write the sheet, in place of an earlier demo's, and return its path."""
    file = out / "guidance.png"
    is_done(file)
    shots = [Shot(text, seed, model=BUILTIN, dtype="fp32") for text, seed in builtin_card().demo]
    pipe = load_pipeline(BUILTIN, dtype="fp32")
    columns = [
        [enlarged(shoot(pipe, replace(shot, strength=strength))[0]) for strength in (0.0, 1.0)]
        for shot in track(shots)
    ]
    page = sheet(list(zip(*columns, strict=True)), [s.prompt for s in shots], ["plain", "guided"])
    save_picture(page, file, {"demo": [shot.settings for shot in shots]})
    return file


def object_demo(out: Path) -> Path:
    """The built-in model's pairs, with each object bent alone, and then both."""
    file, pipe = out / "objects.png", load_pipeline(BUILTIN, dtype="fp32")
    is_done(file)
    first, second = names = [f"{BUILTIN}:{name}" for name in SCENE_BENDS]
    texts = [load_bend(name).stages[0].recipe["targets"][0]["text"] for name in names]
    shots, columns = [], []
    for prompt, seed in builtin_card().bend_demo:
        a, b = (obj.noun for obj in parse(prompt))
        for bends in ({}, {a: first}, {b: second}, {a: first, b: second}):
            shots.append(Shot(prompt, seed, model=BUILTIN, dtype="fp32", bends=bends))
        columns.append([enlarged(shoot(pipe, shot)[0]) for shot in shots[-4:]])
    labels = ["unbent", f"the first in {texts[0]}", f"the second in {texts[1]}", "both"]
    page = sheet(list(zip(*columns, strict=True)), [s.prompt for s in shots[::4]], labels)
    save_picture(page, file, {"demo": [shot.settings for shot in shots]})
    return file


def bending_demo(out: Path) -> Path:
    """The built-in butterflies, unbent and under each bend that ships with them."""
    file, generator, seeds = out / "bending.png", load_generator(BUILTIN), range(8)
    is_done(file)
    rows, labels = [generator.images(seeds)], ["unbent"]
    names = [f"{BUILTIN}:{name}" for name in SHIPPED_BENDS]
    for bend in map(load_bend, names):
        with bend.attach(generator):
            rows.append(generator.images(seeds))
        labels.append(bend.stages[0].recipe["targets"][0]["text"])
    page = sheet(rows, [f"seed {seed}" for seed in seeds], labels)
    save_picture(page, file, {"generator": BUILTIN, "bends": names, "seeds": [*seeds]})
    return file
