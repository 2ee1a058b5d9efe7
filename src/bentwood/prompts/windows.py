"""Lay a prompt's tokens out in the text encoder's windows, each with a start and an end token."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Literal

from bentwood.prompts.tokens import Segment, Token, rewritten_offsets
from bentwood.prompts.weights import Chunks, Fragment

# Where a window that overflows ends: when it is full, or after its last sentence, phrase or word.
# With "never", only the whole sequence has a start and an end token.
Split = Literal["full", "sentence", "phrase", "word", "never"]
_ENDINGS = {"sentence": {".</w>"}, "phrase": {".</w>", ",</w>", ";</w>", ":</w>"}, "word": None}


def _tokens(segment: Segment, fragment: Fragment) -> Iterator[Token]:
    text, places = segment.rewrite(fragment.text), fragment.places
    encoded = segment.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    rewritten, offsets = rewritten_offsets(segment, fragment.text), range(len(places) + 1)
    for token, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        if text != fragment.text:
            start, end = (bisect_right(offsets, edge, key=rewritten) - 1 for edge in (start, end))
        span = places[min(start, len(places) - 1)], places[max(end - 1, 0)] + 1
        yield Token(token, span, fragment.weight)


def _cut(names: Sequence[str], split: Split) -> int:
    """How many of a full window's tokens stay in it. A split that fails tries the next finer."""
    kinds = list(_ENDINGS)
    for kind in kinds[kinds.index(split) :] if split in kinds else ():
        endings = _ENDINGS[kind]
        for count in range(len(names), 0, -1):
            if names[count - 1] in endings if endings else names[count - 1].endswith("</w>"):
                return count
    return len(names)


def lay_out(
    segment: Segment, chunks: Chunks, split: Split = "sentence", ended: bool = False
) -> list[Token]:
    """Whole windows, however many. With `ended`, an end token follows every fragment."""
    tokenizer, size = segment.tokenizer, segment.window
    start = [] if tokenizer.bos_token_id is None else [Token(tokenizer.bos_token_id)]
    end, pad = Token(tokenizer.eos_token_id), Token(tokenizer.pad_token_id)
    room, windows = size - len(start) - 1, []
    for chunk in chunks:
        tokens = [t for fragment in chunk for t in [*_tokens(segment, fragment), *[end] * ended]]
        tokens = tokens[: len(tokens) - ended]
        while tokens:
            count = len(tokens)
            if count > room and split != "never":
                count = _cut(tokenizer.convert_ids_to_tokens([t.id for t in tokens[:room]]), split)
            windows.append([*start, *tokens[:count], end])
            tokens = tokens[count:]
    windows = windows or [[*start, end]]
    return [token for window in windows for token in window + [pad] * (-len(window) % size)]


def fitted(segment: Segment, tokens: Sequence[Token], length: int) -> list[Token]:
    """Cut to `length`, or filled up with empty windows."""
    empty = lay_out(segment, [])
    return [*tokens, *empty * -(-length // len(empty))][:length]
