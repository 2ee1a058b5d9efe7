"""From character ranges to positions in the sequence that the denoiser's attention sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from bentwood.prompts.objects import Span


class Token(NamedTuple):
    id: int
    span: Span | None = None  # in the prompt; None for a start, end or pad token
    weight: float = 1.0


@dataclass(frozen=True)
class Layout:
    """How one prompt fills a segment."""

    tokens: Sequence[Token] = ()  # by position; none if they are the stock pipeline's
    applied: bool = False  # whether its weights were read as weights
    notes: Sequence[str] = ()

    def positions(self, spans: Sequence[Span]) -> list[int]:
        return [
            position
            for position, (_, span, _) in enumerate(self.tokens)
            if span and any(span[0] < last and first < span[1] for first, last in spans)
        ]


@dataclass(frozen=True)
class Segment:
    """The part of that sequence that one tokenizer fills."""

    tokenizer: Any
    length: int
    start: int = 0
    dropped: int = 0  # how many of the text's first tokens are left out
    windows: bool = False  # a longer text may come in windows, each with a start and an end token
    rewrite: Callable[[str], str] = str  # what is done to the text first, such as a chat template
    templated: bool = False  # the rewritten text has its own start and end tokens
    padded_left: bool = False
    encoder: Any = None  # the text encoder, if it needs nothing but the token ids
    channel: int = 0  # the first of the embeddings' channels that it fills
    layouts: Mapping[str, Layout] = field(default_factory=dict)  # of prompts encoded elsewhere

    @property
    def window(self) -> int:
        """How many tokens the encoder takes at once."""
        return self.tokenizer.model_max_length if self.windows else self.length

    def layout(self, prompt: str) -> Layout:
        return self.layouts.get(prompt, Layout())


def chat_segment(tokenizer: Any, length: int, **options: Any) -> Segment:
    """The prompt as the user's turn in the tokenizer's chat template, which takes `options`."""

    def rewrite(text: str) -> str:
        messages = [{"role": "user", "content": text}]
        return str(
            tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **options
            )
        )

    return Segment(tokenizer, length, rewrite=rewrite)


def rewritten_offsets(segment: Segment, text: str) -> Callable[[int], int]:
    """From an offset in the text to that in the rewritten text."""
    rewrite = segment.rewrite
    endings = zip(rewrite("a")[::-1], rewrite("b")[::-1], strict=False)
    suffix = next((i for i, (a, b) in enumerate(endings) if a != b), 0)  # a template's own ending
    return cache(lambda offset: len(rewrite(text[:offset])) - suffix)


def token_positions(
    segment: Segment, prompt: str, groups: Sequence[Sequence[Span]]
) -> list[list[int]]:
    """For each group of ranges, the positions of its tokens; cut ones are left out."""
    if (layout := segment.layout(prompt)).tokens:
        return [[segment.start + p for p in layout.positions(spans)] for spans in groups]
    tokenizer, rewrite = segment.tokenizer, segment.rewrite
    rewritten = rewritten_offsets(segment, prompt)
    offsets = tokenizer(
        rewrite(prompt), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )["offset_mapping"][segment.dropped :]
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    before, after = special[0], special[-1]  # CLIP has both, T5 an end token, Gemma a start token
    if segment.templated:
        before = after = 0
    if segment.padded_left:
        before = max(before, segment.length - after - len(offsets))
    seen = list(zip(range(before, segment.length - after), offsets, strict=False))
    # A range begins where its first letter lands, since a rewriting may trim what comes before.
    return [
        [
            segment.start + position
            for position, (start, end) in seen
            if any(start < rewritten(last) and rewritten(first + 1) <= end for first, last in spans)
        ]
        for spans in groups
    ]
