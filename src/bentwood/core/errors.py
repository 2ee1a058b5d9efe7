"""The errors that a user can cause. Each message is one line that names the remedy."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

# Torch has an error class for CUDA alone; the CPU and MPS raise a RuntimeError in these words.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc")


class BentwoodError(Exception):
    """Base of every error that a user can cause."""


class InputError(BentwoodError, ValueError):
    """A prompt, an option or a file is not usable as given."""


class UnsupportedError(BentwoodError):
    """This model, or this way of calling it, cannot be steered."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def check_whole(what: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, int) and low <= value <= high):
        raise InputError(f"{what} is {value!r}; give a whole number from {low:,} to {high:,}.")


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is among `choices`, and name them: all, or the nearest of many."""
    if isinstance(value, str) and value in choices:
        return
    if len(choices) <= 11:
        raise InputError(f"There is no {what} {value!r}; use {', '.join(map(repr, choices))}.")
    nearest = ", ".join(map(repr, get_close_matches(str(value), list(choices), cutoff=0)))
    raise InputError(f"There is no {what} {value!r}; the nearest are {nearest}.")


def extra(module: str, name: str) -> Any:
    """Import a library that only the extra `name` installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"This needs {module.split('.')[0]}; pip install 'bentwood[{name}]'."
        ) from error


@contextmanager
def memory_errors() -> Iterator[None]:
    """If memory runs out, name the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        raise InputError(
            "Memory ran out; try a smaller size or batch, --dtype bf16, or on a GPU --offload."
        ) from error
