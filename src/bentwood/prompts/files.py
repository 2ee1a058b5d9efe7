"""Prompt files: text with a prompt a line, CSV with a `prompt` column, JSON, or COCO captions."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError
from bentwood.prompts.parser import check_length

MAX_BYTES = 64 * 2**20
_COLUMNS = {
    "prompt": "prompt",
    "prompts": "prompt",
    "negative": "negative",
    "negativeprompt": "negative",
    "seed": "seed",
}
_NO_SEPARATOR = "\x1f"
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around a list that was copied from a chat
_CONTENT = re.compile(r"\S")

Records = Iterator[tuple[int, Mapping[str, Any]]]  # each with its line number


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


def _column(name: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", name.lower()))


def _text_records(text: str) -> Records:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    for number, line in lines[1:] if lines and _column(lines[0][1]) == "prompt" else lines:
        yield number, {"prompt": line}


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Values one after another, each with its first line. One may span many lines."""
    decoder, position, number = json.JSONDecoder(), 0, 1
    while found := _CONTENT.search(text, position):
        number += text.count("\n", position, start := found.start())
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} is not JSON; write one object a line") from error
        yield number, value
        number += text.count("\n", start, position)


def _json_records(text: str) -> Records:
    for number, value in _json_values(text):
        if isinstance(value, dict) and "prompt" not in map(_column, value):
            value = value.get("annotations", value)  # a COCO captions file
        for index, item in enumerate(value if isinstance(value, list) else [value], 1):
            pairs = item.items() if isinstance(item, dict) else [("prompt", item)]
            record = {_column(key) or key: part for key, part in pairs}
            record.setdefault("prompt", record.get("caption"))
            if not (isinstance(record["prompt"], str) and record["prompt"].strip()):
                where = f"entry {index}" if isinstance(value, list) else f"line {number}"
                raise InputError(f'{where} has no prompt or caption; write {{"prompt": "..."}}')
            yield number, record


def _header(lines: list[str]) -> tuple[int, str, list[str | None]]:
    """The header's index, its separator and its columns. Title rows may stand above it."""
    headers = []
    for index, line in enumerate(lines[:50]):
        for separator in (_NO_SEPARATOR, ",", ";", "\t", "|"):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if "prompt" in (columns := [_column(cell) for cell in cells]):
                headers.append((index, separator, columns))
    if not headers:
        raise InputError("it has no column named prompt; add a header row with one")
    # A title can read "Prompts" too, but it names fewer columns and stands higher.
    return max(headers, key=lambda h: (sum(map(bool, h[2])), len(h[2]), h[0]))


def _table_records(text: str) -> Records:
    lines = io.StringIO(text).readlines()
    index, separator, columns = _header(lines)
    if any(columns.count(name) > 1 for name in _COLUMNS.values()):
        raise InputError(f"line {index + 1} names a column twice; rename one")
    rows = csv.reader(lines[index + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            number = index + 1 + rows.line_num
            if any(cell.strip() for cell in row[len(columns) :]):
                raise InputError(
                    f"line {number} has more cells than the header; "
                    f"put quotes around a prompt that holds {separator!r}"
                )
            record = {name: cell for name, cell in zip(columns, row, strict=False) if name}
            if any(cell.strip() for cell in row) and _column(record.get("prompt", "")) != "prompt":
                yield number, record
    except csv.Error as error:
        raise InputError(f"line {index + 1 + rows.line_num}: {error}; check its quotes") from error


def _wanted(number: int, include: Any) -> tuple[Wanted, ...]:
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
            f'line {number} has an odd include; write [{{"class": "cat", "count": 1}}]'
        ) from error


def _entry(number: int, record: Mapping[str, Any]) -> Entry:
    prompt, negative, seed = (
        "" if record.get(key) is None else " ".join(str(record[key]).split())
        for key in ("prompt", "negative", "seed")
    )
    if not prompt:
        raise InputError(f"line {number} has an empty prompt; fill it in or delete the line")
    if seed and not re.fullmatch(r"\d{1,18}(\.0)?", seed):
        raise InputError(f"line {number} has the seed {seed!r}; write a whole number")
    try:
        check_length(prompt)
    except InputError as error:
        raise InputError(f"line {number}: {error}".rstrip(".")) from error
    first = int(seed.removesuffix(".0")) if seed else None
    return Entry(prompt, negative or None, first, _wanted(number, record.get("include")))


_READERS = {
    ".csv": _table_records,
    ".tsv": _table_records,
    ".jsonl": _json_records,
    ".ndjson": _json_records,
    ".json": _json_records,
}


def read_prompts(path: Path) -> list[Entry]:
    """Every prompt of the file, in order. Its ending says which kind it is."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over {MAX_BYTES // 2**20} MB; split it")
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        text = _FENCE.sub("", text)
        records = _READERS.get(path.suffix.lower(), _text_records)(text)
        entries = [_entry(number, record) for number, record in records]
        if not entries:
            raise InputError("it holds no prompt; write one a line")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {path}: it is not UTF-8 text; save it as UTF-8 text or CSV."
        ) from error
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    return entries
