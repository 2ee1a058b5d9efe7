"""Objects that the user names: `objects=[...]`, and the keys of `boxes=` and `conflicts=`."""

import re
from collections.abc import Sequence
from itertools import pairwise

from bentwood.core.errors import InputError
from bentwood.prompts.objects import PromptObject, Span
from bentwood.prompts.parser import check_length
from bentwood.prompts.phrases import Phrase, phrases_of
from bentwood.prompts.words import Word, words_of

_ARTICLES = ("a", "an", "the")


def _texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words if word.text not in _ARTICLES]


def _occurrences(prompt: str, name: str) -> list[Span]:
    """Where the name's words stand in the prompt, whatever their case, brackets and weights."""
    wanted = _texts(words_of(name))
    words = [word for word in words_of(prompt) if word.text not in _ARTICLES]
    spans = [
        (words[i].start, words[i + len(wanted) - 1].end)
        for i in range(len(words) - len(wanted) + 1)
        if wanted and _texts(words[i : i + len(wanted)]) == wanted
    ]
    # Scripts that are written without spaces have no words to match.
    unspaced = not name.isascii() and " " not in name
    return spans or [m.span() for m in re.finditer(re.escape(name), prompt) if unspaced]


def named_objects(prompt: str, names: Sequence[str]) -> list[PromptObject]:
    """The objects that `names` pick out, in prompt order. "cat + black" joins separate words."""
    check_length(prompt)
    phrases = [item for item in phrases_of(words_of(prompt)) if isinstance(item, Phrase)]
    objects = []
    for name in names:
        spans = []
        for part in name.split(" + "):
            found = _occurrences(prompt, part)
            if not found:
                raise InputError(f"{part!r} is not in {prompt!r}; use the prompt's own words.")
            if len(found) > 1:
                raise InputError(
                    f"{part!r} is in {prompt!r} {len(found)} times; add a word that tells which."
                )
            spans += found
        start, end = spans[0]
        inside = [p for p in phrases if start <= p.head.start and p.head.end <= end]
        if inside:
            noun, count = (inside[0].head.start, inside[0].head.end), inside[0].count
        else:
            noun, count = (start + words_of(prompt[start:end])[-1].start, end), 1
        objects.append(PromptObject.within(prompt, noun, spans, count))
    claimed = sorted(span for obj in objects for span in obj.spans)
    for (_, end), (start, later_end) in pairwise(claimed):
        if start < end:
            shared = prompt[start : min(end, later_end)]
            raise InputError(f"Two objects share {shared!r}; give each word to one object.")
    return sorted(objects, key=lambda obj: obj.noun_span)


def find_object(objects: Sequence[PromptObject], key: str) -> int | None:
    """The index of the one object that a noun or a phrase names."""
    wanted = set(_texts(words_of(key)))
    words = [set(_texts(words_of(obj.text))) for obj in objects]
    exact = [i for i, own in enumerate(words) if own == wanted]
    partial = [i for i, own in enumerate(words) if wanted and wanted <= own]
    headed = [i for i in partial if objects[i].noun.lower() in wanted]
    matches = exact or headed or partial
    if len(matches) > 1:
        texts = " or ".join(repr(objects[i].text) for i in matches)
        raise InputError(f"{key!r} could be {texts}; use the whole phrase.")
    return matches[0] if matches else None
