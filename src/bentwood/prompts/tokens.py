"""From character ranges to positions in the sequence that the denoiser's attention sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from bentwood.prompts.objects import Span


@dataclass(frozen=True)
class Stretch:
    """The part of that sequence that one tokenizer fills."""

    tokenizer: Any
    argument: str  # the pipeline's name for its text
    length: int
    start: int = 0
    dropped: int = 0  # how many of the text's first tokens are left out
    windows: bool = False  # a longer text may come in windows, each with a start and an end token
    rewrite: Callable[[str], str] = str  # what the pipeline does to the text first


def token_positions(
    stretch: Stretch, prompt: str, groups: Sequence[Sequence[Span]]
) -> list[list[int]]:
    """For each group of ranges, the positions of its tokens; cut ones are left out."""
    tokenizer, rewrite = stretch.tokenizer, stretch.rewrite

    @cache
    def rewritten(offset: int) -> int:
        return len(rewrite(prompt[:offset]))

    offsets = tokenizer(
        rewrite(prompt), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )["offset_mapping"][stretch.dropped :]
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    before, after = special[0], special[-1]  # CLIP has both, T5 an end token, Gemma a start token
    room = (tokenizer.model_max_length if stretch.windows else stretch.length) - before - after
    positions = [i + before + (before + after) * (i // room) for i in range(len(offsets))]
    kept = [
        (p, span) for p, span in zip(positions, offsets, strict=True) if p < stretch.length - after
    ]
    # A range begins where its first letter lands, since a rewriting may trim what comes before.
    return [
        [
            stretch.start + position
            for position, (start, end) in kept
            if any(start < rewritten(last) and rewritten(first + 1) <= end for first, last in spans)
        ]
        for spans in groups
    ]
