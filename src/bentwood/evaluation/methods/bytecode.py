"""What a piece of code says, and which files it imports, without running it."""

import dis
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from types import CodeType
from typing import Any

# Where a class or a module lies, and what is said about it, do not change what it does.
INCIDENTAL = {"__module__", "__doc__", "__firstlineno__", "__slotnames__", "__dataclass_fields__"}
# Deferred annotations hold the class's whole namespace, and are cached when first read.
INCIDENTAL |= {"__annotate_func__", "__annotations_cache__"}

Instruction = tuple[str, Any]
Filter = Callable[[str, str], bool]  # whether to follow a module, by its name and its place


def instructions(code: CodeType) -> Iterator[Instruction]:
    """Without line numbers or docstrings, and with those of the functions and classes inside."""
    listed = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for instruction, following in zip_longest(listed, listed[1:]):
        if following and following.opname == "STORE_NAME" and following.argval in INCIDENTAL:
            continue
        if isinstance(instruction.argval, CodeType):
            yield from instructions(instruction.argval)
        elif instruction.opcode in dis.hasconst:  # `argval` lacks a call's keywords
            yield instruction.opname, code.co_consts[instruction.arg or 0]
        else:
            yield instruction.opname, instruction.argval


def _roots(top: str, wanted: Filter) -> list[Path]:
    """The folders that hold a top-level module or package."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if place and wanted(top, place)]


def _module_files(root: Path, name: str) -> Iterator[Path]:
    """A module's file, after those of its packages."""
    for part in name.split("."):
        root = root / part
        files = (root / "__init__.py", *(Path(f"{root}{suffix}") for suffix in all_suffixes()))
        yield from filter(Path.is_file, files)


def _imports(code: Sequence[Instruction], file: Path, wanted: Filter) -> Iterator[Path]:
    for index, (operation, name) in enumerate(code):
        if operation == "IMPORT_NAME":
            module, level = name, code[index - 2][1]
            roots = file.parents[level - 1 : level] if level else _roots(name.split(".")[0], wanted)
        if operation in ("IMPORT_NAME", "IMPORT_FROM"):  # what is taken may be a module too
            dotted = module if operation == "IMPORT_NAME" else f"{module}.{name}"
            yield from (found for root in roots for found in _module_files(root, dotted))


def imported_code(code: Sequence[Instruction], file: Path, wanted: Filter) -> list[Any]:
    """The instructions of each module that this code imports, and of those that they import."""
    read: dict[Path, list[Instruction]] = {}
    left = list(_imports(code, file, wanted))
    while left:
        if (file := left.pop()) not in read:
            try:
                read[file] = list(instructions(compile(file.read_bytes(), file, "exec")))
            except (SyntaxError, ValueError):  # a compiled module, or a broken one
                read[file] = [("BYTES", file.read_bytes())]
            left += _imports(read[file], file, wanted)
    return list(read.values())
