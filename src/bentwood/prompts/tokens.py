"""From character ranges to positions in the sequence that cross-attention sees."""

from collections.abc import Callable, Sequence
from functools import cache

from transformers import PreTrainedTokenizerBase

from bentwood.prompts.objects import Span


def token_positions(
    tokenizer: PreTrainedTokenizerBase,
    prompt: str,
    groups: Sequence[Sequence[Span]],
    *,
    length: int,
    windowed: bool = False,
    convert: Callable[[str], str] = str,
) -> list[list[int]]:
    """For each group of ranges, the positions of its tokens among `length`; cut ones are left out.

    `convert` is the pipeline's rewriting of the prompt, which expands textual inversions.
    `windowed` says that each of the tokenizer's windows has its own start and end token.
    """

    @cache
    def converted(offset: int) -> int:
        return len(convert(prompt[:offset]))

    offsets = tokenizer(
        convert(prompt), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )["offset_mapping"]
    room = (tokenizer.model_max_length if windowed else length) - 2
    positions = [index + 1 + 2 * (index // room) for index in range(len(offsets))]
    kept = [(p, span) for p, span in zip(positions, offsets, strict=True) if p < length - 1]
    return [
        [
            position
            for position, (start, end) in kept
            if any(start < converted(last) and converted(first) < end for first, last in spans)
        ]
        for spans in groups
    ]
