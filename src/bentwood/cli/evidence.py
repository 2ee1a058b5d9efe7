"""`bentwood measure` and `bentwood export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bentwood.cli import options
from bentwood.core.messages import say
from bentwood.models import DEFAULT_CRITIC


@options.grouped("model", options.model_options)
def measure(
    model: options.Model,
    out: options.Folder = Path("measure"),
    minutes: Annotated[float, Option(help="How long to generate for.")] = 10,
    critic: Annotated[str, Option(help="A CLIP or SigLIP model, or 'none'.")] = DEFAULT_CRITIC,
    batch: Annotated[int | None, Option(help="Images a call; fewer take less memory.")] = None,
    detector: options.DetectorFile = None,
) -> None:
    """Measure guidance's gain, spoilage, time and memory on a model, for a bug report.

    The same command again adds more images.
    """
    from bentwood.evaluation.measure import measure

    given = model.settings.sampling
    given.update(critic=None if critic.lower() == "none" else critic, detector=detector)
    if file := measure(model.load(), out, minutes=minutes, batch=batch, **given):
        say(f"The images are in {file.with_name('report.html')}.")
        print(file.read_text("utf-8"), file, sep="\n")


def export(
    layout: Annotated[str, Option(help="geneval, or compbench for T2I-CompBench.")],
    folder: Annotated[Path, Argument(help="The folder of a finished evaluation.")] = Path("eval"),
    out: Annotated[Path | None, Option(help="A new folder; by default FOLDER/LAYOUT.")] = None,
) -> None:
    """Copy an evaluation's images into a folder for each method, as an official scorer reads it."""
    from bentwood.evaluation.export import export

    print(*export(folder, layout, out or folder / layout), sep="\n")
