"""Comma-separated tags are an open vocabulary of styles, so a tag must earn its rivalry."""

from bentwood.prompts import lexicon
from bentwood.prompts.mentions import Mention, Role
from bentwood.prompts.phrases import Phrase
from bentwood.prompts.words import Kind


def _listed(mentions: list[Mention]) -> set[int]:
    """The phrases in lists of things alone, like "a bull, giraffe, deer and parakeet"."""
    listed: set[int] = set()
    first, things = 0, True
    for index, mention in enumerate(mentions):
        after_frame = index > 0 and mentions[index - 1].role is Role.FRAME
        if after_frame or not mention.led_by_only(Kind.COMMA, Kind.AND):
            first, things = index, True
        things = things and mention.role is Role.RIVAL
        if things and first < index and mention.led_by({"and"}):
            listed.update(range(first, index + 1))
    return listed


def _is_another_thing(phrase: Phrase, subject: Phrase) -> bool:
    """Whether a bare tag after the subject is surely a further object."""
    if phrase.head.among(lexicon.CLOTHES | lexicon.SUBSTANCES):
        return False
    if phrase.count == 1 and any(word.text in lexicon.COLOURS for word in phrase.words[:-1]):
        return True
    if phrase.head.text == subject.head.text:
        return False
    breed = phrase.head.among(lexicon.FAMILIES) and not subject.head.among(lexicon.ANIMALS)
    return phrase.head.among(lexicon.ANIMALS) and not breed


def drop_tags(mentions: list[Mention]) -> None:
    """Demote the rivals that are mere tags, or that name an earlier rival again."""
    listed = _listed(mentions)
    introduced = any(m.phrase.determiners for m in mentions if m.role is Role.RIVAL)
    kept: dict[str, Phrase] = {}
    for index, mention in enumerate(mentions):
        if mention.role is not Role.RIVAL:
            continue
        phrase, follower = mention.phrase, mention.follower
        opening = index == 0 and follower is not None and follower.kind is Kind.COMMA
        definite = any(word.text == "the" for word in phrase.determiners)
        if phrase.head.text in kept and (definite or mention.tag):
            words = {word.text for word in kept[phrase.head.text].words}
            if all(word.text in words for word in phrase.words):
                mention.role = Role.SETTING
                continue
        if index in listed or not (mention.tag or (opening and not phrase.determiners)):
            keep = True
        elif kept:
            before = mentions[index - 1]
            joined = before.role is Role.RIVAL and not mention.led_by({",", "."})
            keep = joined or _is_another_thing(phrase, next(iter(kept.values())))
        else:
            keep = not introduced or phrase.head.among(lexicon.ANIMALS)
        if keep:
            kept.setdefault(phrase.head.text, phrase)
        else:
            mention.role = Role.SETTING
