"""Generate images for prompts into a folder, skipping those that are already there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.bending.bend import load_bend
from bentwood.core.devices import choose_device
from bentwood.core.runs import own_share, result_name
from bentwood.guidance.report import Report
from bentwood.hosts.diffusers.families.base import BLOCKED
from bentwood.hosts.diffusers.guide import guide
from bentwood.hosts.diffusers.loading import dtype_for
from bentwood.hosts.diffusers.sampling import generate
from bentwood.media.images import is_done, save_image
from bentwood.media.sheets import enlarged, sheet
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.workflows.explain import explain
from bentwood.workflows.settings import GenerationSettings
from bentwood.workflows.weights import stamped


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
        f"The built-in model knows only: {', '.join(card.things)}; in {', '.join(card.colours)}."
    ]


def generate_image(
    pipe: Any, settings: GenerationSettings, on_step: Callable[[float], Any] | None = None
) -> tuple[Image.Image, Report]:
    names = "objects", "boxes", "strength", "preset", "detector", "bends"
    guidance = guide(pipe, **{name: getattr(settings, name) for name in names})
    options: dict[str, Any] = settings.sampling | {"negative_prompt": settings.negative}
    with ExitStack() as stack:
        for name in settings.whole_bends:
            stack.enter_context(load_bend(name).attach(pipe))
        stack.enter_context(guidance)
        output = generate(pipe, [settings.prompt], [settings.seed], on_step, **options)
    (report,) = guidance.reports
    blocked = [BLOCKED] * output.blocked[0]
    notes = dict.fromkeys([*report.notes, *blocked, *output.notes])
    return output.images[0], replace(report, notes=list(notes))


@dataclass
class Generation:
    """Images of one model. Iterating makes this process's share of them, one result at a time."""

    jobs: Sequence[GenerationSettings]
    out: Path
    compare: bool = False
    explain: bool = False
    device: str | None = None
    offload: bool = False
    on_step: Callable[[float], Any] = float  # gets the share of one image that is done
    pipe: Any = None  # the jobs' model; else it is loaded when an image is missing

    def __post_init__(self) -> None:
        first = stamped(self.jobs[0])
        dtype = dtype_for(first.model, first.dtype, choose_device(self.device))
        self.jobs = [
            replace(job, dtype=dtype, weights=first.weights) for job in own_share(self.jobs)
        ]

    def __iter__(self) -> Iterator[Result]:
        return map(self._make, self.jobs)

    def _generate(self, settings: GenerationSettings, done: int) -> tuple[Image.Image, Report]:
        parts = 1 + self.compare
        self.pipe = self.pipe or settings.pipeline(self.device, self.offload)
        return generate_image(
            self.pipe, settings, lambda share: self.on_step((done + share) / parts)
        )

    def _make(self, settings: GenerationSettings) -> Result:
        stem = result_name(settings.prompt, settings.record)
        kinds = ["", *["-plain", "-compare"] * self.compare, *["-explain"] * self.explain]
        files = {kind: self.out / f"{stem}{kind}.png" for kind in kinds}
        missing = [kind for kind, file in files.items() if not is_done(file)]
        if not missing:
            return Result(list(files.values()), None)

        guided, report = self._generate(settings, 0)
        images = {"": (guided, settings)}
        if self.compare:
            stock = replace(settings, strength=0.0, detector=None, bends={}, whole_bends=())
            changed = report.guided or report.bent or settings.whole_bends
            plain = self._generate(stock, 1)[0] if changed else guided
            pair = sheet([[enlarged(plain), enlarged(guided)]], ["plain", "guided"])
            images |= {"-plain": (plain, stock), "-compare": (pair, settings)}
        if self.explain:
            images["-explain"] = (explain(report, guided), settings)
        for kind in missing:
            image, source = images[kind]
            save_image(image, files[kind], source.record)
        notes = [*report.notes, *(_unknown_things(report) if settings.model == BUILTIN else ())]
        if not (report.guided or settings.bends or settings.whole_bends):
            notes.append(f"Left {report.prompt!r} as it was. {report.reason}")
        return Result(list(files.values()), report, notes)
