"""A prompt a line, with comments, and with options as A1111, kohya and Midjourney write them."""

import re
import warnings

from bentwood.core.errors import InputError
from bentwood.prompts.files.entries import COMMENT, Records, field_named

_OPTION = r"--[a-zA-Z][\w-]*"
# Elsewhere than at the start, only a known name tells an option from a dash in prose.
_FIRST_OPTION = re.compile(
    rf"^{_OPTION}|(?<=\s)--(?:prompt|neg\w*(?:-prompt)?|no|seed|steps|cfg\w*|width|height"
    r"|sampler\w*|ar|aspect|chaos|niji|style|stylize|[dhlnqsvw])(?![^\s=])"
)
_WORD = re.compile(
    rf"(?P<option>{_OPTION})(?:=|(?!\S))"
    r"""|(?P<quoted>"(?:\\.|[^"\\])*"|“[^”]*”|'.*?')(?=\s+--|\s*$)|\S+"""
)
_SHORT_NAMES = {"--n": "negative", "--no": "negative", "--d": "seed"}
_EXCEL_CELL = re.compile(r'"(?=.*(?:,|""))((?:[^"]|"")*)"')
_HASHTAG = re.compile(r"#+(?![\da-fA-F]{6}\b)[^\W\d]")
_IMAGE_INFO = re.compile(r"negative[ _]prompt:|steps: \d+,|seed: \d+$", re.IGNORECASE)


def _options(place: str, text: str) -> list[tuple[str, list[str]]]:
    """Each option with its words. A quoted value is one word."""
    options: list[tuple[str, list[str]]] = []
    for word in _WORD.finditer(text):
        if word["option"]:
            options.append((word["option"], []))
        elif not options:
            raise InputError(f"{place} opens with {word[0][:40]!r}; write --prompt before a text")
        elif word["quoted"] and not options[-1][1]:
            options[-1][1].append(word[0][1:-1].replace('\\"', '"'))
        else:
            options[-1][1].append(word[0])
    return options


def _record(place: str, line: str, ignored: dict[str, str]) -> dict[str, str]:
    """The line's fields. Its other options are added to `ignored`, with their first place."""
    if not (first := _FIRST_OPTION.search(line)):
        return {"prompt": line}
    record = {"prompt": line[: first.start()]} if first.start() else {}
    for option, words in _options(place, line[first.start() :]):
        name, value = _SHORT_NAMES.get(option) or field_named(option), " ".join(words)
        unclosed = len(words) > 1 and value.count('"') % 2
        if unclosed or (len(words) > 1 and not name):
            raise InputError(f"{place} is unclear after {option}; put its value in quotes")
        if name in record:
            raise InputError(f"{place} gives the {name} twice; keep one")
        if name:
            record[name] = value
        else:
            ignored.setdefault(option, place)
    return record


def _check_clear(place: str, line: str) -> None:
    if _HASHTAG.match(line):
        raise InputError(
            f"{place} may be a comment or a prompt; write '# ' before a comment, "
            "or --prompt before a prompt"
        )
    if _IMAGE_INFO.match(line):
        raise InputError(
            f"{place} holds an image's settings; write them on its prompt's line, "
            'as --negative_prompt "blur" --seed 7'
        )
    if "\t" in line and not _FIRST_OPTION.search(line):
        raise InputError(f"{place} has columns; add a header row that names one of them prompt")


def line_records(text: str) -> Records:
    lines = [(f"line {n}", line.strip()) for n, line in enumerate(text.split("\n"), 1)]
    lines = [(place, line) for place, line in lines if line and not COMMENT.match(line)]
    ignored: dict[str, str] = {}
    for place, line in lines:
        if field_named(line) == "prompt":
            if field_named(lines[0][1]) == "prompt":
                continue
            raise InputError(f"{place} may be a header; delete it, or the title above it")
        if cell := _EXCEL_CELL.fullmatch(line):
            line = cell[1].replace('""', '"')
        _check_clear(place, line)
        yield place, _record(place, line, ignored)
    if ignored:
        names = ", ".join(f"{option} ({place})" for option, place in ignored.items())
        warnings.warn(
            f"Ignored {names}; a line sets only its prompt, negative prompt and seed.", stacklevel=1
        )
