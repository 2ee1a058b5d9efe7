"""Whether each of a prompt's objects is in the image, with its own attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from PIL import Image
from torch import Tensor

from bentwood.evaluation.metrics.judge import Judge
from bentwood.media.images import read_image, resized
from bentwood.models.critics import Critic
from bentwood.prompts.files import Wanted

NOTHING = ("an empty background", "a blurry texture")


@dataclass(frozen=True)
class Verdict:
    present: list[bool]  # for each object
    right: bool | None  # None if the check cannot tell
    seen: str = ""


UNKNOWN = Verdict([], None)


class JudgeCheck:
    """Right is exactly the prompt's things: none missing, doubled, deformed or added."""

    def __init__(self, judge: Judge | None = None) -> None:
        self._judge = judge or Judge()

    def __call__(self, image: Image.Image, wanted: Sequence[Wanted]) -> Verdict:
        judge = self._judge
        nouns = (obj.noun.lower() for obj in wanted)
        things = [noun if noun in judge.things else noun.removesuffix("s") for noun in nouns]
        colours = [{*obj.text.lower().split()} - {obj.noun.lower()} for obj in wanted]
        readable = all(len(words) < 2 and words <= {*judge.colours} for words in colours)
        if not (things and {*things} <= {*judge.things} and readable):
            return UNKNOWN
        (reading,) = judge.read([image])
        left, present = list(reading), [False] * len(wanted)
        for index in sorted(range(len(wanted)), key=lambda i: not colours[i]):
            allowed = colours[index] or judge.colours
            found = [seen for seen in left if seen[1] == things[index] and seen[0] in allowed]
            present[index] = len(found) >= (wanted[index].count or 2)
            for seen in found[: wanted[index].count]:
                left.remove(seen)
        return Verdict(present, all(present) and not left, ", ".join(map(" ".join, reading)))


def windows(image: Tensor, size: int) -> Tensor:
    """The whole image, and nine overlapping windows of half its sides."""
    height, width = image.shape[1] // 2, image.shape[2] // 2
    corners = product((0, height // 2, height), (0, width // 2, width))
    crops = [image, *(image[:, y : y + height, x : x + width] for y, x in corners)]
    return torch.cat([resized(crop[None], size) for crop in crops])


def rival_texts(wanted: Sequence[Wanted]) -> list[str]:
    """The objects' own phrases first; then each noun with another's attributes, and nothing."""
    swapped = (b.text.replace(b.noun, a.noun) for a, b in product(wanted, wanted))
    return list(dict.fromkeys([*(obj.text for obj in wanted), *swapped, *NOTHING]))


class CriticCheck:
    """An object is there if its own phrase fits some window best. It cannot count."""

    def __init__(self, critic: Critic) -> None:
        self._critic = critic

    @torch.no_grad()
    def __call__(self, image: Image.Image, wanted: Sequence[Wanted]) -> Verdict:
        texts = [obj.text for obj in wanted]
        if not wanted or any(obj.count != 1 for obj in wanted) or len({*texts}) < len(texts):
            return UNKNOWN
        texts = rival_texts(wanted)
        views = self._critic.pictures(windows(read_image(image, "white"), self._critic.size))
        best = (views @ torch.stack(list(map(self._critic.text, texts))).T).argmax(1).tolist()
        seen = dict.fromkeys(texts[index] for index in best if texts[index] not in NOTHING)
        present = [obj.text in seen for obj in wanted]
        return Verdict(present, all(present), ", ".join(seen))
