"""`bentwood eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bentwood.cli import options
from bentwood.models import BUILTIN, DEFAULT_CRITIC, DEFAULT_FEATURES, DEFAULT_OBJECT_DETECTOR
from bentwood.models.card import builtin_card


@options.grouped("model", options.model_options)
def evaluate(
    model: options.Model,
    prompts: Annotated[
        str, Option(help="cc, mro, triples, or a text, CSV, GenEval or COCO captions file.")
    ] = "mro",
    out: options.Folder = Path("eval"),
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help="To compare with plain; may be repeated. By default all: guided, paper, "
            "no-boundary, no-enhance, no-smooth, attend-and-excite, structured, structured+guided. "
            "Your own is FILE.py:FUNCTION, which is run, or a folder of images.",
        ),
    ] = None,
    critic: Annotated[str, Option(help="A CLIP or SigLIP model, or 'none'.")] = DEFAULT_CRITIC,
    check: Annotated[
        str | None,
        Option(help="Who looks for the objects: critic, geneval or judge."),
    ] = None,
    object_detector: Annotated[
        str, Option(help="The Mask2Former or DETR model of the geneval check.")
    ] = DEFAULT_OBJECT_DETECTOR,
    reference: Annotated[
        Path | None, Option(help="A folder of real images, for the Fréchet distance.")
    ] = None,
    features: Annotated[str, Option(help="The model of that distance.")] = DEFAULT_FEATURES,
    curve: Annotated[int, Option(help="How many cases to generate at scales 2 to 10 too.")] = 0,
    limit: Annotated[int | None, Option(help="Use a fixed random sample of the prompts.")] = None,
    count: Annotated[int | None, Option(help="Images a prompt: 10 for mro, else 1.")] = None,
    seed: Annotated[int, Option(help="The first image's seed; the rest count up.")] = 0,
    batch: Annotated[int | None, Option(help="Images a call; fewer take less memory.")] = None,
    detector: options.DetectorFile = None,
) -> None:
    """Compare guidance and its peers with the plain model, and write a report.

    The same command resumes a stopped run.
    """
    from bentwood.evaluation.cases import cases_for
    from bentwood.evaluation.evaluate import evaluate
    from bentwood.evaluation.methods.choice import loaded

    card = builtin_card() if model.settings.model == BUILTIN else None
    cases = cases_for(prompts, card, seed=seed, count=count, limit=limit)
    given = model.settings.sampling
    given.update(methods=methods and loaded(methods, cases), source=prompts)
    given.update(detector=detector, curve=curve, batch=batch, reference=reference)
    given.update(check=check, object_detector=object_detector)
    given.update(critic=None if critic.lower() == "none" else critic, features=features)
    if outcome := evaluate(model.load(), cases, out, **given):
        print(outcome.verdict, outcome.report, sep="\n")
