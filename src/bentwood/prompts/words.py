"""A prompt as words, each with its place in the text and its likeliest part of speech."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from bentwood.prompts import lexicon, markup


class Kind(StrEnum):
    NOUN = auto()
    ADJECTIVE = auto()
    PARTICIPLE = auto()
    VERB = auto()
    ADVERB = auto()
    DETERMINER = auto()
    NUMBER = auto()
    PREPOSITION = auto()
    AND = auto()
    COMMA = auto()
    STOP = auto()
    BE = auto()
    RELATIVE = auto()
    PRONOUN = auto()
    NOT = auto()
    POSSESSIVE = auto()
    STYLE = auto()
    MEDIUM = auto()


@dataclass(frozen=True)
class Word:
    text: str  # lower case
    start: int
    end: int
    kind: Kind
    plural: bool = False
    known: bool = True  # in the tagger's lexicon, as names mostly are not

    def among(self, words: frozenset[str]) -> bool:
        """Whether the word, without its -s, is one of `words`."""
        stems = {self.text, self.text.removesuffix("s"), re.sub("ies$", "y", self.text)}
        return not words.isdisjoint({*stems, re.sub("(?<=[sxho])es$", "", self.text)})


NUMBERS = {
    word: value
    for value, word in enumerate("one two three four five six seven eight nine ten".split(), 1)
}
_CLOSED = {
    Kind.DETERMINER: "a an the this these those some several many few any every another each both "
    "his her its their my your our various multiple numerous",
    Kind.PREPOSITION: "of in on at by with near beside besides behind above below under over "
    "underneath beneath between among amid amidst against along alongside across around through "
    "into onto upon atop inside outside within from to toward towards for like as past off up "
    "down out during while beyond opposite versus vs",
    Kind.AND: "and or but & + plus nor",
    Kind.BE: "is are was were be been being seems appears",
    Kind.RELATIVE: "that which who where whose",
    Kind.PRONOUN: "it he she they them him i we you me us there here itself",
    Kind.NOT: "no not without never",
    Kind.POSSESSIVE: "'s",
    Kind.COMMA: ", | : / - — –",  # noqa: RUF001
    Kind.STOP: ". ; ! ?",
    Kind.ADVERB: "together alone away nearby very ultra super",
    Kind.VERB: "has have had wears",
}
_KINDS = {word: kind for kind, words in _CLOSED.items() for word in words.split()}
_KINDS |= {idiom: Kind(kind) for idiom, kind in lexicon.IDIOMS.items()}
_TAGS = {"JJ": Kind.ADJECTIVE, "RB": Kind.ADVERB, "VB": Kind.VERB, "MD": Kind.VERB}
_TOKEN = re.compile(
    rf"""<[^<>\s]+>                              # a textual inversion's placeholder
      | \b(?:{"|".join(map(re.escape, lexicon.IDIOMS))})s?\b
      | (?<=\w)'s\b
      | \bf/?\d+(?:\.\d+)?\b | \d+[.:]\d+\w*     # f/1.8, 16:9
      | \b\d(?=(?:girl|boy)s?\b)                 # 1girl
      | [^\W_]+(?:(?:-|'(?!s\b))[^\W_]+)*
      | [)\]]\s*[(\[] | [,|:/.;!?&\n—–] | (?<=\s)[-+](?=\s)""",  # noqa: RUF001
    re.VERBOSE | re.IGNORECASE,
)


def _word(match: re.Match[str]) -> Word:
    from textblob.en import parser  # slow to import

    text, (start, end) = match[0].lower(), match.span()
    if match[0] == "BREAK" or text[0] in ")]\n":
        return Word(",", start, end, Kind.COMMA)
    if kind := _KINDS.get(text) or (" " in text and _KINDS.get(text[:-1])):
        return Word(text, start, end, kind, plural=text not in _KINDS)
    if text in NUMBERS or (text.isdecimal() and len(text) < 3):
        return Word(text, start, end, Kind.NUMBER)
    if text[0] != "<" and any(letter.isdigit() for letter in text):
        return Word(text, start, end, Kind.STYLE)  # 8k, 35mm, 1920s

    known = text in parser.lexicon
    tag = parser.find_tags([text])[0][1]
    plural = tag in ("NNS", "VBZ") and not text.endswith(("ss", "us"))
    dropped_g = not known and text.endswith("in") and parser.lexicon.get(f"{text}g") == "VBG"
    if text in lexicon.COLOURS:
        kind = Kind.ADJECTIVE
    elif text in lexicon.NOUNS:
        kind = Kind.NOUN
    elif tag in ("VBG", "VBN", "VBD") or text.endswith("ing") or dropped_g:
        kind = Kind.PARTICIPLE
    elif not known and not text.endswith(("ed", "ic", "ous", "ful", "ish", "less", "ally")):
        kind = Kind.NOUN  # the tagger's guesses from other endings lose "corgi" and "dragonfly"
    else:
        kind = _TAGS.get(tag[:2], Kind.NOUN)
    return Word(text, start, end, kind, plural or text in lexicon.IRREGULAR_PLURALS, known)


def words_of(prompt: str) -> list[Word]:
    """The prompt's words and punctuation, less weights and network tags."""
    text = prompt.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    for pattern in (markup.NETWORK_TAG, markup.WEIGHT):
        text = pattern.sub(lambda match: " " * len(match[0]), text)
    return [_word(match) for match in _TOKEN.finditer(text)]
