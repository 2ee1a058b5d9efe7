"""Generate pictures for prompts into a folder, skipping those that are already there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.core.devices import choose_device
from bentwood.core.files import save_picture
from bentwood.core.runs import is_done, own_share, result_name
from bentwood.guidance.report import Report
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.models.pipelines import dtype_for
from bentwood.workflows.explain import explain
from bentwood.workflows.sheets import enlarged, sheet
from bentwood.workflows.shooting import shoot
from bentwood.workflows.shot import Shot


@dataclass(frozen=True)
class Result:
    files: list[Path]
    report: Report | None  # None when the files were already there
    notes: Sequence[str] = ()  # for the user


def _unknown_things(report: Report) -> list[str]:
    card = builtin_card()
    if all(obj.noun.lower().removesuffix("s") in card.things for obj in report.objects):
        return []
    return [
        f"The built-in model draws only: {', '.join(card.things)}; in {', '.join(card.colours)}."
    ]


@dataclass
class Generation:
    """Shots of one model. Iterating makes this process's share of them, one result at a time."""

    shots: Sequence[Shot]
    out: Path
    compare: bool = False
    explain: bool = False
    device: str | None = None
    offload: bool = False
    on_step: Callable[[float], Any] = float  # gets the share of one picture that is done
    pipe: Any = None  # the shots' model; else it is loaded when a picture is missing

    def __post_init__(self) -> None:
        first = self.shots[0]
        dtype = dtype_for(first.model, first.dtype, choose_device(self.device))
        self.shots = [replace(shot, dtype=dtype) for shot in own_share(self.shots)]

    def __iter__(self) -> Iterator[Result]:
        return map(self._make, self.shots)

    def _shoot(self, shot: Shot, done: int) -> tuple[Image.Image, Report]:
        parts = 1 + self.compare
        self.pipe = self.pipe or shot.pipeline(self.device, self.offload)
        return shoot(self.pipe, shot, lambda share: self.on_step((done + share) / parts))

    def _make(self, shot: Shot) -> Result:
        stem = result_name(shot.prompt, shot.settings)
        kinds = {
            "": True,
            "-plain": self.compare,
            "-compare": self.compare,
            "-explain": self.explain,
        }
        files = {kind: self.out / f"{stem}{kind}.png" for kind, wanted in kinds.items() if wanted}
        missing = [kind for kind, file in files.items() if not is_done(file)]
        if not missing:
            return Result(list(files.values()), None)

        guided, report = self._shoot(shot, 0)
        pictures = {"": (guided, shot)}
        if self.compare:
            stock = replace(shot, strength=0.0, detector=None, bends={}, whole_bends=())
            changed = report.guided or report.bent or shot.whole_bends
            plain = self._shoot(stock, 1)[0] if changed else guided
            pair = sheet([[enlarged(plain), enlarged(guided)]], ["plain", "guided"])
            pictures |= {"-plain": (plain, stock), "-compare": (pair, shot)}
        if self.explain:
            pictures["-explain"] = (explain(report, guided), shot)
        for kind in missing:
            picture, source = pictures[kind]
            save_picture(picture, files[kind], source.settings)
        notes = [*report.notes, *(_unknown_things(report) if shot.model == BUILTIN else ())]
        if not (report.guided or shot.bends or shot.whole_bends):
            notes.append(f"Left {report.prompt!r} as it was. {report.reason}")
        return Result(list(files.values()), report, notes)
