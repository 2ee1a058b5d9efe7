"""Find a prompt's rival objects: `parse("a red car and a white sheep")`.

In doubt a word belongs to no object: guidance then leaves it alone, as the stock pipeline does.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from bentwood.core.errors import InputError
from bentwood.prompts import tagger
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.structure import Outline, outline_of
from bentwood.prompts.tagger import Floats, Role
from bentwood.prompts.words import count_before

MAX_PROMPT_LENGTH = 10_000
# Probabilities, chosen on style templates and the prompts that `recipes/tagger.py` keeps back.
# A possible noun keeps its words from the subjects; only a sure one that may be main is a subject.
POSSIBLE_NOUN, SURE_NOUN, POSSIBLY_MAIN = 0.1, 0.8, 0.2
POSSIBLY_BOUND, SURE_OWNER = 0.3, 0.7
POSSIBLE_MODIFIER = 0.02  # enough right before a word of the same owner: "sleeping piglet"
LINKED = 0.8  # how far a word's owner is that of the word that it links to


@dataclass(frozen=True)
class Reading:
    """What the tagger makes of a prompt."""

    outline: Outline
    outputs: Floats
    roles: Floats  # (words, roles): probabilities

    def nouns(self, least: float) -> list[int]:
        """The places of the words that are this likely to first name a thing, main or minor."""
        likely = self.roles[:, Role.MAIN] + self.roles[:, Role.MINOR] > least
        return [int(i) for i in np.flatnonzero(likely) if self.outline.words[i].is_latin]

    def count(self, noun: int, first: int) -> int | None:
        """How many a noun stands for, whose phrase begins at `first`."""
        plural = self.outputs[noun, tagger.PLURAL] > -1  # in doubt several, so that no copy fades
        return count_before(self.outline.words, first, noun, plural)


def check_length(prompt: str) -> None:
    if not isinstance(prompt, str):
        raise InputError(f"A prompt must be text, not {type(prompt).__name__}; pass a string.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise InputError(
            f"The prompt has {len(prompt):,} characters; shorten it to {MAX_PROMPT_LENGTH:,}."
        )


@lru_cache(16)  # a run reads its prompt several times
def read(prompt: str) -> Reading:
    outline = outline_of(prompt)
    outputs = tagger.load_tagger()(outline.words)
    return Reading(outline, outputs, tagger.softmax(outputs[:, tagger.ROLES]))


def _is_style(reading: Reading, noun: int) -> bool:
    """Whether a tag's noun comes again as no thing: "Art Deco, a cat, art deco style"."""
    words = reading.outline.words[: len(reading.outputs)]
    is_tag = [word.text for word in words[noun + 1 : noun + 2]] == [","]
    again = [i for i, word in enumerate(words) if i > noun and word.text == words[noun].text]
    return is_tag and bool(again) and bool((reading.roles[again, Role.NONE] > 0.5).all())


def _subjects(reading: Reading) -> list[int]:
    """The main ones. A section with the tag `solo` has one, the surest."""
    outline, main = reading.outline, reading.roles[:, Role.MAIN]
    subjects = (
        [noun for noun in reading.nouns(SURE_NOUN) if main[noun] > POSSIBLY_MAIN]
        or [noun for noun in outline.counted() if noun < len(main)]
        or [noun for noun in reading.nouns(0.5) if noun == main.argmax()]  # it is no one's rival
    )
    subjects = [noun for noun in subjects if noun >= outline.common] or subjects
    if len(subjects) > 1 and _is_style(reading, subjects[0]):
        subjects = subjects[1:]
    for section in outline.solo_sections():
        own = [noun for noun in subjects if outline.sections[noun] == section]
        others = sorted(own, key=lambda noun: -main[noun])[1:]
        subjects = [noun for noun in subjects if noun not in others]
    return subjects


