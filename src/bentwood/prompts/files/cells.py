"""A table's row as cells.

The `csv` module refuses `"STOP" on a sign`, or drops its quotes. Here a cell is quoted only when
the closing quote ends it, so tables that were written without quoting read too.
"""

import re
from functools import cache

from bentwood.core.errors import InputError

NO_SEPARATOR = "\x1f"  # a table of one column


@cache
def _cell(separator: str) -> re.Pattern[str]:
    end = re.escape(separator) + r"\n"
    return re.compile(rf' *"((?:[^"]++|"")*+)" *(?![^{end}])|([^{end}]*)')


def _has_unclear_quotes(cell: str, separator: str) -> bool:
    if not cell.startswith('"'):
        return False
    enclosed = cell.endswith('"') and (separator != "\t" or '\\"' in cell)
    return enclosed or cell.count('"') % 2 == 1


def row_at(text: str, start: int, separator: str, place: str) -> tuple[list[str], int]:
    """The cells of the row that begins at `start`, and where the next row begins."""
    cells: list[str] = []
    while match := _cell(separator).match(text, start):
        quoted, plain = match.groups()
        if quoted is None and _has_unclear_quotes(plain.strip(), separator):
            raise InputError(f"{place} has the cell {plain[:40]!r}; check its quotes")
        cells.append((plain if quoted is None else quoted.replace('""', '"')).strip())
        start = match.end() + 1
        if not text.startswith(separator, match.end()):
            break
    return cells, start
