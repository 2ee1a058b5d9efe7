"""Which blocks of a joint-attention model to read and edit, and which parts of its attention.

    python -m benchmarks.joint [VARIANT ...]

The walls are built here as whole matrices, which only a model this small can afford.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.quality import DEFAULT, cases, images_of, rate, save_sheet, verdicts
from bentwood import load_pipeline
from bentwood.guidance import joint
from bentwood.guidance.corrector import Corrector
from recipes.transformer import BLOCKS, FOLDER


def walled(queries: str, keys: str):
    """Also keep an object's pixels or tokens from attending to its rivals' pixels or tokens."""
    corrected = joint.corrected

    def with_wall(attention, rows, editor, grid, s):
        count = attention.key.shape[2]
        owners = {
            name: torch.zeros(len(rows), count, editor._live.shape[1])
            for name in ("pixels", "tokens")
        }
        owners["pixels"][:, attention.pixels] = editor._pixels(grid).owner[:, 0]
        owners["tokens"][:, editor.tokens + count + attention.text.start] = editor._words[
            ..., :-1
        ].mT
        bias = torch.zeros(len(attention.query), 1, count, count)
        bias[rows, 0] = (1 - s * owners[queries] @ editor._live @ owners[keys].mT).log()
        return corrected(replace(attention, bias=bias), rows, editor, grid, s)

    return patch.object(joint, "corrected", with_wall)


def editing(low: float, high: float):
    """Outside these depths, the edit's share is 0."""
    apply = Corrector.apply

    def within(self, name, attention, grid, rows, s):
        inside = low <= (int(name.split(".")[1]) + 0.5) / BLOCKS <= high
        return apply(self, name, attention, grid, rows, s * inside)

    return patch.object(Corrector, "apply", within)


READ_DEPTHS = "bentwood.hosts.diffusers.families.base.READ_DEPTHS"
VARIANTS = {
    "read-early": partial(patch, READ_DEPTHS, (0, 0.35)),
    "read-all": partial(patch, READ_DEPTHS, (0, 1)),
    "edit-middle": partial(editing, 0.35, 0.8),
    "no-lead": partial(patch, "bentwood.guidance.schedule.JOINT_LEAD", 0),
    "pixels-pixels": partial(walled, "pixels", "pixels"),
    "tokens-pixels": partial(walled, "tokens", "pixels"),
    "tokens-tokens": partial(walled, "tokens", "tokens"),
}


def main() -> None:
    pipe, todo = load_pipeline(FOLDER), cases(200, 3, seed=100)
    before = verdicts(todo, images_of(pipe, todo, None))
    for name in sys.argv[1:] or VARIANTS:
        with VARIANTS[name]():
            after = verdicts(todo, guided := images_of(pipe, todo, DEFAULT))
        print(f"{name}: right {rate(after)}; spoiled {rate(before & ~after)}", flush=True)
        save_sheet(Path(f"build/quality/joint-{name}.png"), (guided, after))


if __name__ == "__main__":
    main()
