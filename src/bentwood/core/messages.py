"""Messages and progress go to standard error, so that standard output holds only results."""

import os
import sys
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def say(message: str) -> None:
    print(message, file=sys.stderr)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # rich 13 ends even a disabled bar with an empty line
    return Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )


def quiet_libraries() -> None:
    """Hide the libraries' advice to programmers. Call it before they are imported."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    warnings.filterwarnings("ignore", message=".*deprecated|torch.meshgrid")
