"""The offline demo: the built-in model plain and guided, and both built-in models bent."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.bending.bend import load_bend
from bentwood.media.images import is_done, save_image
from bentwood.media.sheets import enlarged, sheet
from bentwood.models import BUILTIN, SCENE_BENDS, SHIPPED_BENDS, SHIPPED_LORAS
from bentwood.models.card import builtin_card
from bentwood.models.generators import load_generator
from bentwood.prompts.parser import parse
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings

BASE = GenerationSettings(model=BUILTIN, dtype="fp32")


def _generated(pipe: Any, settings: GenerationSettings, **changes: Any) -> Image.Image:
    return enlarged(generate_image(pipe, replace(settings, **changes))[0])


def guidance_demo(out: Path, track: Callable[[list[Any]], Iterable[Any]] = iter) -> Path:
    """Write the sheet, in place of an earlier demo's, and return its path."""
    is_done(file := out / "guidance.png")
    pipe = BASE.pipeline()
    jobs = [replace(BASE, prompt=prompt, seed=seed) for prompt, seed in builtin_card().demo]
    columns = [[_generated(pipe, job, strength=s) for s in (0.0, 1.0)] for job in track(jobs)]
    page = sheet(list(zip(*columns, strict=True)), [j.prompt for j in jobs], ["plain", "guided"])
    save_image(page, file, {"demo": [job.record for job in jobs]})
    return file


def object_demo(out: Path) -> Path:
    """The built-in model's pairs, with each object bent alone, and then both."""
    is_done(file := out / "objects.png")
    first, second = names = [f"{BUILTIN}:{name}" for name in SCENE_BENDS]
    texts = [load_bend(name).stages[0].recipe["targets"][0]["text"] for name in names]
    pipe, jobs, columns = BASE.pipeline(), [], []
    for prompt, seed in builtin_card().bend_demo:
        a, b = (obj.noun for obj in parse(prompt))
        for bends in ({}, {a: first}, {b: second}, {a: first, b: second}):
            jobs.append(replace(BASE, prompt=prompt, seed=seed, bends=bends))
        columns.append([_generated(pipe, job) for job in jobs[-4:]])
    labels = ["unbent", f"the first in {texts[0]}", f"the second in {texts[1]}", "both"]
    page = sheet(list(zip(*columns, strict=True)), [job.prompt for job in jobs[::4]], labels)
    save_image(page, file, {"demo": [job.record for job in jobs]})
    return file


def lora_demo(out: Path) -> Path:
    """The built-in model's two character LoRAs, loaded as usual and one on each object."""
    is_done(file := out / "loras.png")
    pipe, loras = BASE.pipeline(), [f"{BUILTIN}:{name}" for name in SHIPPED_LORAS]
    own = dict(zip(SHIPPED_LORAS.values(), loras, strict=True))
    ways: dict[str, dict[str, Any]] = {
        "no LoRA": {},
        "both as usual": {"tag_loras": tuple(loras), "strength": 0.0},
        "one on each": {"object_loras": own},
    }
    jobs = [replace(BASE, prompt=prompt, seed=seed) for prompt, seed in builtin_card().lora_demo]
    rows = [[_generated(pipe, job, **way) for job in jobs] for way in ways.values()]
    page = sheet(rows, [job.prompt for job in jobs], list(ways))
    save_image(page, file, {"demo": [replace(job, object_loras=own).record for job in jobs]})
    return file


def bending_demo(out: Path) -> Path:
    """The built-in butterflies, unbent and under each bend that ships with them."""
    is_done(file := out / "bending.png")
    generator, seeds = load_generator(BUILTIN), range(8)
    rows, labels = [generator.images(seeds)], ["unbent"]
    names = [f"{BUILTIN}:{name}" for name in SHIPPED_BENDS]
    for bend in map(load_bend, names):
        with bend.attach(generator):
            rows.append(generator.images(seeds))
        labels.append(bend.stages[0].recipe["targets"][0]["text"])
    page = sheet(rows, [f"seed {seed}" for seed in seeds], labels)
    save_image(page, file, {"generator": BUILTIN, "bends": names, "seeds": [*seeds]})
    return file
