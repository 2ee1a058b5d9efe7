"""A prompt as words and marks, each with its place in the text. Weights and tags are left out."""

import re
from typing import NamedTuple

from bentwood.prompts import markup

_TOKEN = re.compile(
    r"""<[^<>\s]+>                               # a textual inversion's placeholder
      | (?<=\w)'s\b
      | \bf/?\d+(?:\.\d+)?\b | \d+[.:]\d+\w*     # f/1.8, 16:9
      | (?<![^\W_])\d+(?=\+?(?:girl|boy|other|m[ae]n|wom[ae]n)s?(?![^\W_]))  # 1girl
      | [^\W_]+(?:(?:-|'(?!s\b))[^\W_]+)*
      | \\[()] | [,|:/.;!?&\n"()\[\]{}—–] | (?<=\s)[-+](?=\s)""",  # noqa: RUF001
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN = str.maketrans("’“”，", '\'"",')  # noqa: RUF001
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()


class Word(NamedTuple):
    text: str  # lower case
    start: int
    end: int

    @property
    def is_mark(self) -> bool:
        return not (self.text[0].isalnum() or self.text[0] == "<")

    @property
    def is_latin(self) -> bool:
        return not self.is_mark and max(self.text) < "\u0250"

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.end


def words_of(prompt: str) -> list[Word]:
    text = prompt.translate(_PLAIN)
    for pattern in (markup.NETWORK_TAG, markup.WEIGHT):
        text = pattern.sub(lambda match: " " * len(match[0]), text)
    return [Word(match[0].lower(), *match.span()) for match in _TOKEN.finditer(text)]


def count_before(words: list[Word], first: int, noun: int, plural: bool) -> int | None:
    """The number at the start of a noun's phrase; None for a plural that has none."""
    lead = [word.text for word in words[max(first - 2, 0) : first]]
    if lead[-1:] and lead[-1] in _NUMBERS:
        return _NUMBERS.index(lead[-1]) + 1
    if not (plural or re.search(r"[^isu]s$", words[noun].text)):
        return 1
    if lead in (["pair", "of"], ["couple", "of"]):
        return 2
    return int(lead[-1]) if lead and re.fullmatch("[1-9][0-9]?", lead[-1]) else None
