"""Group words into noun phrases. Where a word may be noun or verb, its neighbours decide."""

from dataclasses import dataclass

from bentwood.prompts import lexicon
from bentwood.prompts.words import NUMBERS, Kind, Word

MODIFIERS = (Kind.ADJECTIVE, Kind.PARTICIPLE, Kind.ADVERB)
NOUNS = (Kind.NOUN, Kind.STYLE, Kind.MEDIUM)
OPEN = (*MODIFIERS, *NOUNS, Kind.VERB)
SINGULAR = ("a", "an", "one", "1", "another", "each", "every", "this")
_END = Word("", 0, 0, Kind.STOP)


@dataclass(frozen=True)
class Phrase:
    """A noun phrase: its determiners, and then its words, of which the last is the head."""

    determiners: tuple[Word, ...]
    words: tuple[Word, ...]

    @property
    def head(self) -> Word:
        return self.words[-1]

    @property
    def count(self) -> int | None:
        """How many there are; None for an unnumbered plural."""
        for word in self.determiners:
            if word.kind is Kind.NUMBER:
                return NUMBERS.get(word.text) or int(word.text)
        return None if self.head.plural else 1


def _at(words: list[Word], index: int) -> Word:
    return words[index] if 0 <= index < len(words) else _END


def _continues(words: list[Word], index: int, singular: bool, opener: Kind) -> bool:
    """Whether the word after a noun belongs to the same phrase ("teddy bear", not "cat sits")."""
    before, word, after = (_at(words, index + step) for step in (-1, 0, 1))
    leads_on = after.kind in NOUNS
    if word.kind is Kind.ADJECTIVE:
        return leads_on and not before.plural  # "baby blue car"
    if word.kind is Kind.PARTICIPLE:
        material = before.among(lexicon.SUBSTANCES | lexicon.STYLES)
        return leads_on and (material or (after.among(lexicon.PLACES) and word.text.endswith("ed")))
    if word.kind not in (*NOUNS, Kind.VERB) or word.text in ("has", "have", "had", "wears"):
        return False
    takes_object = after.kind in (Kind.DETERMINER, Kind.NUMBER)
    if word.text in ("left", "right") or takes_object:
        return False
    if word.plural:
        verb = word.among(lexicon.ACTIONS) and after.kind not in (Kind.STOP, Kind.COMMA, Kind.AND)
        verb = verb or (
            opener is not Kind.PREPOSITION
            and word.kind is Kind.VERB
            and after.kind is Kind.PREPOSITION
        )
        return not (verb or (singular and not leads_on))
    if word.among(lexicon.ACTIONS) and after.kind in (Kind.PREPOSITION, Kind.ADVERB):
        many = before.plural or opener is Kind.AND  # "a cat and a dog rest on", but "a tv stand on"
        return word.kind is Kind.NOUN and not many
    return not (word.kind is Kind.VERB and (before.plural or word.among(lexicon.ACTIONS)))


def _starts_verb(words: list[Word], index: int) -> bool:
    """Whether a word with no determiner is a verb, not the start of a phrase ("running shoes")."""
    before, word, after = (_at(words, index + step) for step in (-1, 0, 1))
    if word.kind is Kind.ADVERB or word.text in ("wearing", "holding", "has", "have", "wears"):
        return True
    if before.kind in (Kind.RELATIVE, Kind.PRONOUN, Kind.ADVERB) or before.text == "to":
        return word.kind is Kind.VERB or word.among(lexicon.ACTIONS)
    if before.kind in (*NOUNS, Kind.BE):
        return word.kind is not Kind.ADJECTIVE and (
            before.kind is not Kind.BE or word.kind is Kind.PARTICIPLE
        )
    goes_on = after.kind in (Kind.DETERMINER, Kind.PREPOSITION, Kind.RELATIVE)
    return goes_on and word.among(lexicon.ACTIONS)


def _phrase_at(words: list[Word], start: int) -> tuple[Phrase, int] | None:
    """The phrase that begins at `start`, if one does, and the index after it."""
    first = start
    while _at(words, first).kind in (Kind.DETERMINER, Kind.NUMBER):
        first += 1
    determiners = tuple(words[start:first])
    if not determiners and _starts_verb(words, start):
        return None
    singular = bool(determiners) and determiners[-1].text in SINGULAR

    index, head = first, None
    while True:
        word, before = _at(words, index), _at(words, index - 1)
        if head == index - 1:
            if not _continues(words, index, singular, _at(words, start - 1).kind):
                break
        elif word.kind in (Kind.AND, Kind.COMMA) and index > first:
            # "black and white cow", "red, shiny ball"; but a comma between tags ends the phrase.
            after = _at(words, index + 1)
            joins = determiners or word.kind is Kind.AND
            if not (joins and after.kind in (*MODIFIERS, Kind.AND)):
                break
        elif word.kind not in OPEN or (
            word.kind is Kind.VERB and before.text == "orange" and word.plural
        ):
            break
        if word.kind in (*NOUNS, Kind.VERB):
            head = index
        index += 1

    if head is None:  # an adjective can stand for a thing: "an orange", "a red giant"
        named = [i for i in range(first, index) if words[i].kind is Kind.ADJECTIVE]
        article = any(word.text in ("a", "an", "the", *NUMBERS) for word in determiners)
        if not (article and named) or words[named[-1]].text in lexicon.COLOURS - {"orange"}:
            return None
        head = named[-1]
    return Phrase(determiners, tuple(words[first : head + 1])), head + 1


def phrases_of(words: list[Word]) -> list[Word | Phrase]:
    """The same words in the same order, with each noun phrase gathered into one item."""
    items: list[Word | Phrase] = []
    index = 0
    while index < len(words):
        item, index = _phrase_at(words, index) or (words[index], index + 1)
        items.append(item)
    return items
