"""The offline demo: the built-in model's pictures, plain above guided."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bentwood.core.files import save_picture
from bentwood.core.runs import is_done
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.models.pipelines import load_pipeline
from bentwood.workflows.sheets import enlarged, sheet
from bentwood.workflows.shot import Shot, shoot


def demo(out: Path, track: Callable[[list[Shot]], Iterable[Shot]] = iter) -> Path:
    """Write the sheet, in place of an earlier demo's, and return its path."""
    file = out / "guidance.png"
    is_done(file)
    shots = [Shot(text, seed, model=BUILTIN, dtype="fp32") for text, seed in builtin_card().demo]
    pipe = load_pipeline(BUILTIN, dtype="fp32")
    pipe.set_progress_bar_config(disable=True)
    columns = [
        [enlarged(shoot(pipe, replace(shot, strength=strength))[0]) for strength in (0.0, 1.0)]
        for shot in track(shots)
    ]
    page = sheet(list(zip(*columns, strict=True)), [s.prompt for s in shots], ["plain", "guided"])
    save_picture(page, file, {"demo": [shot.settings for shot in shots]})
    return file
