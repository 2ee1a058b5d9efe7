"""The errors that a user can cause. Each message is one line that names the remedy."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

# Torch has an error class for CUDA's allocator alone; the rest tell it in these words.
_NO_MEMORY = re.compile(
    "out of memory|can(no|')t allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED"
    "|invalid buffer size|paging file is too small",
    re.IGNORECASE,
)
_SMALLER = "try a smaller size or batch, --dtype bf16, or on a GPU --offload"


class BentwoodError(Exception):
    """Base of every error that a user can cause."""


class InputError(BentwoodError, ValueError):
    """A prompt, an option or a file is not usable as given."""


class UnsupportedError(BentwoodError):
    """This model, or this way of calling it, cannot be steered."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it. Libraries wrap the telling one in a vaguer one."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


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


def _is_memory(error: BaseException) -> bool:
    worded = isinstance(error, RuntimeError | OSError) and _NO_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(worded)


@contextmanager
def memory_errors(remedy: str | None = None) -> Iterator[None]:
    """If memory runs out, name the remedy. One that is given replaces an inner block's."""
    try:
        yield
    except Exception as error:
        told = isinstance(error, BentwoodError) and not remedy
        if told or not any(map(_is_memory, causes(error))):
            raise
        raise InputError(f"Memory ran out; {remedy or _SMALLER}.") from error
