"""What GenEval (arXiv 2310.11513) asks of an image: a line of its prompt file."""

import json
from dataclasses import dataclass
from typing import Any

from bentwood.core.errors import InputError

COLOURS = "red orange yellow green blue purple pink brown black white".split()
RELATIONS = ("left of", "right of", "above", "below")


@dataclass(frozen=True)
class Clause:
    """At least `count` objects of a class, with this colour and in this place."""

    name: str
    count: int = 1
    colour: str | None = None
    position: tuple[str, int] | None = None  # a relation, and the earlier clause that it is to

    def as_json(self) -> dict[str, Any]:
        keys = ("class", "count", "color", "position")
        return {key: value for key, value in zip(keys, vars(self).values(), strict=True) if value}


@dataclass(frozen=True)
class Rules:
    """An image is right if it meets every clause of `include`, and none of `exclude`."""

    include: tuple[Clause, ...]
    exclude: tuple[Clause, ...] = ()
    tag: str | None = None
    unread: tuple[str, ...] = ()  # keys of a clause that GenEval does not have

    @property
    def has_position(self) -> bool:
        return any(clause.position for clause in self.include)

    @property
    def task(self) -> str:
        """The line's tag, or else the task of GenEval's that has such clauses."""
        if self.tag or self.has_position:
            return self.tag or "position"
        if any(clause.count > 1 for clause in self.include + self.exclude):
            return "counting"
        several = len(self.include) > 1
        if any(clause.colour for clause in self.include):
            return "color_attr" if several else "colors"
        return "two_object" if several else "single_object"

    def as_json(self) -> dict[str, Any]:
        exclude = {"exclude": list(map(Clause.as_json, self.exclude))} if self.exclude else {}
        return {"tag": self.task, "include": list(map(Clause.as_json, self.include)), **exclude}


def _words(text: str) -> str:
    return " ".join(text.lower().split())


def _clause(item: dict[str, Any], earlier: int) -> Clause:
    if (count := float(item.get("count", 1))) < 1 or not count.is_integer():
        raise InputError(f"a count is {item['count']}; write a whole number from 1")
    position = None
    if item.get("position"):
        relation, target = item["position"]
        if type(target) is not int or not 0 <= target < earlier:
            raise InputError('a position is not to an earlier object; write ["left of", 0]')
        position = _words(relation), target
    colour = _words(item.get("color") or "") or None
    return Clause(_words(item["class"]), int(count), colour, position)


def read_rules(line: str) -> Rules:
    """From a JSON object with `include`, `exclude` and `tag`."""
    given = json.loads(line)
    include, exclude = given.get("include", []), given.get("exclude", [])
    try:
        unread = {key for item in include for key in item} - {"color", "position"}
        unread |= {key for item in exclude for key in item}
        return Rules(
            tuple(_clause(item, index) for index, item in enumerate(include)),
            tuple(_clause(item, len(include)) for item in exclude),
            str(given.get("tag", "")) or None,
            tuple(sorted(unread - {"class", "count"})),
        )
    except InputError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            'a clause is not GenEval\'s; write {"class": "cat", "count": 1}, with "color": "red" '
            'or "position": ["left of", 0] if need be'
        ) from error
