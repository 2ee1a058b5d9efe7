"""What the user asked of `guide`, checked, and applied to one prompt."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from bentwood.core.errors import InputError
from bentwood.detection import Box
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse
from bentwood.prompts.selection import find_object, named_objects, with_triggers

if TYPE_CHECKING:  # the commands check a request before they import torch
    from bentwood.detection.regions import Place
    from bentwood.guidance.report import Report
    from bentwood.media.masks import Mask

MAX_OBJECTS = 16


def _is_texts(value: object) -> bool:
    if isinstance(value, str) or not isinstance(value, Sequence):
        return False
    return all(isinstance(item, str) and item.strip() for item in value)


def _checked_place(key: str, box: Any) -> Place:
    if isinstance(box, Path | Image) or getattr(box, "ndim", 1) > 1:
        from bentwood.media.masks import read_mask

        return read_mask(box).numpy()
    try:
        x0, y0, x1, y1 = map(float, box)
        if 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1:
            return x0, y0, x1, y1
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"The box {box!r} for {key!r} is not valid; give (x0, y0, x1, y1) as fractions "
        "of the image, with 0 <= x0 < x1 <= 1 and 0 <= y0 < y1 <= 1."
    )


def _named(objects: Sequence[PromptObject], keys: Collection[str], what: str) -> dict[str, int]:
    """The object of each key that names one."""
    found: dict[str, int] = {}
    for key in keys:
        if (index := find_object(objects, key)) is not None:
            if index in found.values():
                raise InputError(f"{objects[index].text!r} has two {what}; give it one.")
            found[key] = index
    return found


@dataclass
class Request:
    objects: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    boxes: Mapping[str, Box | Mask] = field(default_factory=dict)
    conflicts: Sequence[Sequence[str]] | None = None
    strength: float = 1.0
    prompt: str | Sequence[str] | None = None
    bends: Collection[str] = ()  # the keys of the objects to bend
    regions: Sequence[Report] | None = None  # an earlier call's, to keep
    loras: Collection[str] = ()  # and those of the objects with a LoRA
    references: Collection[str] = ()
    watch: bool = False  # find the objects even if there is nothing to correct

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, Real) and 0 <= self.strength <= 1):
            raise InputError(f"strength={self.strength!r} is out of range; give 0 to 1.")
        lists = self.objects.values() if isinstance(self.objects, Mapping) else [self.objects]
        if self.objects is not None and not all(map(_is_texts, lists)):
            raise InputError('objects must list phrases; write objects=["red cat", "blue dog"].')
        if not (isinstance(self.boxes, Mapping) and _is_texts(list(self.boxes))):
            raise InputError('boxes must name objects; write boxes={"cat": (0, 0, 0.5, 1)}.')
        if not all(_is_texts(group) and len(group) > 1 for group in self.conflicts or ()):
            raise InputError('conflicts must list pairs; write conflicts=[("cat", "dog")].')
        if not (self.prompt is None or isinstance(self.prompt, str) or _is_texts(self.prompt)):
            raise InputError("prompt must be the text behind prompt_embeds; give a string or list.")
        if not all(hasattr(report, "history") for report in self.regions or ()):
            raise InputError("regions must be an earlier call's; write regions=guidance.reports.")
        if self.regions is not None and self.boxes:
            raise InputError("regions already place every object; leave boxes out.")
        self._places: dict[str, Place] = {
            key: _checked_place(key, box) for key, box in self.boxes.items()
        }

    def names_of(self, prompt: str) -> Sequence[str] | None:
        return self.objects.get(prompt) if isinstance(self.objects, Mapping) else self.objects

    def objects_of(self, prompt: str, without: Collection[str] = ()) -> list[PromptObject]:
        if names := self.names_of(prompt):
            names = [name for name in names if name not in without]
        objects = parse(prompt) if names is None else named_objects(prompt, names)
        objects = with_triggers(prompt, objects, self.loras)
        if len(objects) > MAX_OBJECTS:
            raise InputError(
                f"The prompt has {len(objects)} objects; name at most {MAX_OBJECTS} with objects=."
            )
        return objects

    def boxes_of(self, objects: Sequence[PromptObject]) -> dict[int, Place]:
        return {i: self._places[key] for key, i in _named(objects, self.boxes, "boxes").items()}

    def bent_of(self, objects: Sequence[PromptObject]) -> dict[str, int]:
        return _named(objects, self.bends, "bends")

    def adapted_of(self, objects: Sequence[PromptObject]) -> dict[str, int]:
        return _named(objects, self.loras, "LoRAs") | _named(objects, self.references, "references")

    def conflicts_of(self, objects: Sequence[PromptObject]) -> list[list[bool]]:
        """Whether each object conflicts with each other. By default, all that differ do."""
        if self.conflicts is None:
            return [[a.text.lower() != b.text.lower() for b in objects] for a in objects]
        groups = [{find_object(objects, key) for key in group} for group in self.conflicts]
        indices = range(len(objects))
        return [[i != j and any({i, j} <= g for g in groups) for j in indices] for i in indices]

    def check_keys(self, scenes: Mapping[str, Sequence[PromptObject]]) -> None:
        """Every key must name something in at least one of a call's prompts."""
        named = list(self.objects) if isinstance(self.objects, Mapping) else []
        if named and not scenes.keys() & named:
            raise InputError(
                f"objects names {named[0]!r}, which is not this call's prompt; copy it exactly."
            )
        for key in [
            *self.boxes,
            *self.bends,
            *self.loras,
            *self.references,
            *(key for group in self.conflicts or () for key in group),
        ]:
            if all(find_object(objects, key) is None for objects in scenes.values()):
                texts = dict.fromkeys(obj.text for objects in scenes.values() for obj in objects)
                raise InputError(
                    f"{key!r} is not among the objects {list(texts)}; "
                    "use one of them, or name your own with objects=."
                )
