"""Options that several commands share."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from bentwood.core.errors import InputError
from bentwood.hosts.diffusers.schedulers import SCHEDULERS
from bentwood.models import DEFAULT_MODEL
from bentwood.workflows.settings import GenerationSettings

ModelName = Annotated[
    str, Option(help="A hub name, a diffusers folder, a checkpoint or GGUF file, or 'builtin'.")
]
Folder = Annotated[Path, Option(help="The folder to write to.")]
Device = Annotated[str | None, Option(help="cuda, mps or cpu; the first there is.")]
Base = Annotated[
    str | None, Option(help="For a single file: the hub name or folder with its other parts.")
]
Vae = Annotated[str | None, Option(help="Another VAE: a file, folder or hub name.")]
Scheduler = Annotated[str | None, Option(help=f"One of {', '.join(SCHEDULERS)}.")]
Loras = Annotated[
    list[str] | None,
    Option(help="FILE[:WEIGHT], or in generate OBJECT=FILE[:WEIGHT]; may be repeated."),
]
Dtype = Annotated[str | None, Option(help="fp32, fp16 or bf16; half precision on GPUs.")]
DetectorFile = Annotated[
    str | None, Option(help="A trained detector's file, or 'builtin' for the built-in model's.")
]


def _size(text: str | None) -> tuple[int | None, int | None]:
    if text is None:
        return None, None
    if not (match := re.fullmatch(r"(\d{1,9})(?:\s*[xX]\s*(\d{1,9}))?", text)):
        raise InputError(f"{text!r} is not a size; write --size 512 or --size 768x512.")
    return int(match[1]), int(match[2] or match[1])


def grouped(
    name: str, build: Callable[..., Any], **renamed: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Offer the parameters of `build` in place of the parameter `name`, which gets its result."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        group = {renamed.get(key, key): p for key, p in signature(build).parameters.items()}
        offered = [p for key, p in signature(command).parameters.items() if key != name]
        offered += [p.replace(name=key) for key, p in group.items()]

        @wraps(command)
        def run(**given: Any) -> Any:
            built = build(**{p.name: given.pop(key) for key, p in group.items()})
            return command(**given, **{name: built})

        keywords = [p.replace(kind=p.KEYWORD_ONLY) for p in offered]
        run.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in offered}
        return run

    return decorate


def sampling_options(
    size: Annotated[str | None, Option(help="In pixels: 512, or 768x512 for a wide one.")] = None,
    steps: Annotated[int | None, Option(help="Denoising steps.")] = None,
    scale: Annotated[float | None, Option(help="The classifier-free guidance scale.")] = None,
) -> GenerationSettings:
    width, height = _size(size)
    return GenerationSettings(width=width, height=height, steps=steps, scale=scale)


class Model(NamedTuple):
    settings: GenerationSettings
    device: str | None
    offload: bool | str

    def load(self) -> Any:
        return self.settings.pipeline(self.device, self.offload)


@grouped("sampling", sampling_options)
def model_options(
    sampling: GenerationSettings,
    model: ModelName = DEFAULT_MODEL,
    base: Base = None,
    vae: Vae = None,
    scheduler: Scheduler = None,
    lora: Loras = None,
    dtype: Dtype = None,
    device: Device = None,
    offload: Annotated[bool, Option("--offload", help="Keep idle parts off the GPU.")] = False,
    offload_mode: Annotated[
        str | None, Option(help="model (as --offload), group or sequential; each needs less.")
    ] = None,
) -> Model:
    settings = replace(sampling, model=model, base=base, vae=vae, scheduler=scheduler, dtype=dtype)
    return Model(replace(settings, loras=tuple(lora or ())), device, offload_mode or offload)
