"""Tables with a `prompt` column: under title rows, and several joined into one file."""

import re
import warnings
from contextlib import suppress
from typing import NamedTuple

from bentwood.core.errors import InputError
from bentwood.prompts.files.cells import NO_SEPARATOR, row_at
from bentwood.prompts.files.entries import COMMENT, Records, field_named, fields_named

MAX_TITLE_ROWS = 50
_LINE = re.compile(".*")
_FILLER = re.compile(r'([\s,;|]|"")*("?sep=.[\s,;"]*)?')  # an empty row, or Excel's hint
_TOTALS = re.compile(r"(?:(?:grand |sub-?)?totals?|sum):?[\W\d]*", re.IGNORECASE)


class Header(NamedTuple):
    line: str
    separator: str
    names: list[str]

    @property
    def known(self) -> int:
        return sum(field_named(name) is not None for name in self.names)

    @property
    def prompt_column(self) -> int:
        return [*map(field_named, self.names)].index("prompt")

    @property
    def may_be_title(self) -> bool:
        return self.known == 1 and self.names[self.prompt_column].lower() == "prompts"


def _header(line: str) -> Header | None:
    """The line as a header, if one of its cells names the prompt."""
    headers = []
    for separator in (NO_SEPARATOR, ",", ";", "\t", "|") if "prompt" in line.lower() else ():
        with suppress(InputError):
            names, _ = row_at(line, 0, separator, "")
            if "prompt" in map(field_named, names):
                headers.append(Header(line.strip(), separator, names))
    return max(headers, key=lambda header: (header.known, len(header.names)), default=None)


def _is_remark(line: str) -> bool:
    return bool(_FILLER.fullmatch(line) or COMMENT.match(line))


def _top(text: str) -> list[str]:
    return text.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]


def is_table(text: str) -> bool:
    """Whether a text file is a spreadsheet's export, and not one prompt a line."""
    lines = [line for line in _top(text) if not _is_remark(line)]
    for index, header in enumerate(map(_header, lines)):
        if header and (header.separator == "\t" or header.known > 1):
            return True
        if header and index == 0 and len(header.names) > 1 and ", " not in header.line:
            return True
    has_header = bool(lines) and field_named(lines[0]) == "prompt"
    return has_header and re.search(r'^"[^"\n]*$', text, re.MULTILINE) is not None


def _starts_table(place: str, found: Header, current: Header) -> bool:
    """Whether a row with a cell that reads "prompt" is the header of a further table."""
    shared = {name.lower() for name in found.names if name} & {*map(str.lower, current.names)}
    same_shape = (found.separator, len(found.names)) == (current.separator, len(current.names))
    if found.known > 1 or len(shared) > 1 or found.line == current.line:
        return True
    if current.separator == NO_SEPARATOR and ", " in found.line:
        return False  # tags
    if same_shape and not current.may_be_title and found.prompt_column != current.prompt_column:
        raise InputError(
            f"{place} may be a header or a row; give joined tables the same header, "
            "or reword its cell that reads 'prompt'"
        )
    return True


def _check_join(place: str, first: Header, second: Header, row: list[str], titled: bool) -> None:
    """`row` is the last before the second header, and may belong to a title instead."""
    row_is_title = titled and len(row) < len(first.names)
    if row_is_title or (first.may_be_title and first.names != second.names):
        raise InputError(
            f"the rows above the header in {place} may be a title or prompts; "
            "delete the title, or give joined tables the same header"
        )


def _check_row(place: str, row: list[str], line: str, header: Header) -> None:
    if line.endswith(header.line) and line.removesuffix(header.line)[-1:].strip(" \t,;|-_"):
        raise InputError(f"{place} ends in the header of a joined file; break the line before it")
    if any(row[len(header.names) :]):
        raise InputError(
            f"{place} has more cells than the header; "
            f"put quotes around a prompt that holds {header.separator!r}"
        )


def _first_header(text: str) -> tuple[int, Header]:
    """With the index of its line. A comment counts only where no other line does."""
    found = [(i, header) for i, header in enumerate(map(_header, _top(text))) if header]
    if not found:
        raise InputError("it has no column named prompt; add a header row with one")
    return min(found, key=lambda each: _is_remark(each[1].line) and each[1].known == 1)


def table_records(text: str) -> Records:
    index, header = _first_header(text)
    above = _top(text)[:index]
    if titles := [line for line in above if not _is_remark(line)]:
        warnings.warn(f"Took all above the header in line {index + 1} as a title.", stacklevel=1)
    position, number = sum(len(line) + 1 for line in above), index + 1
    fields: list[str | None] = []
    last_row: list[str] = []
    while position < len(text) and (match := _LINE.match(text, position)):
        line, place, end = match[0], f"line {number}", match.end() + 1
        # Under a column of numbers, "# 1,a cat" is a row.
        comment = COMMENT.match(line) and (fields[:1] == ["prompt"] or header.separator not in line)
        if fields and (comment or line in titles or _FILLER.fullmatch(line)):
            pass
        elif (found := _header(line)) and _starts_table(place, found, header):
            if last_row:
                _check_join(place, header, found, last_row, bool(titles))
            header, fields, last_row = found, fields_named(place, found.names), []
        else:
            last_row, end = row_at(text, position, header.separator, place)
            _check_row(place, last_row, line.rstrip(), header)
            if len(header.names) > 1 and _TOTALS.fullmatch(" ".join(last_row).strip()):
                warnings.warn(f"Took {place} as a row of totals, not a prompt.", stacklevel=1)
            elif any(last_row):
                yield place, {f: cell for f, cell in zip(fields, last_row, strict=False) if f}
        number += text.count("\n", position, end)
        position = end
