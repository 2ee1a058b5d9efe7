"""Bends of the built-in model: on whole pictures, and on one object of two.

    python -m benchmarks.pipeline_bends

An object's pixels are found by its colour in the unbent picture, not by guidance's masks.
Sheets go to build/pipeline-bends.
"""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from benchmarks.quality import cases, verdicts
from bentwood import Critic, guide, load_bend, load_pipeline, train_bend
from bentwood.evaluation.metrics.judge import Judge
from bentwood.hosts.diffusers.sampling import generate
from bentwood.media.images import read_image, resized
from bentwood.media.sheets import enlarged, sheet
from bentwood.models import DEFAULT_CRITIC
from bentwood.models.card import builtin_card
from recipes import scenes

WORK = Path("build/pipeline-bends")
COUNT = 24


def guided(pipe, todo, bend=None, **how):
    prompts, seeds = [case.prompt for case in todo], [case.seed for case in todo]
    with guide(pipe, **how) as guidance, bend.attach(pipe) if bend else nullcontext():
        output = generate(pipe, prompts, seeds, **builtin_card().sampling)
    return output.images, guidance.reports


def kinds(case) -> list[list[str]]:
    return [obj.text.split() for obj in case.wanted]


def right_cases(pipe, objects: int):
    todo = cases(COUNT + 6, objects, seed=100)
    right = verdicts(todo, pictures := guided(pipe, todo)[0])
    return zip(
        *[pair for *pair, keep in zip(todo, pictures, right, strict=True) if keep][:COUNT],
        strict=True,
    )


def pixels_of(picture, colour: str) -> np.ndarray:
    near = np.linalg.norm(np.asarray(picture, float) - scenes.COLOURS[colour], axis=-1) < 70
    pieces, _ = ndimage.label(ndimage.binary_closing(near, iterations=2) | near)
    return ndimage.binary_fill_holes(pieces == np.bincount(pieces[pieces > 0]).argmax())


def crop(picture, pixels: np.ndarray):
    ys, xs = np.nonzero(pixels)
    return picture.crop(
        (max(xs.min() - 2, 0), max(ys.min() - 2, 0), min(xs.max() + 3, 64), min(ys.max() + 3, 64))
    )


def cosines(critic, pictures, texts) -> np.ndarray:
    batch = torch.cat([resized(read_image(p, "white")[None], critic.size) for p in pictures])
    return (critic.pictures(batch) @ torch.stack(list(map(critic.text, texts))).T).numpy()


def whole_pictures(pipe, critic, bends) -> None:
    """Training saw prompts of two objects; these have three."""
    todo, plain = right_cases(pipe, 3)
    drawn = {"unbent": plain} | {
        name: guided(pipe, todo, bend)[0] for name, (_, bend) in bends.items()
    }
    places = [(i, pixels_of(plain[i], c), t) for i, case in enumerate(todo) for c, t in kinds(case)]
    truth = np.array([scenes.THINGS.index(thing) for _, _, thing in places])
    for name, pictures in drawn.items():
        crops = [crop(pictures[i], pixels) for i, pixels, _ in places]
        named = cosines(critic, crops, [scenes.phrase(thing) for thing in scenes.THINGS]).argmax(1)
        line = f"{name}: {(named == truth).sum()} of {len(truth)} objects named right"
        if name in bends:
            before, after = (cosines(critic, own, [bends[name][0]]) for own in (plain, pictures))
            line += (
                f"; score {before.mean():.3f} -> {after.mean():.3f}, up in {(after > before).sum()}"
            )
        print(line, flush=True)
    rows = [[enlarged(picture, 128) for picture in own] for own in drawn.values()]
    sheet([row[:8] for row in rows], [c.prompt for c in todo[:8]], list(drawn)).save(
        WORK / "whole.png"
    )
    sheet([row[8:] for row in rows], [""] * (COUNT - 8), list(drawn)).save(WORK / "whole-rest.png")


def one_object(pipe, critic, bends) -> None:
    todo, plain = right_cases(pipe, 2)
    rows = {"unbent": plain}
    for name, (text, bend) in bends.items():
        rows[name] = [guided(pipe, [c], bends={c.wanted[0].noun: bend})[0][0] for c in todo]
        changes, scores = [], []
        for case, before, after in zip(todo, plain, rows[name], strict=True):
            change = np.abs(np.asarray(after, float) - before).mean(-1)
            for colour, thing in kinds(case):
                changes.append(change[pixels := pixels_of(before, colour)].mean())
                texts = [text, scenes.phrase(f"{text} {thing}"), scenes.phrase(thing, colour)]
                scores.append(cosines(critic, [crop(after, pixels)], texts)[0])
        own, other = np.reshape(changes, (-1, 2)).mean(0)
        bare, bent, usual = np.reshape(scores, (-1, 2, 3)).T
        print(
            f"{name}: change {own:.1f} against {other:.2f}, {own / other:.0f}x; text scores higher "
            f"on the bent crop in {(bare[0] > bare[1]).sum()} of {len(todo)}; "
            f"beats the plain phrase on {(bent > usual).sum(1)} bent and neighbouring crops",
            flush=True,
        )
    pages = [[enlarged(picture, 128) for picture in own] for own in rows.values()]
    for file, part in (("one", slice(8)), ("one-rest", slice(8, None))):
        sheet([row[part] for row in pages], [c.prompt for c in todo[part]], list(rows)).save(
            WORK / f"{file}.png"
        )


def absent_objects(pipe, bend) -> None:
    """Unguided pictures of three objects often lack one, and give its colour to another."""
    counts = np.zeros((2, 2), int)
    for case in cases(60, 3, seed=100):
        _, (report,) = guided(pipe, [case], strength=0, bends={t: bend for _, t in kinds(case)})
        (reading,) = Judge().read(guided(pipe, [case], strength=0)[0])
        for colour, thing in kinds(case):
            if (there := (colour, thing) in reading) or all(thing != t for _, t in reading):
                counts[int(there), int(f"{colour} {thing}" in report.bent)] += 1
    print(
        f"absent: {counts[0, 0]} of {counts[0].sum()} reported; "
        f"present: {counts[1, 1]} of {counts[1].sum()} bent"
    )


@torch.no_grad()
def main() -> None:
    pipe, critic, bends = load_pipeline("builtin"), Critic(DEFAULT_CRITIC), {}
    texts = {"glass": "stained glass", "gold": "polished gold"}
    for part, name in (("decoder", "glass"), ("denoiser", "glass"), ("denoiser", "gold")):
        options = {"critic": critic, "checkpoint": WORK / f"{part}-{name}.safetensors"}
        bend = train_bend(
            pipe, texts[name], layer="unet" if part == "denoiser" else None, **options
        )
        bends[f"{part}, {name}"] = texts[name], bend
    bends |= {f"scene-{n}": (text, load_bend(f"builtin:scene-{n}")) for n, text in texts.items()}
    whole_pictures(pipe, critic, bends)
    one_object(pipe, critic, bends)
    absent_objects(pipe, bends["decoder, glass"][1])


if __name__ == "__main__":
    main()
