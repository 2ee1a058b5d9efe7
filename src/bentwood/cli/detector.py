"""`bentwood detector train` and `bentwood detector eval`."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option, Typer

from bentwood.cli import options
from bentwood.core.errors import InputError
from bentwood.prompts.files import read_prompts

detector = Typer(help="Train and measure a detector for your own model.", no_args_is_help=True)


class Data(NamedTuple):
    coco: Annotated[Path | None, Option(help="A COCO instances file.")] = None
    images: Annotated[Path | None, Option(help="The folder of that file's images.")] = None
    prompts: Annotated[Path | None, Option(help="A file of prompts with several objects.")] = None
    seed: Annotated[int, Option(help="Of the noise, and of the data's order.")] = 0

    def open(self) -> dict[str, Any]:
        if (self.coco is None) != (self.images is None):
            raise InputError("--coco and --images go together; give both.")
        texts = [entry.prompt for entry in read_prompts(self.prompts)] if self.prompts else None
        from bentwood.training.detectors.coco import Coco

        coco = Coco(self.coco, self.images, self.seed) if self.coco and self.images else None
        return {"coco": coco, "prompts": texts, "seed": self.seed}


@detector.command()
@options.grouped("model", options.model_options, steps="sampling_steps")
@options.grouped("data", Data)
def train(
    model: options.Model,
    data: Data,
    out: Annotated[Path, Option(help="The file to write.")] = Path("detector.safetensors"),
    steps: Annotated[int | None, Option(help="Training steps; 2000 by default.")] = None,
    pictures: Annotated[
        int | None, Option(help="How many to compute maps for; by default it follows --steps.")
    ] = None,
    preset: Annotated[str, Option(help="default or paper.")] = "default",
    cache: Annotated[Path | None, Option(help="The maps' folder; beside --out by default.")] = None,
) -> None:
    """Train on a COCO data set, or with --prompts on the model's own images.

    The same command resumes a stopped run.
    """
    if (data.coco is None) == (data.prompts is None):
        raise InputError("Say what to learn from: either --coco and --images, or --prompts.")
    given = data.open()
    given.update(steps=steps, pictures=pictures, preset=preset, cache=cache)
    from bentwood.workflows.train_detector import train_detector

    if train_detector(model.load(), out, **given, **model.settings.sampling):
        print(out)


@detector.command("eval")
@options.grouped("model", options.model_options, steps="sampling_steps")
@options.grouped("data", Data)
def evaluate(
    model: options.Model,
    data: Data,
    detectors: Annotated[
        list[str] | None,
        Option("--detector", help="One to measure beside the untrained; may be repeated."),
    ] = None,
    out: options.Folder = Path("out"),
    count: Annotated[int, Option(help="The most images to measure mAP on.")] = 500,
    runs: Annotated[int, Option(help="The most runs to follow over the steps.")] = 50,
) -> None:
    """Measure mAP at each noise level on --coco, and the overlap with the final box over the steps.

    The overlap is measured on --prompts, or else on the data set's labels.
    """
    if data.coco is None and data.prompts is None:
        raise InputError("Say what to measure on: --coco and --images, --prompts, or both.")
    given = data.open()
    from bentwood.detection.files import load_detector
    from bentwood.evaluation.detectors import DetectorTest

    loaded = {name: load_detector(name) for name in detectors or ()}
    test = DetectorTest(loaded, count=count, runs=runs, **given)
    figures = test.run(model.load(), model.settings.sampling)
    print(figures.tables(), *figures.save(out, model.settings.record), sep="\n")
