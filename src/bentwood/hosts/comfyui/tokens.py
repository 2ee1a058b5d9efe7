"""Find a prompt's words among the tokens that ComfyUI has made of it.

ComfyUI applies weights, embeddings, templates and windows itself, and its tokenizers may give no
offsets. So the tokens are spelled out again, and their characters are aligned with the prompt's.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from numbers import Integral
from typing import Any

from bentwood.core.errors import InputError
from bentwood.prompts import markup
from bentwood.prompts.objects import Span
from bentwood.prompts.tokens import Layout, Segment, Token
from bentwood.prompts.weights import BREAK

CLIPS = ("l", "g", "h")  # ComfyUI's names for their tokens
BREAK_IS_TEXT = "ComfyUI reads BREAK as a word; to start a new window, use Conditioning (Concat)."

_EMBEDDING = re.compile(r"(?<![^\s()])embedding:([^\s(),:<>]+)")
_VECTORS = "\ufffc"  # how an embedding is spelled
_UNFINISHED = "\ufffd"  # what the first bytes of a character decode to

Letters = list[tuple[str, Span]]  # each with its characters in the prompt, or its tokens


def readable(prompt: str) -> str:
    """The prompt with each `embedding:name` as `<name>`, which the parser takes as one word."""
    return _EMBEDDING.sub(r"<\1>", prompt)


def _spelled(text: str, span: Span) -> Letters:
    plain = unicodedata.normalize("NFKD", text).casefold()
    return [(letter, span) for letter in plain if not (letter.isspace() or letter in "()\\")]


def _prompt_letters(prompt: str) -> Letters:
    """Their spans are in the readable prompt."""
    text, names = readable(prompt), {f"<{name}>" for name in _EMBEDDING.findall(prompt)}
    units = re.compile(
        "|".join([*map(re.escape, names), f"(?P<weight>{markup.WEIGHT.pattern})", "."])
    )
    return [
        letter
        for unit in units.finditer(text)
        if not unit["weight"]
        for letter in _spelled(_VECTORS if unit[0] in names else unit[0], unit.span())
    ]


def _as_encoded(window: Sequence[Any], width: int) -> list[Any]:
    """The encoder leaves out an embedding of another width, and pads the window for it."""
    kept = [e for e in window if isinstance(e[0], Integral) or e[0].shape[-1] == width]
    return kept + [(0, 1.0, 0)] * (len(window) - len(kept))


def _token_letters(tokenizer: Any, entries: Sequence[Any]) -> Iterator[tuple[str, Span]]:
    """Each entry is a token or a vector, its weight, and the number of its piece of the prompt."""
    start, special = 0, set(tokenizer.all_special_ids)
    for end, (token, _, piece) in enumerate(entries, 1):
        text = ""
        if not isinstance(token, Integral):
            if end < len(entries) and entries[end][2] == piece:
                continue
            text = _VECTORS
        elif piece and token not in special:
            ids = [entry[0] for entry in entries[start:end] if isinstance(entry[0], Integral)]
            text = tokenizer.decode(ids).replace("</w>", "")
            if text.endswith(_UNFINISHED) and end - start < 8:
                continue
        yield from _spelled(text, (start, end))
        start = end


def _aligned(prompt: Letters, tokens: Letters, count: int) -> list[Span | None]:
    """Each token's characters in the prompt."""
    spans: list[Span | None] = [None] * count
    ours, theirs = ("".join(letter for letter, _ in letters) for letters in (prompt, tokens))
    for i, j, size in SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks():
        for (_, span), (_, own) in zip(prompt[i : i + size], tokens[j : j + size], strict=True):
            for position in range(*own):
                spans[position] = (spans[position] or span)[0], span[1]
    return spans


def _part(owner: Any, name: str) -> Any:
    return getattr(owner, f"clip_{name}", None) or getattr(owner, name, None)


def segments_of(clip: Any, prompt: str, length: int, reads_clip: bool) -> list[Segment]:
    """In embeddings of `length` tokens, CLIP's come first, and another encoder's end them."""
    segments, letters = [], _prompt_letters(prompt)
    for name, windows in clip.tokenize(prompt, return_word_ids=True).items():
        if _part(clip.cond_stage_model, name) is None or (name in CLIPS and not reads_clip):
            continue
        own = _part(clip.tokenizer, name)
        entries = [e for window in windows for e in _as_encoded(window, own.embedding_size)]
        entries = entries[:length] if name in CLIPS else entries[-length:]
        spans = _aligned(letters, list(_token_letters(own.tokenizer, entries)), len(entries))
        tokens = [Token(position, span) for position, span in enumerate(spans)]
        breaks = [match.span() for match in BREAK.finditer(readable(prompt))]
        notes = [BREAK_IS_TEXT] * bool(Layout(tokens).positions(breaks))
        layouts = {readable(prompt): Layout(tokens, True, notes)}
        start = 0 if name in CLIPS else length - len(tokens)
        segments.append(Segment(own.tokenizer, len(tokens), start, layouts=layouts))
    if not segments:
        raise InputError(
            "This CLIP has no encoder that the model attends to; load the model's own."
        )
    return segments
