"""`bentwood detector train` and `bentwood detector eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from bentwood.cli import options
from bentwood.core.errors import InputError
from bentwood.models import DEFAULT_MODEL
from bentwood.prompts.files import read_prompts

detector = Typer(help="Train and measure a detector for your own model.", no_args_is_help=True)

CocoFile = Annotated[Path | None, Option(help="A COCO instances file.")]
Images = Annotated[Path | None, Option(help="The folder of that file's images.")]
Prompts = Annotated[Path | None, Option(help="A file of prompts with two or more objects.")]


def _texts(prompts: Path | None) -> list[str] | None:
    return [entry.prompt for entry in read_prompts(prompts)] if prompts else None


def _check_pair(coco: Path | None, images: Path | None) -> None:
    if (coco is None) != (images is None):
        raise InputError("--coco and --images go together; give both.")


@detector.command()
def train(
    out: Annotated[Path, Option(help="The file to write.")] = Path("detector.safetensors"),
    model: options.Model = DEFAULT_MODEL,
    coco: CocoFile = None,
    images: Images = None,
    prompts: Prompts = None,
    steps: Annotated[int | None, Option(help="Training steps; 2000 by default.")] = None,
    pictures: Annotated[
        int | None, Option(help="How many to compute maps for; by default it follows --steps.")
    ] = None,
    preset: Annotated[str, Option(help="default or paper.")] = "default",
    seed: Annotated[int, Option(help="Of the noise, and of the data's order.")] = 0,
    cache: Annotated[Path | None, Option(help="The maps' folder; beside --out by default.")] = None,
    size: options.Size = None,
    sampling_steps: options.Steps = None,
    scale: options.Scale = None,
    scheduler: options.Scheduler = None,
    lora: options.Loras = None,
    dtype: options.Dtype = None,
    device: options.Device = None,
    offload: options.Offload = False,
) -> None:
    """Train on a COCO data set, or with --prompts on the model's own pictures.

    The same command resumes a stopped run.
    """
    _check_pair(coco, images)
    if (coco is None) == (prompts is None):
        raise InputError(
            "Say what to learn from: either --coco FILE --images DIR, or --prompts FILE."
        )
    texts = _texts(prompts)
    base = options.shot(model, size, sampling_steps, scale, scheduler, lora, dtype)
    from bentwood.detection.coco import Coco
    from bentwood.workflows.train_detector import train_detector

    data = Coco(coco, images, seed) if coco and images else None
    trained = train_detector(
        base.pipeline(device, offload),
        out,
        coco=data,
        prompts=texts,
        steps=steps,
        pictures=pictures,
        preset=preset,
        seed=seed,
        cache=cache,
        **base.sampling,
    )
    if trained:
        print(out)


@detector.command("eval")
def evaluate(
    model: options.Model = DEFAULT_MODEL,
    detectors: Annotated[
        list[str] | None,
        Option("--detector", help="One to measure beside the untrained; may be repeated."),
    ] = None,
    coco: CocoFile = None,
    images: Images = None,
    prompts: Prompts = None,
    out: options.Folder = Path("out"),
    count: Annotated[int, Option(help="The most images to measure mAP on.")] = 500,
    runs: Annotated[int, Option(help="The most runs to follow over the steps.")] = 50,
    seed: Annotated[int, Option(help="Of the noise, and of the data's order.")] = 0,
    size: options.Size = None,
    sampling_steps: options.Steps = None,
    scale: options.Scale = None,
    scheduler: options.Scheduler = None,
    lora: options.Loras = None,
    dtype: options.Dtype = None,
    device: options.Device = None,
    offload: options.Offload = False,
) -> None:
    """Measure mAP at each noise level on --coco, and the overlap with the final box over the steps.

    The overlap is measured on --prompts, or else on the data set's labels.
    """
    _check_pair(coco, images)
    if coco is None and prompts is None:
        raise InputError(
            "Say what to measure on: --coco FILE --images DIR, --prompts FILE, or both."
        )
    texts = _texts(prompts)
    base = options.shot(model, size, sampling_steps, scale, scheduler, lora, dtype)
    from bentwood.detection.coco import Coco
    from bentwood.detection.files import load_detector
    from bentwood.evaluation.detectors import DetectorTest

    loaded = {name: load_detector(name) for name in detectors or ()}
    test = DetectorTest(
        loaded, Coco(coco, images, seed) if coco and images else None, texts, count, runs, seed
    )
    figures = test.run(base.pipeline(device, offload), base.sampling)
    print(figures.tables(), *figures.save(out, base.settings), sep="\n")
