"""`bentwood shell`: many commands in one process, which imports the libraries once."""

import gc
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from bentwood.core.messages import say

USAGE = 2  # the status of a command that is not understood


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  # it gives `input` a history

    say("Type a command, --help or exit. Only the first waits for the libraries.")
    while True:
        try:
            yield input("bentwood> ")
        except KeyboardInterrupt:
            print()
        except EOFError:
            print()
            return


def _words(line: str) -> list[str]:
    """Quoted as in a POSIX shell. Nothing is expanded, and `cat#2` opens no comment."""
    reader = shlex.shlex("" if line.lstrip().startswith("#") else line, posix=True)
    reader.whitespace_split, reader.commenters = True, ""
    reader.escape = "" if os.name == "nt" else reader.escape
    words = list(reader)
    return words[1:] if words[:1] == ["bentwood"] else words


def _free_models() -> None:
    gc.collect()
    gc.freeze()  # what is left is the libraries', and need not be searched again
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def run_lines(run: Callable[[list[str]], int]) -> int:
    """Run each line of standard input. A script ends at its first failure, with that status."""
    is_typed = sys.stdin.isatty()
    for line in _typed_lines() if is_typed else sys.stdin:
        try:
            words = _words(line.removeprefix("\N{BYTE ORDER MARK}"))
        except ValueError:
            say("Error: The line ends in an open quote or a backslash; put a command on one line.")
            status = USAGE
        else:
            if words == ["exit"]:
                break
            status = run(words) if words else 0
        sys.stdout.flush()
        if status and not is_typed:
            return status
        _free_models()
    return 0
