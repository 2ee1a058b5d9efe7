"""Train a bend, with progress, previews and a checkpoint."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from bentwood.bending.bend import Bend
from bentwood.core.errors import InputError, memory_errors
from bentwood.core.files import claimed
from bentwood.core.messages import duration, progress_bar, say
from bentwood.core.runs import SECONDS_BETWEEN_SAVES, result_name
from bentwood.hosts.diffusers.autoencoder import Autoencoder
from bentwood.hosts.diffusers.families import is_pipeline
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.media.images import is_done, save_image
from bentwood.models.critics import Critic
from bentwood.models.image_model import ImageModel
from bentwood.models.origin import Origin
from bentwood.training.bends.objectives import Prompts, read_targets
from bentwood.training.bends.presets import checked_changes, choose_recipe
from bentwood.training.bends.training import Progress, Training
from bentwood.workflows.render import strength_sheet

PREVIEW_SEEDS = range(6)


def _keep(generator: ImageModel, now: Progress, file: Path | None, preview: Path | None) -> None:
    if file:
        now.save(file)
    if preview:
        page = strength_sheet(generator, now.bend, PREVIEW_SEEDS, (0, 1))
        save_image(page, preview, now.bend.stages[0].recipe)


def _run(
    training: Training,
    critic: Critic | None,
    file: Path | None,
    sheet: Path | None,
    on_step: Callable[[Progress], None] | None,
) -> None:
    first, recipe = training.progress.done, training.recipe
    try:
        with progress_bar() as bar:
            task = bar.add_task("Training", total=recipe.steps, completed=first)
            saved, last = -float("inf"), time.monotonic()
            for now in training.run(critic):
                if now.done == first + 2 < recipe.steps:  # the first step also warms up
                    left = duration((time.monotonic() - last) * (recipe.steps - now.done))
                    say(f"Bending {training.layer.name} for {recipe.steps} steps: about {left}.")
                    if sheet:
                        say(f"Watch it in {sheet}.")
                bar.update(task, completed=now.done, description=f"Loss {now.loss:.3f}")
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    _keep(training.model, now, file, sheet)
                    saved = time.monotonic()
                if on_step:
                    on_step(now)
                last = time.monotonic()
    except KeyboardInterrupt:
        say(f"Stopped after {training.progress.done} of {recipe.steps} steps; those are kept.")
    finally:
        if training.progress.done or (file and file.exists()):
            _keep(training.model, training.progress, file, sheet)


def sampled(
    model: ImageModel, samples: Sequence[Any] | None, noise: Any, sampling: Mapping[str, Any]
) -> ImageModel:
    """An autoencoder with these samples. No other model of images takes any."""
    if isinstance(model, Autoencoder) and not noise:
        return model.sampling(samples, **sampling)
    if isinstance(model, Autoencoder):
        raise InputError("noise is for a pipeline's denoiser; drop it.")
    if samples or noise or sampling:
        raise InputError("samples, noise and sampling are for a pipeline; drop them.")
    return model


def bend_name(generator: ImageModel, prompt: Prompts, options: dict[str, Any]) -> str:
    """A file name that only this training has."""
    records = [target.record for target in read_targets(prompt)]
    settings = options | {"targets": records, "generator": Origin.of(generator).weights}
    settings |= generator.settings
    return f"{result_name(str(records[0].get('text', 'image')), settings)}.safetensors"


@memory_errors("train with a smaller batch or size, on a later layer, or in half precision")
def train_bend(
    generator: Any,
    prompt: Prompts,
    *,
    samples: Sequence[Any] | None = None,
    noise: tuple[float, float] | None = None,
    sampling: Mapping[str, Any] | None = None,
    negative: Prompts = (),
    layer: str | None = None,
    preset: str = "default",
    critic: str | Path | Critic | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    preview: str | Path | None = None,
    on_step: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Bend:
    """`train_bend(generator, "stained glass")` trains a module that pulls its images that way.

    Args:
        generator: a `Generator`, an autoencoder, or a stock pipeline.
        prompt: a text, an image, a loss function, or a list of these; each may have a weight.
        samples, sampling: the prompts that a pipeline trains on, and its keywords for them; or
            an autoencoder's photographs (files, folders or PIL images), and their height and width.
        noise: the two levels between which a denoiser's bend acts.
        negative: what to move away from.
        layer: by default a suitable one; "unet" or "transformer" is a pipeline's denoiser.
        preset, critic, seed, options: the recipe, and changes to it.
        checkpoint, preview: files to keep up to date. The same call resumes from its checkpoint.
        on_step: gets each step's `Progress`. Ctrl-C returns the bend as it stands.
    """
    if isinstance(generator, ImageModel):
        generator = sampled(generator, samples, noise, sampling or {})
    if not (isinstance(generator, ImageModel) or is_pipeline(generator)):
        raise InputError(
            f"{type(generator).__name__} is not a generator; pass a diffusers pipeline, or "
            "bentwood.Generator(module, latents=..., output_range=...)."
        )
    targets = read_targets(prompt, negative)
    has_critic = not all(callable(target.what) for target in targets)
    loaded = critic if isinstance(critic, Critic) else None
    if loaded and options.get("dtype"):
        raise InputError("A loaded critic has its dtype already; give dtype to Critic instead.")
    options["critic"] = loaded.name if loaded else critic
    changes = checked_changes(preset, options, has_critic)
    file, sheet = (Path(path).expanduser() if path else None for path in (checkpoint, preview))
    if is_pipeline(generator):
        generator = pipeline_part(generator, samples, layer, noise, **(sampling or {}))
    recipe = choose_recipe(generator, layer, preset, changes, has_critic)

    @cache
    def load_critic() -> Critic | None:
        if loaded or not has_critic:
            return loaded
        return Critic(recipe.critic, device=str(generator.device), dtype=recipe.dtype)

    training = Training(generator, targets, recipe, layer, seed)
    with claimed(file) if file else nullcontext():
        if sheet:
            is_done(sheet)
        if file and file.exists():
            training.resume(file, load_critic)
            say(f"{file} already has {training.progress.done} of {recipe.steps} steps.")
        if training.progress.done == recipe.steps:
            _keep(generator, training.progress, None, sheet)
        else:
            _run(training, load_critic(), file, sheet, on_step)
    return training.progress.bend
