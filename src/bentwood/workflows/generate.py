"""Generate images for prompts into a folder, skipping those that are already there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from PIL import Image

from bentwood.bending.bend import load_bend
from bentwood.core.devices import choose_device
from bentwood.core.errors import InputError
from bentwood.core.runs import own_share, result_name
from bentwood.guidance.report import Report
from bentwood.hosts.diffusers.clip_skip import clip_skipped
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.families.base import BLOCKED
from bentwood.hosts.diffusers.guide import guide
from bentwood.hosts.diffusers.img2img import img2img, img2img_options, scaled_size, starting_size
from bentwood.hosts.diffusers.loading import dtype_for, lora_source
from bentwood.hosts.diffusers.object_loras import whole_loras
from bentwood.hosts.diffusers.sampling import generate, with_defaults
from bentwood.media.images import flattened, is_done, open_image, save_image
from bentwood.media.sheets import enlarged, sheet
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.prompts.words import words_of
from bentwood.workflows.explain import explain
from bentwood.workflows.settings import DENOISE, HIRES_DENOISE, MAX_SIDE, GenerationSettings
from bentwood.workflows.weights import stamped

OnStep = Callable[[float], Any]  # gets the share of one image that is done


@dataclass(frozen=True)
class Result:
    files: list[Path]
    report: Report | None  # None when the files were already there
    notes: Sequence[str] = ()  # for the user


def unknown_words(pipe: Any, settings: GenerationSettings) -> list[str]:
    """A note on the words that the built-in model never learned: its tokenizer cuts them up."""
    if settings.model != BUILTIN:
        return []
    card, words = builtin_card(), words_of(f"{settings.prompt}, {settings.negative or ''}")
    texts = dict.fromkeys(w.text for w in words if not w.is_mark and w.text != "break")
    if not (unknown := [text for text in texts if len(pipe.tokenizer.tokenize(text)) > 1]):
        return []
    return [
        f"The built-in model does not know {shorten(', '.join(map(repr, unknown)), 200)}. It knows "
        f"only: {', '.join(card.things)}; in {', '.join(card.colours)}; as in {card.demo[0][0]!r}."
    ]


def _one_pass(
    pipe: Any,
    settings: GenerationSettings,
    options: dict[str, Any],
    on_step: OnStep | None,
    regions: list[Report] | None = None,
) -> tuple[Image.Image, Report]:
    names = "objects", "boxes", "strength", "preset", "detector", "bends"
    given = {name: getattr(settings, name) for name in names}
    loras = {key: lora_source(lora) for key, lora in (settings.object_loras or {}).items()}
    guidance = guide(pipe, regions=regions, loras=loras, **given)
    options = options | {"negative_prompt": settings.negative}
    with ExitStack() as stack:
        for name in settings.whole_bends:
            stack.enter_context(load_bend(name).attach(pipe))
        stack.enter_context(
            whole_loras(family_of(pipe), map(lora_source, settings.tag_loras or ()))
        )
        stack.enter_context(clip_skipped(family_of(pipe), settings.clip_skip))
        stack.enter_context(guidance)
        output = generate(pipe, [settings.prompt], [settings.seed], on_step, **options)
    (report,) = guidance.reports
    blocked = [BLOCKED] * output.blocked[0]
    notes = dict.fromkeys([*report.notes, *blocked, *output.notes])
    return output.images[0], replace(report, notes=list(notes))


def _starting_image(name: str) -> Image.Image:
    return flattened(open_image(name), "white")


def _first_size(pipe: Any, settings: GenerationSettings) -> tuple[int, int]:
    if settings.image and not settings.width:
        return starting_size(pipe, _starting_image(settings.image))
    options = with_defaults(pipe, settings.sampling)
    return options["width"], options["height"]


def _first_pass(
    pipe: Any, settings: GenerationSettings, on_step: OnStep | None
) -> tuple[Image.Image, Report]:
    if not settings.image:
        return _one_pass(pipe, settings, settings.sampling, on_step)
    image, size = _starting_image(settings.image), _first_size(pipe, settings)
    options = img2img_options(pipe, image, size, settings.denoise or DENOISE, settings.sampling)
    with img2img(pipe) as other:
        return _one_pass(other, settings, options, on_step)


def _with_hires(
    pipe: Any, settings: GenerationSettings, factor: float, on_step: OnStep
) -> tuple[Image.Image, Report]:
    """The second pass keeps the first one's regions. Only it is bent, lest a bend act twice."""
    if max(size := scaled_size(pipe, _first_size(pipe, settings), factor)) > MAX_SIDE:
        raise InputError(f"The hires pass would be {max(size)} px; stay within {MAX_SIDE}.")
    with img2img(pipe) as other:
        unbent = replace(settings, bends={}, whole_bends=())
        image, first = _first_pass(pipe, unbent, lambda share: on_step(share / 2))
        if BLOCKED in first.notes:
            return image.resize(size), first
        denoise = settings.hires_denoise or HIRES_DENOISE
        options = img2img_options(pipe, image, size, denoise, settings.sampling)
        regions = [first] if first.history else None
        settings = replace(settings, boxes={}) if regions else settings
        image, last = _one_pass(other, settings, options, lambda s: on_step((1 + s) / 2), regions)
    notes = list(dict.fromkeys([*first.notes, *last.notes]))
    reason, history = first.reason and last.reason, first.history or last.history
    return image, replace(last, reason=reason, notes=notes, history=history)


def generate_image(
    pipe: Any, settings: GenerationSettings, on_step: OnStep | None = None
) -> tuple[Image.Image, Report]:
    if settings.hires:
        return _with_hires(pipe, settings, settings.hires, on_step or float)
    return _first_pass(pipe, settings, on_step)


@dataclass
class Generation:
    """Images of one model. Iterating makes this process's share of them, one result at a time."""

    jobs: Sequence[GenerationSettings]
    out: Path
    compare: bool = False
    explain: bool = False
    device: str | None = None
    offload: bool | str = False
    on_step: OnStep = float
    pipe: Any = None  # the jobs' model; else it is loaded when an image is missing

    def __post_init__(self) -> None:
        first, stamps = self.jobs[0], dict[str, str | None]()
        if first.image:
            _starting_image(first.image)  # refuse it before the model loads
        dtype = dtype_for(first.model, first.dtype, choose_device(self.device), first.base)

        def stamp(job: GenerationSettings) -> str | None:
            """Only their LoRAs tell the jobs' files apart."""
            if (loras := repr((job.object_loras, job.tag_loras))) not in stamps:
                stamps[loras] = stamped(job).weights
            return stamps[loras]

        self.jobs = [replace(job, dtype=dtype, weights=stamp(job)) for job in own_share(self.jobs)]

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
            usual = *(settings.tag_loras or ()), *(settings.object_loras or {}).values()
            stock = replace(stock, object_loras=None, tag_loras=usual or None)
            changed = report.guided or report.bent or settings.whole_bends or settings.object_loras
            plain = self._generate(stock, 1)[0] if changed else guided
            pair = sheet([[enlarged(plain), enlarged(guided)]], ["plain", "guided"])
            images |= {"-plain": (plain, stock), "-compare": (pair, settings)}
        if self.explain:
            images["-explain"] = (explain(report, guided), settings)
        for kind in missing:
            image, source = images[kind]
            save_image(image, files[kind], source.record)
        notes = [*report.notes, *unknown_words(self.pipe, settings)]
        if not (report.guided or report.adapted or settings.bends or settings.whole_bends):
            notes.append(f"Left {report.prompt!r} as it was. {report.reason}")
        return Result(list(files.values()), report, notes)
