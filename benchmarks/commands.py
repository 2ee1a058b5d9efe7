"""Measure a command in a process of its own, or in a shell."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def peak_of(*args: str) -> tuple[float, float]:
    """The peak megabytes, and the seconds."""
    command, started = [sys.executable, "-m", "bentwood", *args], time.perf_counter()
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)
    if status:
        raise SystemExit(f"bentwood {' '.join(args)} failed.")
    return usage.ru_maxrss / 2**10, time.perf_counter() - started


@contextmanager
def shell() -> Iterator[Callable[[list[str]], None]]:
    """Yields a function that runs a command in one `bentwood shell`, and waits for its end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "bentwood", "shell"], text=True, **pipes) as child:

        def run(words: list[str]) -> None:
            print(shlex.join(words), "parse pear", sep="\n", file=child.stdin, flush=True)
            if "pear: pear\n" not in child.stdout:
                raise SystemExit(f"bentwood {shlex.join(words)} failed.")

        yield run
