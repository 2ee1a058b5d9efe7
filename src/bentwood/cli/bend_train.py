"""`bentwood bend train`."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from bentwood.cli.bend_options import CriticName, Subject, number_pair
from bentwood.cli.options import grouped, sampling_options
from bentwood.core.errors import InputError
from bentwood.prompts.bend_texts import weighted, weighted_texts
from bentwood.prompts.parser import check_length
from bentwood.workflows.settings import GenerationSettings


class RecipeOptions(NamedTuple):
    layer: Annotated[str | None, Option(help="See `bend layers`; or unet or transformer.")] = None
    preset: Annotated[str, Option(help="default, material or paper.")] = "default"
    critic: CriticName = None
    steps: Annotated[int | None, Option(help="Training steps.")] = None
    batch: Annotated[int | None, Option(help="Images a step.")] = None
    rate: Annotated[float | None, Option(help="The learning rate.")] = None
    loss: Annotated[str | None, Option(help="distance or infonce.")] = None
    temperature: Annotated[float | None, Option(help="InfoNCE's temperature.")] = None
    activation: Annotated[str | None, Option(help="relu or sine.")] = None
    coordinates: Annotated[str | None, Option(help="none, xy or xyr.")] = None
    sort: Annotated[str | None, Option(help="none, width, height or both.")] = None
    steepness: Annotated[float | None, Option(help="The sorting network's steepness.")] = None
    hidden: Annotated[int | None, Option(help="The module's hidden channels.")] = None
    structure: Annotated[float | None, Option(help="How firmly edges are kept; 0 is off.")] = None
    variety: Annotated[float | None, Option(help="How firmly images stay apart; 0 is off.")] = None
    seed: Annotated[int, Option(help="The training's seed.")] = 0
    dtype: Annotated[str | None, Option(help="To train in: fp32, or bf16 where it is fast.")] = None


@grouped("subject", Subject, dtype="model_dtype")
@grouped("settings", sampling_options, steps="sampling_steps")
@grouped("recipe", RecipeOptions)
def train(
    subject: Subject,
    settings: GenerationSettings,
    recipe: RecipeOptions,
    prompts: Annotated[
        list[str] | None, Argument(help="Each is TEXT or TEXT::WEIGHT.", show_default=False)
    ] = None,
    image: Annotated[
        list[str] | None, Option(help="An image as a prompt: FILE or FILE::WEIGHT.")
    ] = None,
    negative: Annotated[
        list[str] | None, Option(help="What to move away from: TEXT or TEXT::WEIGHT.")
    ] = None,
    sample: Annotated[
        list[str] | None,
        Option(
            help="A prompt for --model, or a photograph or folder for --autoencoder; repeatable."
        ),
    ] = None,
    noise: Annotated[
        str | None, Option(help="The levels at which a denoiser's bend acts; 0:500.")
    ] = None,
    out: Annotated[Path, Option(help="A .safetensors file, or a folder.")] = Path("out"),
) -> None:
    """Train a bend toward PROMPTS.

    Ctrl-C keeps the work so far, and the same command resumes a stopped run.
    """
    if not (prompts or image):
        raise InputError("Say what to bend toward: give a PROMPT or --image FILE.")
    if out.suffix.lower() in (".pt", ".pth", ".png", ".ckpt", ".bin"):
        raise InputError(f"--out is {out}; name a .safetensors file or a folder.")
    for text in (*(prompts or ()), *(negative or ()), *(sample or ())):
        check_length(text)
    texts = weighted_texts(prompts or (), 1)
    files = [(Path(name), weight) for name, weight in (weighted(each, 1) for each in image or ())]
    levels = number_pair(noise, "--noise 0:500") if noise else None
    if not (subject.model or subject.autoencoder) and (sample or levels or settings.sampling):
        raise InputError(
            "--sample, --noise and the sampling options go with --model or --autoencoder."
        )
    network = subject.open()
    from bentwood.hosts.diffusers.parts import pipeline_part
    from bentwood.training.bends.objectives import NEGATIVE_WEIGHT
    from bentwood.workflows.train_bend import bend_name, sampled, train_bend

    away = weighted_texts(negative or (), NEGATIVE_WEIGHT)
    options: dict[str, Any] = recipe._asdict() | {"negative": away}
    if subject.model:
        network = pipeline_part(network, sample, recipe.layer, levels, **settings.sampling)
    else:
        network = sampled(network, sample, levels, settings.sampling)
    if out.suffix.lower() != ".safetensors":
        out = out / bend_name(network, [*texts, *files], options | subject.loading)
    preview = out.with_suffix(".preview.png")
    bend = train_bend(network, [*texts, *files], checkpoint=out, preview=preview, **options)
    if out.exists():
        print(out, preview, sep="\n")
    if (record := bend.stages[0].recipe)["done"] < record["steps"]:
        raise Exit(130)
