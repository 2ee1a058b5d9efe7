"""A bend's texts and their weights, as people type them: `moss::3 | rust::1`."""

import re
from collections.abc import Iterable

from bentwood.core.errors import InputError

_NUMBER = r"\s*[-+]?\d*\.?\d+"
_ONE_COLON = re.compile(rf"(?<![:\d]):(?={_NUMBER}\s*(?:\||$))")  # VQGAN-CLIP's `moss:3 | rust:1`
_NEXT_TEXT = re.compile(rf"(::{_NUMBER})(?:\s|[,;](?!\d))[\s,;]*")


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
