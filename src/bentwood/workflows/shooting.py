"""The call that makes a shot's picture."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from PIL import Image

from bentwood.bending.files import load_bend
from bentwood.guidance.guide import guide
from bentwood.guidance.report import Report
from bentwood.models.calling import checked, silenced, takes
from bentwood.workflows.shot import Shot


def shoot(
    pipe: Any, shot: Shot, on_step: Callable[[float], Any] = float
) -> tuple[Image.Image, Report]:
    """Make the picture. Its noise is drawn on the CPU, so a seed means the same on any device."""
    guidance = guide(
        pipe,
        objects=shot.objects,
        boxes=shot.boxes,
        strength=shot.strength,
        preset=shot.preset,
        detector=shot.detector,
        bends=shot.bends,
    )
    noise, options = torch.Generator().manual_seed(shot.seed), checked(pipe, shot.sampling)
    heeded = takes(pipe, "negative_prompt") and not takes(pipe, "true_cfg_scale")
    if shot.negative and heeded:
        options["negative_prompt"] = shot.negative
    with silenced(pipe, on_step), ExitStack() as stack:
        for name in shot.whole_bends:
            stack.enter_context(load_bend(name).attach(pipe))
        stack.enter_context(guidance)
        output = pipe(shot.prompt, generator=noise, **options)
    report = guidance.reports[0]
    if any(getattr(output, "nsfw_content_detected", None) or ()):
        report.notes.append("The model's safety checker blacked this picture out.")
    if shot.negative and not heeded:
        report.notes.append("The negative prompt is not applied by this distilled model.")
    elif shot.negative and not getattr(
        pipe, "do_classifier_free_guidance", options.get("guidance_scale", 2) > 1
    ):
        report.notes.append("The negative prompt is not applied at a scale of 1 or less.")
    return output.images[0], report
