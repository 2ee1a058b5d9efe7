"""What a row of any prompt file holds, and the names that its fields go by."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from bentwood.core.errors import InputError
from bentwood.prompts.parser import check_length

COMMENT = re.compile(r"[ \t]*(?:#+|//+)(?:\s|$)")
_FIELDS = re.compile(
    r"(?P<prompt>(pos|positive)?prompts?)"
    r"|(?P<negative>neg(ative)?(s|prompts?|texts?)?|promptneg(ative)?)"
    r"|(?P<seed>(random|noise)?seeds?)"
)
# How JSON, pandas, R, SQL and Excel write an empty cell.
_MISSING = frozenset(("", "none", "null", "nan", "false", "na", "<na>", "n/a", "#n/a", "[]"))

Records = Iterator[tuple[str, Mapping[str, Any]]]  # each with its place, as in `Entry`


@dataclass(frozen=True, slots=True)
class Wanted:
    """An object that an image of the prompt should show."""

    noun: str
    text: str  # with its attributes
    count: int | None  # None for an unnumbered plural


@dataclass(frozen=True)
class Entry:
    """A prompt, and what its row sets in place of the command's options."""

    prompt: str
    negative: str | None = None
    seed: int | None = None
    wanted: tuple[Wanted, ...] = ()  # GenEval's `include`
    place: str = field(default="", compare=False, repr=False)  # "line 3", or a list's "entry 3"
    geneval: str | None = None  # GenEval's `tag`, `include` and `exclude`, as JSON


@lru_cache(maxsize=256)
def field_named(name: str) -> str | None:
    """The field that a header, a key or an option stands for: "Seeds (optional)" is "seed"."""
    match = _FIELDS.fullmatch(re.sub(r"\(\w*\)|[\W_]", "", name.lower()))
    return match.lastgroup if match else None


def fields_named(place: str, names: Iterable[str]) -> list[str | None]:
    """`field_named` of each name in one header or object."""
    fields: list[str | None] = []
    for name in names:
        if (found := field_named(name)) and found in fields:
            raise InputError(f"{place} names the {found} twice; rename or delete {name!r}")
        if not found and re.search(r"(?<![a-z])(neg(ative)?|seed)s?(?![a-z])", name.lower()):
            warnings.warn(
                f"{name!r} is ignored; to use it, name it negative_prompt or seed.", stacklevel=1
            )
        fields.append(found)
    return fields


def _wanted(place: str, include: Any) -> tuple[Wanted, ...]:
    if not (isinstance(include, list) and all(isinstance(item, dict) for item in include)):
        return ()  # some other column of that name
    try:
        return tuple(
            Wanted(
                noun,
                " ".join([*(item.get("color") or "").split(), noun]),
                int(item.get("count", 1)),
            )
            for item in include
            for noun in [" ".join(item["class"].split())]
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f'{place} has an odd include; write [{{"class": "cat", "count": 1}}]'
        ) from error


def _geneval(record: Mapping[str, Any]) -> str | None:
    given = {key: record[key] for key in ("tag", "include", "exclude") if record.get(key)}
    lists = (value for value in given.values() if isinstance(value, list))
    return json.dumps(given) if any(isinstance(value[0], dict) for value in lists) else None


def _negative(place: str, value: Any) -> str | None:
    if str(value).strip().lower() in _MISSING:
        return None
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{place} has the negative prompt {value!r:.40}; write a text")
    return ", ".join(" ".join(text.split()) for text in texts if text.strip()) or None


def _seed(place: str, value: Any) -> int | None:
    text = str(value).strip().removesuffix(".0")
    if text.lower() in _MISSING or text == "-1":  # the web UIs' "any seed"
        return None
    if not re.fullmatch(r"\d{1,18}", text):
        raise InputError(f"{place} has the seed {text[:40]!r}; write one whole number")
    return int(text)


def entry_of(place: str, record: Mapping[str, Any]) -> Entry:
    if not (prompt := " ".join(record.get("prompt", "").split())):
        raise InputError(f"{place} has an empty prompt; fill it in or delete the line")
    negative, seed = _negative(place, record.get("negative")), _seed(place, record.get("seed"))
    try:
        check_length(prompt)
        check_length(negative or "")
    except InputError as error:
        raise InputError(f"{place}: {error}".rstrip(".")) from error
    wanted = _wanted(place, record.get("include"))
    return Entry(prompt, negative, seed, wanted, place, _geneval(record))
