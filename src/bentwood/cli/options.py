"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bentwood.core.errors import InputError
from bentwood.models.schedulers import SCHEDULERS
from bentwood.workflows.shot import Shot

Model = Annotated[
    str, Option(help="A hub name, a diffusers folder, a checkpoint file, or 'builtin'.")
]
Folder = Annotated[Path, Option(help="The folder to write to.")]
Size = Annotated[str | None, Option(help="In pixels: 512, or 768x512 for a wide one.")]
Steps = Annotated[int | None, Option(help="Denoising steps.")]
Scale = Annotated[float | None, Option(help="The classifier-free guidance scale.")]
Scheduler = Annotated[str | None, Option(help=f"One of {', '.join(SCHEDULERS)}.")]
Loras = Annotated[list[str] | None, Option(help="FILE or FILE:WEIGHT; may be repeated.")]
Dtype = Annotated[str | None, Option(help="fp32, fp16 or bf16; half precision on CUDA.")]
Device = Annotated[str | None, Option(help="cuda, mps or cpu; the first there is.")]
Offload = Annotated[bool, Option("--offload", help="Keep idle parts off the GPU.")]
DetectorFile = Annotated[
    str | None, Option(help="A trained detector's file, or 'builtin' for the built-in model's.")
]


def _size(text: str | None) -> tuple[int | None, int | None]:
    if text is None:
        return None, None
    if not (match := re.fullmatch(r"(\d{1,9})(?:\s*[xX]\s*(\d{1,9}))?", text)):
        raise InputError(f"{text!r} is not a size; write --size 512 or --size 768x512.")
    return int(match[1]), int(match[2] or match[1])


def shot(
    model: str,
    size: str | None,
    steps: int | None,
    scale: float | None,
    scheduler: str | None,
    loras: list[str] | None,
    dtype: str | None,
) -> Shot:
    """The model and how to sample from it, checked."""
    width, height = _size(size)
    return Shot(
        width=width,
        height=height,
        steps=steps,
        scale=scale,
        model=model,
        scheduler=scheduler,
        loras=tuple(loras or ()),
        dtype=dtype,
    )


def sampling(size: str | None, steps: int | None, scale: float | None) -> dict[str, Any]:
    """A pipeline's arguments, checked."""
    return shot("", size, steps, scale, None, None, None).sampling
