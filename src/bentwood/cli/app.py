"""The `bentwood` command. Each subcommand imports torch only once it needs it."""

import atexit
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bentwood.cli.bend import bend
from bentwood.cli.detector import detector
from bentwood.cli.evaluate import evaluate
from bentwood.cli.evidence import export, measure
from bentwood.cli.generate import generate
from bentwood.cli.shell import run_lines
from bentwood.cli.startup import prepare_process, skip_teardown
from bentwood.cli.studio import studio
from bentwood.cli.study import study
from bentwood.core.errors import BentwoodError, memory_errors
from bentwood.core.messages import progress_bar, say
from bentwood.prompts import markup, parser

app = typer.Typer(
    help="Steer a frozen image generator from the inside.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("out")) -> None:
    """Show guidance and bending on the built-in models, offline."""
    # As torch is imported, it makes a folder for compiled code, unless it is given one that exists.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir())
    from bentwood.workflows.demo import bending_demo, guidance_demo, lora_demo, object_demo

    with progress_bar() as progress:
        file = guidance_demo(out, lambda jobs: progress.track(jobs, description="Generating"))
    print(file, bending_demo(out), object_demo(out), lora_demo(out), sep="\n")


@app.command()
def parse(
    prompt: Annotated[str, typer.Argument(help="A prompt, in English.", show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with ranges.")] = False,
) -> None:
    """List the objects that guidance would keep apart in PROMPT."""
    objects = parser.parse(prompt)
    for note in markup.unapplied(prompt):
        say(note)
    if as_json:
        print(json.dumps([asdict(obj) for obj in objects]))
        return
    for obj in objects:
        print(f"{obj.noun}: {obj.text}")
    if not objects:
        say("No objects found.")


@app.command()
def shell() -> None:
    """Run many commands, typed or piped in. Only the first waits for torch and diffusers."""
    raise typer.Exit(run_lines(run))


app.command()(studio)
app.command()(generate)
app.command("eval")(evaluate)
app.command()(measure)
app.command()(export)
app.command()(study)
app.add_typer(bend, name="bend")
app.add_typer(detector, name="detector")


def run(words: list[str] | None = None) -> int:
    """Run one command, by default the process's own, and return its status."""
    try:
        with memory_errors():
            app(words, prog_name="bentwood")
    except BentwoodError as error:
        say(f"Error: {error}")
        return 1
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise
        return stop.code or 0
    return 0


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    prepare_process()
    status = 1
    atexit.register(lambda: skip_teardown(status))  # the first in, so the last to run
    sys.exit(status := run())
