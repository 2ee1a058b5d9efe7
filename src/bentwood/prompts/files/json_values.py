"""Prompts in JSON: strings or objects, a line each or in a list, or a COCO captions file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bentwood.core.errors import InputError
from bentwood.prompts.files.entries import Records, field_named, fields_named

_GAP = re.compile(r"(?:\s+|(?:#|//).*)*+")  # blanks and comments


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Values one after another, each with its first line. One may span many lines."""
    decoder, position, number = json.JSONDecoder(), 0, 1
    while (gap := _GAP.match(text, position)) and (start := gap.end()) < len(text):
        number += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and text[start] == "[":
                raise InputError(f"line {error.lineno} is not JSON: {error.msg}") from error
            raise InputError(f"line {number} is not JSON; write one object a line") from error
        yield number, value
        number += text.count("\n", start, position)


def json_records(text: str) -> Records:
    for number, value in _values(text):
        if isinstance(value, dict) and "prompt" not in map(field_named, value):
            value = value.get("annotations", value)  # a COCO captions file
        for index, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"entry {index}" if isinstance(value, list) else f"line {number}"
            given = item if isinstance(item, dict) else {"prompt": item}
            fields = fields_named(place, given)
            record = {name or key: given[key] for name, key in zip(fields, given, strict=True)}
            record.setdefault("prompt", record.get("caption"))
            if not (isinstance(record["prompt"], str) and record["prompt"].strip()):
                raise InputError(f'{place} has no prompt or caption; write {{"prompt": "..."}}')
            yield place, record
