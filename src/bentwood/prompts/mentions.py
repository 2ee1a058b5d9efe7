"""A noun phrase in its context, and the roles that it can have."""

from dataclasses import dataclass, field
from enum import Enum, auto

from bentwood.prompts.phrases import Phrase, phrases_of
from bentwood.prompts.words import Kind, Word, words_of


class Role(Enum):
    RIVAL = auto()
    BOUND = auto()  # describes the rival before it: "a man in [a red hat]"
    FRAME = auto()  # stands for what follows: "[a photo] of", "[a pair] of"
    SETTING = auto()  # a place, or a thing that is only mentioned in passing
    STYLE = auto()
    EXCLUDED = auto()  # negated, or an artist's name; passes on along "and" and "of"


@dataclass
class Mention:
    """A phrase, with the words between it and the phrase before."""

    phrase: Phrase
    lead: list[Word]
    follower: Word | None
    role: Role = Role.SETTING
    count: int | None = 1
    tag: bool = False  # bare, in a comma-separated list
    bound: list[Word] = field(default_factory=list)

    def led_by(self, words: set[str]) -> bool:
        return any(word.text in words for word in self.lead)

    def led_by_only(self, *kinds: Kind) -> bool:
        return bool(self.lead) and all(word.kind in kinds for word in self.lead)


def mentions_of(prompt: str) -> tuple[list[Mention], list[Word]]:
    """Every phrase with its lead, and the words after the last phrase."""
    items = phrases_of(words_of(prompt))
    mentions: list[Mention] = []
    lead: list[Word] = []
    for item, after in zip(items, [*items[1:], None], strict=False):
        if isinstance(item, Word):
            lead.append(item)
        else:
            follower = after if isinstance(after, Word) else None
            mentions.append(Mention(item, lead, follower, count=item.count))
            lead = []
    return mentions, lead
