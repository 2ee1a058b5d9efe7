"""Options that the `bentwood bend` commands share, and their small notations."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from bentwood.cli.options import Base, Device, Dtype, Loras, Scheduler, Vae
from bentwood.core.errors import InputError
from bentwood.workflows.opening import open_model
from bentwood.workflows.settings import GenerationSettings

if TYPE_CHECKING:
    from bentwood.bending.bend import Bend

GeneratorName = Annotated[
    str | None, Option("--generator", help="A lightweight GAN, a StyleGAN2 .pkl, or 'builtin'.")
]
PipelineName = Annotated[
    str | None, Option(help="A diffusion model's hub name, folder or file, or 'builtin'.")
]
CriticName = Annotated[str | None, Option(help="A CLIP or SigLIP hub name or folder.")]
Force = Annotated[bool, Option("--force", help="Allow a fine-tune of the bend's model.")]
Strength = Annotated[float, Option(help="0 is unbent and 1 is as trained.")]
MaskFile = Annotated[Path | None, Option(help="Bend only where this image is white.")]
Resolution = Annotated[
    int | None, Option(min=32, help="The side to work at, 1024; less is faster and softer.")
]
MaterialScale = Annotated[float, Option(help="The size of a material's grain, 0.4 to 4.")]
Factory = Annotated[
    str | None, Option(help="FILE.py:FUNCTION, which returns your own bentwood.Generator.")
]


class Subject(NamedTuple):
    """What to bend. Its fields are the options that name it."""

    generator: GeneratorName = None
    factory: Factory = None
    model: PipelineName = None
    device: Device = None
    autoencoder: Annotated[
        str | None, Option(help="A VAE's hub name, folder or file, or 'builtin'.")
    ] = None
    truncation: Annotated[float | None, Option(help="StyleGAN2's psi, such as 0.7; 1.")] = None
    label: Annotated[int | None, Option(help="A conditional StyleGAN2's class.")] = None
    base: Base = None
    vae: Vae = None
    scheduler: Scheduler = None
    lora: Loras = None
    dtype: Dtype = None

    @property
    def loading(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("base", "vae", "scheduler", "dtype")}
        return GenerationSettings(loras=tuple(self.lora or ()), **given).loading

    def open(self, bend: "Bend | None" = None) -> Any:
        names = self.generator, self.factory, self.model, self.device, self.autoencoder
        return open_model(*names, self.truncation, self.label, bend=bend, **self.loading)

    def with_bends(self, files: Sequence[str], force: bool) -> tuple[Any, list[Any]]:
        """The model, which defaults to the first bend's own, and the bends."""
        from bentwood.bending.bend import load_bend

        chain = list(map(load_bend, files))
        opened = self.open(chain[0] if chain else None)
        return opened, [each.moved_to(opened) if force else each for each in chain]


def number_pair(text: str, example: str) -> tuple[float, float]:
    try:
        first, last = map(float, text.split(":"))
    except ValueError as error:
        raise InputError(f"{text!r} is not a range; write {example}.") from error
    return first, last


def operation(text: str) -> tuple[str, list[float]]:
    """`NAME` or `NAME=AMOUNT,AMOUNT`."""
    name, _, amounts = text.partition("=")
    try:
        return name, [float(amount) for amount in amounts.split(",")] if amounts else []
    except ValueError as error:
        raise InputError(f"{text!r} is not an operation; write --op rotate=30.") from error


def channel_numbers(text: str) -> list[int]:
    """`0-31,40`."""
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,6})\s*(?:-\s*(\d{1,6})\s*)?", part)
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            raise InputError(f"{text!r} is not a list of channels; write --channels 0-31,40.")
        numbers.update(span)
    return sorted(numbers)
