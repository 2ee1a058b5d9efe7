"""An image's labels, written out as prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bentwood.core.errors import InputError
from bentwood.prompts.listing import listing
from bentwood.prompts.tokens import Segment, token_positions

MOST_TOKENS = 77  # every family sees this many, whatever its tokenizer allows


@dataclass(frozen=True)
class Caption:
    text: str
    labels: Sequence[str]

    def positions(self, segments: Sequence[Segment], nouns: bool = False) -> list[list[int]]:
        """Each label's token positions; with `nouns`, those of its last word."""
        parts = (label.split()[-1] if nouns else label for label in self.labels)
        ranges = listing(self.labels)[1]
        spans = [[(end - len(part), end)] for part, (_, end) in zip(parts, ranges, strict=True)]
        found = [token_positions(segment, self.text, spans) for segment in segments]
        return [sorted(set().union(*label)) for label in zip(*found, strict=True)]


def captions(tokenizer: Any, labels: Sequence[str]) -> list[Caption]:
    """One prompt, or several if the labels do not fit in the model's tokens."""
    text, length = listing(labels)[0], min(tokenizer.model_max_length, MOST_TOKENS)
    if len(tokenizer(text, verbose=False).input_ids) <= length:
        return [Caption(text, labels)]
    if len(labels) == 1:
        raise InputError(
            f"The label {labels[0][:60]!r} is longer than the model's {length} tokens; shorten it."
        )
    half = len(labels) // 2
    return captions(tokenizer, labels[:half]) + captions(tokenizer, labels[half:])
