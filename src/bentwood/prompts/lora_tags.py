"""`<lora:name:0.8>` tags: which LoRAs a prompt asks for, and which character each is for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bentwood.core.errors import InputError
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.structure import outline_of

_TAG = re.compile(r"[ \t]*<(?:lora|lyco):([^<>]*)>", re.IGNORECASE)
_INSIDE = re.compile(r"\s*([^:]*[^:\s])\s*(?::\s*(-?(?:\d+\.?\d*|\.\d+))\s*)?")


class Tag(NamedTuple):
    name: str
    weight: float
    place: int  # in the prompt without its tags


def take_tags(prompt: str) -> tuple[str, list[Tag]]:
    """The prompt without its tags, and the tags."""
    tags, removed = [], 0
    for match in _TAG.finditer(prompt):
        if not (inside := _INSIDE.fullmatch(match[1])):
            raise InputError(f"Cannot read {match[0].strip()[:80]!r}; write <lora:name:0.8>.")
        tags.append(Tag(inside[1], float(inside[2] or 1), match.start() - removed))
        removed += len(match[0])
    return _TAG.sub("", prompt), tags


def owner_of(prompt: str, place: int, objects: Sequence[PromptObject]) -> PromptObject | None:
    """The one of several objects in whose part of the prompt a place lies.

    That is its section, if it is alone there. Else it is a place beside or among its words.
    """
    if len(objects) < 2:
        return None
    outline = outline_of(prompt)

    def section(offset: int) -> int:
        return max(
            (s for w, s in zip(outline.words, outline.sections, strict=True) if w.start < offset),
            default=0,
        )

    near = [obj for obj in objects if section(obj.noun_span[1]) == section(place)]
    if len(near) == 1:
        return near[0]
    for obj in near:
        gaps = (
            prompt[end:place] if end <= place else prompt[place:start] for start, end in obj.spans
        )
        if any(not gap.strip() for gap in gaps):
            return obj
    around = [obj for obj in near if obj.spans[0][0] <= place <= obj.spans[-1][1]]
    return around[0] if len(around) == 1 else None
