"""Give each phrase its role, from its head word and the words that lead up to it."""

from bentwood.prompts import lexicon
from bentwood.prompts.mentions import Mention, Role
from bentwood.prompts.phrases import Phrase
from bentwood.prompts.words import Kind

_WEARING = {"wearing", "wears", "wear", "dressed", "clad", "sporting"}
_HAVING = {"with", "in", "has", "have", "having", "'s", "whose"}
_OWNED = {"his", "her", "its", "their"}
_WITHIN = {"in", "inside", "within", "at", "into", "through"}


def _is_style(phrase: Phrase) -> bool:
    head = phrase.head
    if head.among(lexicon.LAMPS) and any(word.text in ("a", "an") for word in phrase.determiners):
        return False
    if head.among(lexicon.LAMPS) and phrase.words[0].text in ("traffic", "street"):
        return False
    return head.kind is Kind.STYLE or head.among(lexicon.STYLES)


def _is_place(phrase: Phrase, indefinite: bool) -> bool:
    if phrase.head.among(lexicon.POSITIONS):  # "the far left", but not "a tank top"
        nouns = (word for word in phrase.words if word.kind is Kind.NOUN)
        return all(word.among(lexicon.POSITIONS | lexicon.PLACES) for word in nouns)
    shape = indefinite and phrase.head.text in ("star", "cloud", "moon")
    return phrase.head.among(lexicon.PLACES) and not shape


def _role(mention: Mention, before: Role | None, owner: bool) -> Role:
    """`before` is the last phrase's role; `owner` says that there is a rival to describe."""
    phrase, head = mention.phrase, mention.phrase.head
    last = mention.lead[-1] if mention.lead else None
    link = last.text if last else ""
    listed = before if mention.led_by_only(Kind.AND) else None
    indefinite = any(word.text not in {"the", *_OWNED} for word in phrase.determiners)
    framing = mention.follower is not None and mention.follower.text == "of"

    if last and last.kind is Kind.NOT:
        return Role.EXCLUDED
    if before is Role.EXCLUDED and (link in ("of", "or", "nor") or (listed and not indefinite)):
        return Role.EXCLUDED
    if link == "by" and not phrase.determiners and not head.plural:
        return Role.EXCLUDED
    if head.text == "style" and framing:
        return Role.EXCLUDED
    medium = head.kind is Kind.MEDIUM or head.among(lexicon.MEDIA) or head.text.endswith(" view")
    if framing and (medium or _is_style(phrase) or head.among(lexicon.GROUPS | lexicon.PORTIONS)):
        return Role.FRAME
    hung = owner and indefinite and bool(last) and link not in (",", ".", "as", "like", "in")
    if _is_style(phrase) or (medium and not (hung and head.text in ("picture", "painting"))):
        return Role.STYLE
    substance = head.among(lexicon.SUBSTANCES) and not phrase.determiners
    if substance and link == "of" and before is Role.RIVAL:
        return Role.BOUND

    worn = mention.led_by(_WEARING) and link in {*_WEARING, "in"}
    has = link in _HAVING or listed is Role.BOUND
    has = has or any(word.text in _OWNED for word in phrase.determiners)
    if before is Role.BOUND and link == "," and not mention.tag:
        has = True
    if owner and (worn or (has and head.among(lexicon.PARTS | lexicon.CLOTHES))):
        return Role.BOUND
    if _is_place(phrase, indefinite) or (owner and head.among(lexicon.GROUPS)):
        return Role.SETTING
    if owner and link in ("to", "for") and not phrase.determiners and not head.plural:
        return Role.EXCLUDED  # a verb or a purpose: "ready to board", "for sale"
    if head.among(lexicon.PARTS) and framing:
        return Role.FRAME
    if head.among(lexicon.PARTS) and not indefinite:
        return Role.SETTING
    if head.among(lexicon.STRUCTURES) and link in _WITHIN:
        return Role.SETTING
    if substance and owner and not listed:
        return Role.SETTING
    likened = link == "like" or (last is not None and last.kind is Kind.BE)
    likened = likened or (link == "as" and (len(mention.lead) == 1 or mention.led_by(_WEARING)))
    if owner and likened and not mention.led_by({"there", "here", ".", ","}):
        return Role.BOUND
    return Role.RIVAL


def assign_roles(mentions: list[Mention]) -> None:
    previous, owner, after_comma = None, False, False
    for mention in mentions:
        after_comma = after_comma or any(w.kind in (Kind.COMMA, Kind.STOP) for w in mention.lead)
        mention.tag = after_comma and not mention.phrase.determiners
        links = [word.text for word in mention.lead]
        if links[-2:] == ["inside", "of"]:
            mention.lead.pop()
        elif links == ["of"] and previous and previous.role is Role.FRAME:
            frame = previous.phrase.head
            mention.lead, mention.tag = previous.lead, previous.tag and owner
            if frame.among(lexicon.GROUPS):
                mention.count = 2 if frame.text in ("pair", "couple") else None
        mention.role = _role(mention, previous.role if previous else None, owner)
        owner = owner or mention.role is Role.RIVAL
        previous = mention
