"""From character ranges to positions in the sequence that the denoiser's attention sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from bentwood.prompts.objects import Span


@dataclass(frozen=True)
class Segment:
    """The part of that sequence that one tokenizer fills."""

    tokenizer: Any
    length: int
    start: int = 0
    dropped: int = 0  # how many of the text's first tokens are left out
    windows: bool = False  # a longer text may come in windows, each with a start and an end token
    rewrite: Callable[[str], str] = str  # what is done to the text first, such as a chat template


def token_positions(
    segment: Segment, prompt: str, groups: Sequence[Sequence[Span]]
) -> list[list[int]]:
    """For each group of ranges, the positions of its tokens; cut ones are left out."""
    tokenizer, rewrite = segment.tokenizer, segment.rewrite

    endings = zip(rewrite("a")[::-1], rewrite("b")[::-1], strict=False)
    suffix = next((i for i, (a, b) in enumerate(endings) if a != b), 0)  # a template's own ending

    @cache
    def rewritten(offset: int) -> int:
        return len(rewrite(prompt[:offset])) - suffix

    offsets = tokenizer(
        rewrite(prompt), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )["offset_mapping"][segment.dropped :]
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    before, after = special[0], special[-1]  # CLIP has both, T5 an end token, Gemma a start token
    room = (tokenizer.model_max_length if segment.windows else segment.length) - before - after
    positions = [i + before + (before + after) * (i // room) for i in range(len(offsets))]
    seen = [
        (p, span) for p, span in zip(positions, offsets, strict=True) if p < segment.length - after
    ]
    # A range begins where its first letter lands, since a rewriting may trim what comes before.
    return [
        [
            segment.start + position
            for position, (start, end) in seen
            if any(start < rewritten(last) and rewritten(first + 1) <= end for first, last in spans)
        ]
        for spans in groups
    ]
