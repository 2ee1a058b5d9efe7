"""The one seeded call of a stock pipeline, and its batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bentwood.core.errors import memory_errors
from bentwood.core.hooks import wrapped
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import card_of
from bentwood.hosts.diffusers.weighting import weighted
from bentwood.models.image_model import check_finite

MOST_PIXELS, MOST_IMAGES = 4 * 512**2, 16  # in one call


class Output(NamedTuple):
    images: Any  # as the `output_type` asks
    blocked: list[bool]  # whether the model's safety checker blacked each one out
    notes: list[str]


def with_defaults(pipe: Any, options: Mapping[str, Any], steps: int = 20) -> dict[str, Any]:
    """A call's options, with the size and the steps filled in."""
    family, card = family_of(pipe), card_of(pipe)
    defaults = family.defaults(steps) | (card.sampling if card else {})
    return family.keywords(defaults | dict(options))


def batch_size(size: tuple[int, int]) -> int:
    """How many images of this size one call should take."""
    return min(max(MOST_PIXELS // (size[0] * size[1]), 1), MOST_IMAGES)


def batches[T](work: Iterable[T], size: tuple[int, int]) -> Iterator[list[T]]:
    items = iter(work)
    while group := list(islice(items, batch_size(size))):
        yield group


def generate(
    pipe: Any,
    prompts: Sequence[str],
    seeds: Iterable[int],
    on_step: Callable[[float], Any] | None = None,
    literal: bool = False,
    call: Callable[..., Any] | None = None,
    **options: Any,
) -> Output:
    """An image for each prompt. Its noise comes from the CPU, so a seed is the same on any device.

    `on_step` gets the share that is done, in place of the pipeline's own progress bar.
    Weights, BREAK and long prompts are applied, unless `literal`. The longest text of a call sets
    the length of all, which changes the shorter prompts' images. `call` is called in the
    pipeline's place.
    """
    family, notes = family_of(pipe), []
    options = family.keywords(options)
    negative = options.pop("negative_prompt", None)
    if negative and family.applies_negative(options):
        options["negative_prompt"] = (
            [negative] * len(prompts) if isinstance(negative, str) else negative
        )
    elif negative:
        notes.append("The negative prompt is not applied by this distilled model.")

    def after_step(index: int) -> None:
        if on_step:
            on_step((index + 1) / getattr(pipe, "num_timesteps", len(pipe.scheduler.timesteps)))

    def postprocess(original: Any, images: Tensor, *args: Any, **kwargs: Any) -> Any:
        check_finite(images, pipe.components)  # else they would come out black
        return original(images, *args, **kwargs)

    options |= family.step_callback(after_step) if on_step else {}
    noise = [torch.Generator().manual_seed(seed) for seed in seeds]
    config = getattr(pipe, "_progress_bar_config", {})
    pipe.set_progress_bar_config(disable=True)
    texts = [*prompts, *options.get("negative_prompt", ())]
    try:
        with (
            memory_errors(),
            wrapped(pipe.image_processor, "postprocess", postprocess),
            nullcontext(list[str]()) if literal else weighted(family, texts) as unapplied,
        ):
            output = (call or pipe)(generator=noise, **family.call(list(prompts), options))
    finally:
        pipe.set_progress_bar_config(**config)
    guided = getattr(pipe, "do_classifier_free_guidance", options.get("guidance_scale", 2) > 1)
    if "negative_prompt" in options and not (guided or "true_cfg_scale" in options):
        notes.append("The negative prompt is not applied at a scale of 1 or less.")
    blocked = getattr(output, "nsfw_content_detected", None) or [False] * len(prompts)
    return Output(output.images, list(map(bool, blocked)), notes + unapplied)
