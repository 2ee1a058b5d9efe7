"""The command that remakes a result."""

import shlex
from collections.abc import Sequence
from typing import Any

from bentwood.workflows.settings import GenerationSettings


def command(name: str, arguments: Sequence[object], **options: Any) -> str:
    """Options that are None are left out, a list repeats its option, and True is a bare flag."""
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={shlex.quote(str(value))}")
        for key, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    words = [shlex.quote(str(argument)) for argument in arguments]
    if any(str(argument).startswith("-") for argument in arguments):
        return " ".join(["bentwood", name, *flags, "--", *words])
    return " ".join(["bentwood", name, *words, *flags])


def model_flags(settings: GenerationSettings, dtype: str = "dtype") -> dict[str, Any]:
    flags = {name: getattr(settings, name) for name in ("model", "base", "vae", "scheduler")}
    return flags | {dtype: settings.dtype, "lora": list(settings.loras)}


def sampling_flags(settings: GenerationSettings, steps: str = "steps") -> dict[str, Any]:
    size = f"{settings.width}x{settings.height}" if settings.width else None
    return {"size": size, steps: settings.steps, "scale": settings.scale}


def _by_object(files: dict[str, str]) -> list[str]:
    return [f"{key}={file}" for key, file in files.items()]


def generate_command(settings: GenerationSettings, *flags: str) -> str:
    names = "seed", "negative", "strength", "detector"
    model = model_flags(settings)
    model["lora"] += _by_object(settings.object_loras or {})
    return command(
        "generate",
        [settings.prompt],
        **model,
        **{name: getattr(settings, name) for name in names},
        **sampling_flags(settings),
        object=list(settings.objects or ()),
        box=[f"{key}={','.join(map(str, box))}" for key, box in settings.boxes.items()],
        bend=_by_object(settings.bends),
        **dict.fromkeys(flags, True),
    )
