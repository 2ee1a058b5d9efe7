"""One picture: every setting that decides it, and the call that makes it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from PIL import Image

from bentwood.core.errors import InputError, first_line
from bentwood.detection.boxes import Box
from bentwood.guidance.guide import guide
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.guidance.settings import settings_for
from bentwood.models import BUILTIN, DEFAULT_MODEL
from bentwood.models.card import builtin_card
from bentwood.prompts.parser import check_length

MAX_SIDE = 4096
MAX_STEPS = 999


@dataclass(frozen=True)
class Shot:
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

    def __post_init__(self) -> None:
        check_length(self.prompt)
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
        settings_for(self.preset)

    def check_objects(self) -> None:
        """Raise now what guidance would raise only once the model has loaded."""
        request = Request(self.objects, self.boxes, strength=self.strength)
        request.check_keys({self.prompt: request.objects_of(self.prompt)})

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self)


def shoot(pipe: Any, shot: Shot, **extra: Any) -> tuple[Image.Image, Report]:
    """Make the picture. Its noise is drawn on the CPU, so a seed means the same on any device."""
    steps, scale = shot.steps, shot.scale
    if shot.model == BUILTIN:
        card = builtin_card()
        steps, scale = steps or card.steps, card.scale if scale is None else scale
    given = {
        "negative_prompt": shot.negative,
        "width": shot.width,
        "height": shot.height,
        "num_inference_steps": steps,
        "guidance_scale": scale,
    }
    arguments = {key: value for key, value in given.items() if value is not None} | extra
    guidance = guide(
        pipe, objects=shot.objects, boxes=shot.boxes, strength=shot.strength, preset=shot.preset
    )
    try:
        with guidance:
            output = pipe(
                shot.prompt, generator=torch.Generator().manual_seed(shot.seed), **arguments
            )
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{first_line(error)[:60]}; try --offload, --dtype fp16 or a smaller size."
        ) from error
    report = guidance.reports[0]
    if any(getattr(output, "nsfw_content_detected", None) or ()):
        report.notes.append("The model's safety checker blacked this picture out.")
    if shot.negative and not pipe.do_classifier_free_guidance:
        report.notes.append("The negative prompt is not applied at a scale of 1 or less.")
    return output.images[0], report
