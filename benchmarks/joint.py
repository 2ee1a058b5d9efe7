"""Which blocks of a joint-attention model to read and edit.

python -m benchmarks.joint [VARIANT ...]
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.quality import DEFAULT, cases, images_of, rate, save_sheet, verdicts
from bentwood import load_pipeline
from bentwood.guidance.corrector import Corrector
from recipes.transformer import BLOCKS, FOLDER


def editing(low: float, high: float):
    """Outside these depths, nothing is edited."""
    apply = Corrector.apply

    def within(self, name, attention, *args):
        inside = low <= (int(name.split(".")[1]) + 0.5) / BLOCKS <= high
        return apply(self, name, attention, *args) if inside else attention.output()

    return patch.object(Corrector, "apply", within)


READ_DEPTHS = "bentwood.detection.layer_choice.READ_DEPTHS"
VARIANTS = {
    "read-early": partial(patch, READ_DEPTHS, (0, 0.35)),
    "read-all": partial(patch, READ_DEPTHS, (0, 1)),
    "edit-middle": partial(editing, 0.35, 0.8),
    "no-lead": partial(patch, "bentwood.guidance.schedule.JOINT_LEAD", 0),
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
