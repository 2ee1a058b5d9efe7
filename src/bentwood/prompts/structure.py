"""The structure that users type into a prompt. It is read exactly; the tagger sees what is left."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from bentwood.prompts import markup
from bentwood.prompts.words import Word, words_of

_COMMON = {"ADDBASE", "ADDCOMM"}
_BREAKS = {"BREAK", "AND", "ADDCOL", "ADDROW", "|", *_COMMON}
_QUALIFIER = re.compile(r"\\\([^()]*\\\)")  # "saber \(fate\)"
_CONJOINED = re.compile(r'"\s*\)\.(?:and|add)\(')  # compel's ("a cat", "a dog").and()
BREAK = "|"


@dataclass
class Outline:
    words: list[Word] = field(default_factory=list)  # for the tagger; every break reads as `BREAK`
    sections: list[int] = field(default_factory=list)  # of each word
    common: int = 0  # how many of the first words all regions share
    # Words that go wherever an earlier one goes, with its index: alternatives and qualifiers.
    followers: dict[Word, int] = field(default_factory=dict)

    def solo_sections(self) -> set[int]:
        marks = [True, *(word.is_mark for word in self.words), True]
        solos = [i for i, word in enumerate(self.words) if word.text == "solo"]
        return {self.sections[i] for i in solos if marks[i] and marks[i + 2]}

    def counted(self) -> list[int]:
        """The places of the nouns of tags such as `2girls`."""
        pairs = enumerate(pairwise(self.words), 1)
        return [i for i, (a, b) in pairs if a.text.isdigit() and a.end == b.start and b.is_latin]


def _groups(words: list[Word]) -> Iterator[tuple[int, int]]:
    """The places of each pair of brackets that holds a list, and not only an emphasis."""
    opened: list[tuple[int, bool]] = []
    for index, word in enumerate(words):
        if word.text in "([{":
            opened.append((index, False))
        elif word.text == "," and opened:
            opened[-1] = (opened[-1][0], True)
        elif word.text in ")]}" and opened:
            start, listed = opened.pop()
            if listed:
                yield start, index


def outline_of(prompt: str) -> Outline:
    following = {i for match in _QUALIFIER.finditer(prompt) for i in range(*match.span())}
    for match in markup.ALTERNATIVES.finditer(prompt):
        following.update(range(*match.span("others")))
    words = words_of(prompt)
    if operator := _CONJOINED.search(prompt):
        parts = [word for word in words if word.start < operator.start()]
        words = [word._replace(text=BREAK) if word.text == '"' else word for word in parts]
    edges = {index for group in _groups(words) for index in group}
    outline, section = Outline(), 0
    for index, word in enumerate(words):
        last = outline.words[-1].text if outline.words else BREAK
        if word.start in following:
            if outline.words and not word.is_mark and not word.text.isdigit():
                outline.followers[word] = len(outline.words) - 1
            continue
        if (typed := prompt[word.start : word.end]) in _BREAKS:
            word = word._replace(text=BREAK)
            outline.common = len(outline.words) if typed in _COMMON else outline.common
        emphasis = word.text in "([{}])" and index not in edges
        if emphasis or (word.is_mark and last in (word.text, BREAK)):
            continue
        # After a full stop, a new line is a paragraph of prose.
        section += word.text == BREAK or index in edges or (word.text == "\n" and last != ".")
        outline.words.append(word)
        outline.sections.append(section)
    return outline
