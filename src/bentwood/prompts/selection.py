"""Objects that the user names: `objects=[...]`, and the keys of `boxes=` and `conflicts=`."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from bentwood.core.errors import InputError
from bentwood.prompts.objects import PromptObject, Span
from bentwood.prompts.parser import check_length, read
from bentwood.prompts.words import Word, words_of

_ARTICLES = ("a", "an", "the")


def _content(text: str) -> list[Word]:
    return [word for word in words_of(text) if not word.is_mark and word.text not in _ARTICLES]


def _texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words]


def _numbered(name: str) -> tuple[str, int]:
    """ "cat#2" is the second of several that "cat" fits. Any other name has the number 0."""
    match = re.fullmatch(r"(.*\S)#([1-9]\d{0,3})", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, 0)


def occurrences(prompt: str, name: str) -> list[Span]:
    """Where the name's words stand in the prompt, whatever their case, brackets and weights."""
    stem, number = _numbered(name)
    if number and len(twins := occurrences(prompt, stem)) > 1:
        return twins[number - 1 : number]
    wanted = _texts(_content(name))
    words = _content(prompt)
    spans = [
        (words[i].start, words[i + len(wanted) - 1].end)
        for i in range(len(words) - len(wanted) + 1)
        if wanted and _texts(words[i : i + len(wanted)]) == wanted
    ]
    # Scripts that are written without spaces have no words to match.
    unspaced = not name.isascii() and " " not in name
    return spans or [m.span() for m in re.finditer(re.escape(name), prompt) if unspaced]


def _noun_within(prompt: str, start: int, end: int) -> tuple[Span, int | None]:
    """A phrase's noun and count. Where the tagger sees no subject, the noun is the last word."""
    reading = read(prompt)
    words = reading.outline.words[: len(reading.outputs)]
    inside = [i for i, w in enumerate(words) if start <= w.start < w.end <= end and not w.is_mark]
    if not inside:
        return (start + words_of(prompt[start:end])[-1].start, end), 1
    noun = next((noun for noun in reading.nouns(0.5) if noun in inside), inside[-1])
    return words[noun].span, reading.count(noun, inside[0])


def named_objects(prompt: str, names: Sequence[str]) -> list[PromptObject]:
    """The objects that `names` pick out, in prompt order. "cat + black" joins separate words."""
    check_length(prompt)
    objects = []
    for name in names:
        spans = []
        for part in name.split(" + "):
            found = occurrences(prompt, part)
            if not found:
                raise InputError(f"{part!r} is not in {prompt!r}; use the prompt's own words.")
            if len(found) > 1:
                raise InputError(
                    f"{part!r} is in {prompt!r} {len(found)} times; add a word that tells which, "
                    f"or write {part + '#1'!r} for the first."
                )
            spans += found
        noun, count = _noun_within(prompt, *spans[0])
        objects.append(PromptObject.within(prompt, noun, spans, count))
    claimed = sorted(span for obj in objects for span in obj.spans)
    for (_, end), (start, later_end) in pairwise(claimed):
        if start < end:
            shared = prompt[start : min(end, later_end)]
            raise InputError(f"Two objects share {shared!r}; give each word to one object.")
    return sorted(objects, key=lambda obj: obj.noun_span)


def with_triggers(
    prompt: str, objects: Sequence[PromptObject], keys: Iterable[str]
) -> list[PromptObject]:
    """The objects, with the trigger words that the parser left to no one.

    Those are the other words of a key such as "ohwx man", and a word with digits before the noun.
    """
    objects = list(objects)
    for key in keys:
        named = (find_object(objects, name) for name in (key, *_texts(_content(key))[-1:]))
        if (index := next((found for found in named if found is not None), None)) is None:
            continue
        obj, taken = objects[index], [span for obj in objects for span in obj.spans]
        words = [w for w in _content(prompt) if not any(a <= w.start < b for a, b in taken)]
        before = [
            w
            for w in words
            if not prompt[w.end : obj.noun_span[0]].strip() and w.end < obj.noun_span[0]
        ]
        own = [w for w in before if re.search(r"\d\D|\D\d", w.text)]
        own += [
            word
            for word in words
            if word.text in _texts(_content(key)) and word.text != obj.noun.lower()
        ]
        spans = [*obj.spans, *(word.span for word in own)]
        objects[index] = PromptObject.within(prompt, obj.noun_span, spans, obj.count)
    return objects


def matching(objects: Sequence[PromptObject], key: str) -> list[int]:
    """The indices of the objects that a noun or a phrase fits best."""
    stem, number = _numbered(key)
    if number and len(twins := matching(objects, stem)) > 1:
        return twins[number - 1 : number]
    wanted = set(_texts(_content(key)))
    words = [set(_texts(_content(obj.text))) for obj in objects]
    exact = [i for i, own in enumerate(words) if own == wanted]
    partial = [i for i, own in enumerate(words) if wanted and wanted <= own]
    headed = [i for i in partial if objects[i].noun.lower() in wanted]
    return exact or headed or partial


def find_object(objects: Sequence[PromptObject], key: str) -> int | None:
    """The index of the one object that a noun or a phrase names."""
    if len(matches := matching(objects, key)) > 1:
        texts = " or ".join(repr(objects[i].text) for i in matches)
        raise InputError(
            f"{key!r} could be {texts}; use the whole phrase, or {key + '#1'!r} for the first."
        )
    return matches[0] if matches else None
