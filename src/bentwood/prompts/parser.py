"""Find a prompt's rival objects: `parse("a red car and a white sheep")`.

In doubt a phrase is no rival: guidance then leaves its words alone, as the stock pipeline does.
"""

from bentwood.core.errors import InputError
from bentwood.prompts.mentions import Mention, Role, mentions_of
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.roles import assign_roles
from bentwood.prompts.tags import drop_tags
from bentwood.prompts.words import Kind, Word

MAX_PROMPT_LENGTH = 10_000


def _predicate(words: list[Word]) -> list[Word]:
    """The adjectives after a form of "be": "is very [black] and [white]"."""
    found: list[Word] = []
    start = next((i for i, word in enumerate(words) if word.kind is Kind.BE), len(words))
    for word, after in zip(words[start + 1 :], [*words[start + 2 :], None], strict=False):
        acted_on = after is not None and after.kind not in (Kind.AND, Kind.COMMA, Kind.STOP)
        state = word.kind is Kind.PARTICIPLE and not acted_on and word.text.endswith(("ed", "en"))
        if word.kind is Kind.ADJECTIVE or state:
            found.append(word)
        elif word.kind not in (Kind.ADVERB, Kind.AND, Kind.COMMA):
            break
    return found


def _bind(mentions: list[Mention], tail: list[Word]) -> None:
    """Hand each rival its clothes, parts and predicates."""
    nearest = subject = None
    by_noun: dict[str, Mention] = {}
    for mention, after in zip(mentions, [*(m.lead for m in mentions[1:]), tail], strict=False):
        phrase = mention.phrase
        opens_clause = not mention.lead or mention.lead[-1].kind is not Kind.PREPOSITION
        if mention.role is Role.RIVAL:
            nearest = by_noun[phrase.head.text] = mention
        elif mention.role is Role.BOUND and nearest:
            nearest.bound += phrase.words
        if (opens_clause and mention.role is not Role.BOUND) or subject is None:
            subject = by_noun.get(phrase.head.text)
        relative = bool(after) and after[0].kind is Kind.RELATIVE
        if described := (mention if relative else subject):
            described.bound += _predicate(after)


def check_length(prompt: str) -> None:
    if not isinstance(prompt, str):
        raise InputError(f"A prompt must be text, not {type(prompt).__name__}; pass a string.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise InputError(
            f"The prompt has {len(prompt):,} characters; shorten it to {MAX_PROMPT_LENGTH:,}."
        )


def parse(prompt: str) -> list[PromptObject]:
    """The prompt's rival objects, in prompt order."""
    check_length(prompt)
    mentions, tail = mentions_of(prompt)
    assign_roles(mentions)
    drop_tags(mentions)
    _bind(mentions, tail)
    return [
        PromptObject.within(
            prompt,
            (mention.phrase.head.start, mention.phrase.head.end),
            [(word.start, word.end) for word in (*mention.phrase.words, *mention.bound)],
            mention.count,
        )
        for mention in mentions
        if mention.role is Role.RIVAL
    ]
