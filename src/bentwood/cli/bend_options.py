"""Options that the `bentwood bend` commands share, and their small notations."""

import re
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from typer import Option

from bentwood.cli.options import Device
from bentwood.core.errors import InputError

_NUMBER = r"\s*[-+]?\d*\.?\d+"
_ONE_COLON = re.compile(rf"(?<![:\d]):(?={_NUMBER}\s*(?:\||$))")  # VQGAN-CLIP's `moss:3 | rust:1`
_NEXT_TEXT = re.compile(rf"(::{_NUMBER})(?:\s|[,;](?!\d))[\s,;]*")

GeneratorName = Annotated[
    str | None, Option("--generator", help="A lightweight GAN's hub name or file, or 'builtin'.")
]
PipelineName = Annotated[
    str | None, Option(help="A diffusion model's hub name, folder or file, or 'builtin'.")
]
CriticName = Annotated[str | None, Option(help="A CLIP or SigLIP hub name or folder.")]
Force = Annotated[bool, Option("--force", help="Allow a fine-tune of the bend's model.")]
Factory = Annotated[
    str | None, Option(help="FILE.py:FUNCTION, which returns your own bentwood.Generator.")
]


class Subject(NamedTuple):
    """What to bend. Its fields are the options that name it."""

    generator: GeneratorName = None
    factory: Factory = None
    model: PipelineName = None
    device: Device = None


def number_pair(text: str, example: str) -> tuple[float, float]:
    try:
        first, last = map(float, text.split(":"))
    except ValueError as error:
        raise InputError(f"{text!r} is not a range; write {example}.") from error
    return first, last


def weighted(text: str, usual: float) -> tuple[str, float]:
    """`TEXT` or `TEXT::WEIGHT`."""
    if "::" not in text:
        return text, usual
    words, _, weight = text.rpartition("::")
    try:
        return words, float(weight)
    except ValueError as error:
        raise InputError(f"{weight!r} is not a weight; write 'moss::0.5'.") from error


def weighted_texts(arguments: Iterable[str], usual: float) -> list[tuple[str, float]]:
    """An argument with a weight may hold several: `moss::3 | rust::1`, or `moss::3 rust::1`."""
    parts: list[str] = []
    for text in arguments:
        if "|" in text:
            text = _ONE_COLON.sub("::", text)
        several = _NEXT_TEXT.sub(r"\1|", text).split("|")
        parts += filter(str.strip, several) if "::" in text else [text]
    pairs = [weighted(part, usual) for part in parts]
    return [(text.strip(), weight) for text, weight in pairs]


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
