"""Read AUTOMATIC1111's markup: `(word:1.3)`, `((word))`, `[word]`, `\\(` and `BREAK`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bentwood.core.errors import InputError

EMPHASIS, MOST_WEIGHT = 1.1, 100
BREAK = re.compile(r"\bBREAK\b")

# "(16:9)" and "(chapter: 12)" are prose. `(word)1.3` is compel's spelling.
_CLOSE = r":\s*[+-]?\d*\.\d+\s*\)|(?<!\d):\s*[+-]?\d\s*\)|\)\d*\.\d+"
_MARKUP = re.compile(rf"(?P<close>{_CLOSE})|\\[][()\\]|\bBREAK\b|.", re.DOTALL)
_SD_EMBED = re.compile(r"(?P<close>:[+-]?(?:\d*\.\d+|\d+\.?)\))|\\[][()\\]?|\bBREAK\b|.", re.DOTALL)
_WEIGHTED = re.compile(rf"{_CLOSE}|\(\([^()]+\)\)")


@dataclass(frozen=True)
class Fragment:
    """Text of one weight, which is tokenized by itself."""

    text: str
    places: Sequence[int]  # where each of its characters stands in the prompt
    weight: float = 1.0


Chunks = list[list[Fragment]]  # each chunk begins a new window of the text encoder


def is_marked(prompt: str) -> bool:
    """Whether it has a weight or a BREAK. If not, its brackets are prose."""
    opening = re.search(r"(?<!\\)\(", prompt)
    return bool(BREAK.search(prompt) or (opening and _WEIGHTED.search(prompt, opening.start())))


def _weights(prompt: str, markup: re.Pattern[str]) -> dict[int, float]:
    """The weight of each character that is not markup, by its place."""
    places: list[int] = []
    weights: list[float] = []
    opened: dict[str, list[int]] = {"(": [], "[": []}
    usual = {"(": EMPHASIS, "[": 1 / EMPHASIS}

    def close(bracket: str, factor: float) -> None:
        first = opened[bracket].pop()
        weights[first:] = [weight * factor for weight in weights[first:]]

    for match in markup.finditer(prompt):
        text, bracket = match[0], {")": "(", "]": "["}.get(match[0])
        if text in opened:
            opened[text].append(len(places))
        elif match["close"] and opened["("]:
            close("(", float(text.strip(":)")))
        elif bracket and opened[bracket]:
            close(bracket, usual[bracket])
        else:
            places += range(match.start() + text.startswith("\\"), match.end())
            weights += [1.0] * (len(places) - len(weights))
    for bracket, unclosed in opened.items():
        while unclosed:
            close(bracket, usual[bracket])
    return dict(zip(places, weights, strict=True))


def _fragments(prompt: str, weights: dict[int, float]) -> list[Fragment]:
    runs = ((weight, list(run)) for weight, run in groupby(weights, weights.__getitem__))
    return [Fragment("".join(prompt[i] for i in run), run, weight) for weight, run in runs]


def as_text(prompt: str) -> Chunks:
    """The prompt as a stock pipeline reads it."""
    return [[Fragment(prompt, range(len(prompt)))]]


def as_marked(prompt: str) -> Chunks:
    """The prompt as bentwood's commands read it."""
    if not is_marked(prompt):
        return as_text(prompt)
    weights = _weights(prompt, _MARKUP)
    if any(abs(weight) > MOST_WEIGHT for weight in weights.values()):
        raise InputError(f"{prompt[:60]!r} has a weight over {MOST_WEIGHT}; use one such as 1.3.")
    edges = [0, *(edge for match in BREAK.finditer(prompt) for edge in match.span()), len(prompt)]
    return [
        _fragments(prompt, {i: weights[i] for i in range(start, end) if i in weights})
        for start, end in zip(edges[::2], edges[1::2], strict=True)
    ]


def as_sd_embed(prompt: str) -> Chunks:
    """sd_embed takes every bracket as a weight, and BREAK as a word of weight -1."""
    weights = _weights(prompt, _SD_EMBED)
    for match in re.finditer(r"\s*\b(BREAK)\b\s*", prompt):
        for i in range(*match.span()):
            if prompt[i].isspace():
                del weights[i]
            else:
                weights[i] *= -1
    return [_fragments(prompt, weights)]


def without_markup(prompt: str) -> str:
    if not is_marked(prompt):
        return prompt
    chunks = ("".join(fragment.text for fragment in chunk) for chunk in as_marked(prompt))
    return " ".join(" ".join(chunks).split())