def _shares(reading: Reading, nouns: list[int], barred: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(words, nouns): the chance of each owner, by the word itself and along its chain of links."""
    outputs, words = reading.outputs, reading.outline.words
    own = tagger.softmax(np.where(barred, -np.inf, tagger.owner_logits(outputs, words, nouns)))
    links = LINKED * tagger.softmax(tagger.link_logits(outputs, words))
    own *= 1 - LINKED
    own[nouns], links[nouns] = np.eye(len(nouns)), 0
    return np.where(barred, 0, np.linalg.solve(np.eye(len(links)) - links, own))


def _phrases(reading: Reading, nouns: list[int]) -> list[list[int]]:
    """Runs of words that have one owner, whichever it is: "long red legs"."""
    words, bound = reading.outline.words, reading.roles[:, Role.BOUND] > POSSIBLY_BOUND
    bound &= [not word.is_mark and word.text != "and" for word in words[: len(bound)]]
    bound[nouns] = False
    runs = [list(run) for inside, run in groupby(range(len(bound)), bound.item) if inside]
    return [run for run in runs if run[-1] + 1 not in nouns]  # those may span two things' names


def _bound(reading: Reading, best: NDArray[np.int64], others: list[int]) -> NDArray[np.bool_]:
    """Which words describe their likeliest noun, `best`. `others` are nouns but not subjects."""
    bound = reading.roles[:, Role.BOUND] > POSSIBLY_BOUND
    for noun in others:  # the words that run up to one are no subject's: "street lights"
        place = noun - 1
        while place >= 0 and bound[place] and not reading.outline.words[place].is_mark:
            bound[place], place = best[place] == noun, place - 1
    return bound


def _portions(reading: Reading, subjects: list[int]) -> dict[int, int]:
    """From "soap" to "bar" in "a bar of pink soap", which is one thing."""
    words, bound = reading.outline.words, reading.roles[:, Role.BOUND] > POSSIBLY_BOUND
    return {
        later: first
        for first, later in pairwise(subjects)
        if words[first + 1].text == "of"
        and all(bound[i] or words[i].text == "," for i in range(first + 2, later))
    }


def _owners(reading: Reading, subjects: list[int]) -> dict[int, int]:
    """From each word to its noun. A section that names a subject keeps its words to itself."""
    # Right before a subject, an unsure noun is part of its name: "Peter Griffin".
    possible = {noun for noun in reading.nouns(POSSIBLE_NOUN) if noun + 1 not in subjects}
    nouns = sorted({*possible, *subjects})
    sections = np.array(reading.outline.sections[: len(reading.outputs)])
    barred = np.isin(sections, sections[subjects])[:, None] & (sections[:, None] != sections[nouns])
    shares = _shares(reading, nouns, barred)
    for phrase in _phrases(reading, nouns):
        shares[phrase] = shares[phrase].mean(0)
    best = np.array(nouns)[shares.argmax(1)]
    best[nouns] = nouns
    sure = _bound(reading, best, [*possible - {*subjects}]) & (shares.max(1) > SURE_OWNER)
    # Nor does a word describe a noun that a later "a" introduces.
    articles = np.cumsum([word.text in ("a", "an") for word in reading.outline.words])
    sure &= articles[best] <= articles[: len(best)]
    sure[nouns] = True
    modifies = reading.roles[:, Role.BOUND] > POSSIBLE_MODIFIER
    for place in reversed(range(len(sure) - 1)):
        joined = not any(word.is_mark for word in reading.outline.words[place : place + 2])
        sure[place] |= modifies[place] & joined & sure[place + 1] & (best[place] == best[place + 1])
    return {int(index): int(best[index]) for index in np.flatnonzero(sure)}


def _object(prompt: str, reading: Reading, noun: int, owners: dict[int, int]) -> PromptObject:
    words = reading.outline.words
    places = {i for i, owner in owners.items() if owner == noun and not words[i].is_mark}
    # Its first phrase stays in one piece: "black and white cow", "red, shiny ball".
    first = noun
    while first - 1 in places or (first - 2 in places and words[first - 1].text in (",", "and")):
        first -= 1
    own = [words[index] for index in places.union(range(first, noun))]
    own += [word for word, index in reading.outline.followers.items() if index in places]
    spans = [word.span for word in own]
    return PromptObject.within(prompt, words[noun].span, spans, reading.count(noun, first))


def parse(prompt: str) -> list[PromptObject]:
    """The prompt's rival objects, in prompt order."""
    check_length(prompt)
    reading = read(prompt)
    subjects = _subjects(reading)
    owners = _owners(reading, subjects) if subjects else {}
    portions = _portions(reading, subjects)
    for later, first in reversed(portions.items()):
        owners = {word: first if noun == later else noun for word, noun in owners.items()}
    return [_object(prompt, reading, noun, owners) for noun in subjects if noun not in portions]
