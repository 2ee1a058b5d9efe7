"""One image's settings. They are checked before torch is imported, which takes seconds."""

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bentwood.core.errors import InputError, check_whole
from bentwood.detection import Box
from bentwood.guidance.request import MAX_OBJECTS, Request
from bentwood.guidance.settings import settings_for
from bentwood.models import BUILTIN, DEFAULT_MODEL
from bentwood.models.card import builtin_card
from bentwood.prompts.files import Entry
from bentwood.prompts.parser import check_length

MAX_SIDE = 4096
MAX_STEPS = 999
MAX_HIRES = 4
MAX_CLIP_SKIP = 24
LEAST_DENOISE, DENOISE, HIRES_DENOISE = 0.01, 0.75, 0.5
MAX_IMAGES = 1_000_000
ROWS_CHECKED_FIRST = 100  # parsing every row of a large file would take minutes
# A record holds these only where they are set.
_OPTIONAL: tuple[str, ...] = (
    "base",
    "vae",
    "clip_skip",
    "image",
    "denoise",
    "hires",
    "hires_denoise",
)
_OPTIONAL += ("object_loras", "tag_loras")


@dataclass(frozen=True)
class GenerationSettings:
    """None leaves a setting to the model."""

    prompt: str = ""
    seed: int = 0
    negative: str | None = None
    width: int | None = None
    height: int | None = None
    steps: int | None = None
    scale: float | None = None
    model: str = DEFAULT_MODEL
    scheduler: str | None = None
    loras: tuple[str, ...] = ()
    dtype: str | None = None
    strength: float = 1.0
    preset: str = "default"
    objects: tuple[str, ...] | None = None
    boxes: dict[str, Box] = field(default_factory=dict)
    detector: str | None = None
    bends: dict[str, str] = field(default_factory=dict)  # by object
    whole_bends: tuple[str, ...] = ()
    weights: str | None = None  # a digest of the local files: the models', and the image
    base: str | None = None  # of a single file
    vae: str | None = None
    clip_skip: int | None = None  # 1 is CLIP's last layer
    image: str | None = None  # to start from
    denoise: float | None = None  # how much of it is made anew
    hires: float | None = None  # how much a second pass enlarges the image
    hires_denoise: float | None = None
    object_loras: dict[str, str] | None = None  # by object: FILE or FILE:WEIGHT
    tag_loras: tuple[str, ...] | None = None  # for the whole of this image alone

    def __post_init__(self) -> None:
        check_length(self.prompt)
        check_length(self.negative or "")
        for side in (self.width, self.height):
            if side is not None and not (0 < side <= MAX_SIDE and side % 8 == 0):
                raise InputError(f"A side of {side} will not do; use 8, 16, ... up to {MAX_SIDE}.")
        if (self.width is None) != (self.height is None):
            raise InputError("Only one side is given; give both the width and the height.")
        if self.steps is not None and not 0 < self.steps <= MAX_STEPS:
            raise InputError(f"{self.steps} steps will not do; use 1 to {MAX_STEPS}.")
        if self.scale is not None and not (math.isfinite(self.scale) and self.scale >= 0):
            raise InputError(f"A scale of {self.scale} will not do; use 0 or more.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed {self.seed} is out of range; use 0 to 2**63 - 1.")
        if self.clip_skip is not None:
            check_whole("The clip skip", self.clip_skip, 1, MAX_CLIP_SKIP)
        self._check_passes()
        settings_for(self.preset)

    def _check_passes(self) -> None:
        if self.hires is not None and not 1 <= self.hires <= MAX_HIRES:
            raise InputError(f"A hires factor of {self.hires} will not do; use 1 to {MAX_HIRES}.")
        passes = ("--image", self.image, self.denoise), ("--hires", self.hires, self.hires_denoise)
        for option, given, denoise in passes:
            if denoise is not None and not given:
                raise InputError(f"There is nothing to denoise; add {option}.")
            if denoise is not None and not LEAST_DENOISE <= denoise <= 1:
                raise InputError(f"A denoise of {denoise} will not do; use {LEAST_DENOISE} to 1.")

    def check_objects(self) -> None:
        """Raise now what guidance would raise only once the model has loaded."""
        named: dict[str, Any] = {"bends": self.bends, "loras": self.object_loras or ()}
        request = Request(self.objects, self.boxes, strength=self.strength, **named)
        request.check_keys({self.prompt: request.objects_of(self.prompt)})

    @property
    def record(self) -> dict[str, Any]:
        from bentwood.bending.bend import load_bend
        from bentwood.detection.files import checksum, load_detector

        settings = {k: v for k, v in asdict(self).items() if v is not None or k not in _OPTIONAL}
        if name := settings.pop("detector"):
            settings |= {"detector": name, "detector_checksum": checksum(load_detector(name))}
        named = {key: settings.pop(key) for key in ("bends", "whole_bends")}
        if files := [*self.bends.values(), *self.whole_bends]:
            settings |= named | {"bend_checksums": [load_bend(f).checksum for f in files]}
        return settings

    @property
    def sampling(self) -> dict[str, Any]:
        """The pipeline's arguments, but for the prompts and the noise."""
        given: dict[str, Any] = {"width": self.width, "height": self.height}
        given |= {"num_inference_steps": self.steps, "guidance_scale": self.scale}
        defaults = builtin_card().sampling if self.model == BUILTIN else {}
        return defaults | {key: value for key, value in given.items() if value is not None}

    @property
    def loading(self) -> dict[str, Any]:
        """The arguments of `load_pipeline` that are set."""
        names = "base", "vae", "scheduler", "dtype", "loras"
        return {name: value for name in names if (value := getattr(self, name))}

    def pipeline(self, device: str | None = None, offload: bool | str = False) -> Any:
        from bentwood.hosts.diffusers.loading import load_pipeline

        return load_pipeline(self.model, device=device, offload=offload, **self.loading)


def row_problem(base: GenerationSettings, entry: Entry) -> str | None:
    """Why guidance would refuse the entry, with its place in its file."""
    try:
        replace(base, prompt=entry.prompt).check_objects()
    except InputError as error:
        return f"In {entry.place} of the prompt file: {error}" if entry.place else str(error)
    return None


def _likeliest_refused(base: GenerationSettings, entries: Sequence[Entry]) -> list[Entry]:
    """The first entry and the longest ones, in order. An object takes at least a word."""
    longest = heapq.nlargest(ROWS_CHECKED_FIRST, enumerate(entries), lambda e: len(e[1].prompt))
    named = base.boxes or base.objects or base.bends or base.object_loras
    return [entries[0]] + [
        entry
        for index, entry in sorted(longest)
        if index and (named or len(re.findall(r"[^\W_]+", entry.prompt)) > MAX_OBJECTS)
    ]


def settings_for_each(
    base: GenerationSettings, entries: Sequence[Entry], count: int = 1
) -> list[GenerationSettings]:
    """`count` images of each prompt, on consecutive seeds; a repeated one is kept once."""
    if not 0 < count * len(entries) <= MAX_IMAGES:
        raise InputError(f"That is {count * len(entries):,} images; ask for 1 to {MAX_IMAGES:,}.")
    keys = dict.fromkeys(
        (e.prompt, e.negative or base.negative, (base.seed if e.seed is None else e.seed) + offset)
        for e in entries
        for offset in range(count)
    )
    jobs = [replace(base, prompt=text, negative=no, seed=seed) for text, no, seed in keys]
    for entry in _likeliest_refused(base, entries):
        if problem := row_problem(base, entry):
            raise InputError(problem)
    return jobs
