"""Prompt files: text with a prompt a line, CSV with a `prompt` column, JSON, or COCO captions."""

import re
from pathlib import Path

from bentwood.core.errors import InputError
from bentwood.prompts.files.decoding import text_of
from bentwood.prompts.files.entries import Entry, Records, Wanted, entry_of
from bentwood.prompts.files.json_values import json_records
from bentwood.prompts.files.lines import line_records
from bentwood.prompts.files.tables import is_table, table_records

__all__ = ["Entry", "Wanted", "read_prompts"]

MAX_BYTES = 64 * 2**20
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around a list that was copied from a chat
_JSON_OBJECT = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:')


def _records(text: str, suffix: str) -> Records:
    if suffix in (".csv", ".tsv"):
        return table_records(text)
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON_OBJECT.match(text):
        return json_records(text)
    return table_records(text) if is_table(text) else line_records(text)


def read_prompts(path: Path) -> list[Entry]:
    """`read_prompts(Path("prompts.csv"))`: every prompt of the file, in order.

    What is passed over, such as a title or `--steps`, is named in a warning.

    Args:
        path: A file of one of the kinds in `docs/formats.md`.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over {MAX_BYTES // 2**20} MB; split it")
        records = _records(_FENCE.sub("", text_of(path)), path.suffix.lower())
        entries = [entry_of(place, record) for place, record in records]
        if not entries:
            raise InputError("it holds no prompt; write one a line")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from error
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    return entries
