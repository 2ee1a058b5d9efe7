"""What an evaluation generates: each case is a prompt, a seed, and the objects that must show."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError, check_whole
from bentwood.evaluation.geneval import Rules, read_rules
from bentwood.evaluation.sets import SETS, prompt_set
from bentwood.guidance.request import Request
from bentwood.models.card import Card
from bentwood.prompts.files import Entry, Wanted, read_prompts

MAX_CASES = 100_000


@dataclass(frozen=True, slots=True)
class Case:
    prompt: str
    seed: int
    negative: str | None
    wanted: tuple[Wanted, ...]
    rules: Rules | None = None  # of a line of GenEval's

    def record(self) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(self).items() if key != "rules"}
        return fields | ({"geneval": self.rules.as_json()} if self.rules else {})


def by_prompt(prompts: Sequence[str]) -> list[list[int]]:
    """The indices of each prompt's cases, in the order in which the prompts first come."""
    groups: dict[str, list[int]] = {}
    for index, prompt in enumerate(prompts):
        groups.setdefault(prompt, []).append(index)
    return list(groups.values())


def _entries(source: str | Path | Sequence[str], card: Card | None) -> tuple[list[Entry], int]:
    if not isinstance(source, str | Path):
        return list(map(Entry, source)), 1
    if (name := str(source).lower()) in SETS and not Path(source).is_file():
        return list(map(Entry, prompt_set(name, card))), SETS[name][1]
    if not (path := Path(source).expanduser()).exists():
        raise InputError(f"There is no file {source}; name a prompt file, or {', '.join(SETS)}.")
    return read_prompts(path), 1


def _rules(entry: Entry) -> Rules | None:
    try:
        return read_rules(entry.geneval) if entry.geneval else None
    except InputError as error:
        raise InputError(f"In {entry.place} of the prompt file, {error}.") from error


def _wanted(entry: Entry) -> tuple[Wanted, ...]:
    try:
        objects = Request().objects_of(entry.prompt)
    except InputError as error:
        cause = str(error).split(";")[0].lower()
        where = f"{entry.place} of the prompt file" if entry.place else f"{entry.prompt[:40]!r}..."
        raise InputError(f"In {where}, {cause}; shorten or remove it.") from error
    return entry.wanted or tuple(Wanted(obj.noun, obj.text, obj.count) for obj in objects)


def cases_for(
    source: str | Path | Sequence[str],
    card: Card | None = None,
    *,
    seed: int = 0,
    count: int | None = None,
    limit: int | None = None,
) -> list[Case]:
    """A set's name, a file or prompts. Each case has its own seed, so that layouts differ."""
    entries, usual = _entries(source, card)
    count, limit = usual if count is None else count, len(entries) if limit is None else limit
    check_whole("seed", seed, 0, 2**62)
    check_whole("the number of prompts", limit, 1, 10**9)
    picks = sorted(random.Random(0).sample(range(len(entries)), min(limit, len(entries))))
    if not 0 < count * len(picks) <= MAX_CASES:
        raise InputError(
            f"That is {count * len(picks):,} images a method; ask for 1 to {MAX_CASES:,}."
        )
    asked = {pick: (_wanted(entries[pick]), _rules(entries[pick])) for pick in picks}
    made: list[Case] = []
    for repeat in range(count):
        for pick in picks:
            entry = entries[pick]
            case_seed = seed + len(made) if entry.seed is None else entry.seed + repeat
            made.append(Case(entry.prompt, case_seed, entry.negative, *asked[pick]))
    return list(dict.fromkeys(made))
