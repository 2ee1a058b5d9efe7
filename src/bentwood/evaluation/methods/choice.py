"""From what a user names to the methods of an evaluation."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError
from bentwood.evaluation.cases import Case
from bentwood.evaluation.methods.functions import Function, load_function
from bentwood.evaluation.methods.imported import Imported
from bentwood.evaluation.methods.table import METHODS, PLAIN, Method, method_named

AnyMethod = Method | Function | Imported
Given = str | Path | Callable[..., Any] | Function | Imported


def _own(given: Given, cases: Sequence[Case]) -> Function | Imported | None:
    """None for what may be a built-in method's name, which wins over a folder's."""
    if isinstance(given, Function | Imported):
        return given
    if callable(given):
        return Function(given)
    if not isinstance(given, str | Path):
        raise InputError(f"{given!r:.40} is no method; give a name, a function or a folder.")
    if isinstance(given, str) and given.partition(":")[0] in METHODS:
        return None
    if match := re.fullmatch(r"(.+\.py)(?::(.*))?", str(given)):
        return Function(load_function(Path(match[1]), match[2] or ""))
    if isinstance(given, Path) or re.search(r"[/\\]", given) or (given and Path(given).is_dir()):
        return Imported.open(Path(given), cases)
    return None


def methods_for(
    given: Sequence[Given],
    cases: Sequence[Case] = (),
    tuned: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, AnyMethod]:
    """The plain method, and then these. A user's method is numbered if its name is taken."""
    methods: dict[str, AnyMethod] = {}
    for item in (PLAIN, *given):
        if not (own := _own(item, cases)):
            methods[str(item)] = method_named(str(item), tuned)
        elif own not in methods.values():
            names = (own.name + f"-{number}" * (number > 1) for number in count(1))
            methods[next(name for name in names if name not in METHODS | methods)] = own
    if len(methods) < 2:
        raise InputError("There is nothing to compare plain with; name a method such as guided.")
    return methods


def loaded(given: Sequence[Given], cases: Sequence[Case]) -> list[Given]:
    """The same methods, checked and read, for use before a slow model is loaded."""
    return [name if isinstance(m, Method) else m for name, m in methods_for(given, cases).items()]
