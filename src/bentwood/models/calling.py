"""Calling a stock pipeline many times, as part of a longer job."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count, islice
from typing import Any, TypeVar

import torch

from bentwood.core.errors import InputError, first_line
from bentwood.core.shadow import shadowed
from bentwood.models.card import card_of

T = TypeVar("T")

MOST_PIXELS, MOST_PICTURES = 4 * 512**2, 16  # in one call


def denoiser_name(pipe: Any) -> str:
    return "transformer" if hasattr(pipe, "transformer") else "unet"


def takes(pipe: Any, argument: str) -> bool:
    return argument in inspect.signature(pipe.__call__).parameters


def checked(pipe: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Options that the pipeline can follow. A transformer takes whole patches only."""
    if hasattr(pipe, "transformer"):
        step = pipe.vae_scale_factor * pipe.transformer.config.patch_size
        step = max(step, pipe.image_processor.config.vae_scale_factor)  # FLUX's packing
        for side in (options.get("height"), options.get("width")):
            if side and side % step:
                raise InputError(f"A side of {side} will not do; use a multiple of {step}.")
    if takes(pipe, "intermediate_timesteps") and options.get("num_inference_steps", 2) != 2:
        return {"intermediate_timesteps": None, **options}  # Sana Sprint's is for two steps
    return dict(options)


def sampling(pipe: Any, options: Mapping[str, Any], steps: int = 20) -> dict[str, Any]:
    """A call's options, with the size and the steps filled in."""
    config, card = getattr(pipe, denoiser_name(pipe)).config, card_of(pipe)
    size = config.get("sample_size") or pipe.default_sample_size
    height, width = (
        side * pipe.vae_scale_factor for side in ([size] * 2 if isinstance(size, int) else size)
    )
    own: dict[str, Any] = {"height": height, "width": width, "num_inference_steps": steps}
    if card:
        own |= {"num_inference_steps": card.steps, "guidance_scale": card.scale}
    if takes(pipe, "use_resolution_binning"):  # it would draw at another size, and then crop
        own["use_resolution_binning"] = False
    return checked(pipe, own | dict(options))


def batch_size(size: tuple[int, int]) -> int:
    """How many pictures of this size one call should take."""
    return min(max(MOST_PIXELS // (size[0] * size[1]), 1), MOST_PICTURES)


def batches(work: Iterable[T], size: tuple[int, int]) -> Iterator[list[T]]:
    items = iter(work)
    while group := list(islice(items, batch_size(size))):
        yield group


@contextmanager
def silenced(pipe: Any, on_step: Callable[[float], Any] = float) -> Iterator[None]:
    """Tell `on_step` the share that is done, in place of the pipeline's own progress bar.

    If memory runs out, name the remedy.
    """

    config, stock = getattr(pipe, "_progress_bar_config", {}), pipe.progress_bar

    def progress_bar(*args: Any, **kwargs: Any) -> Any:
        bar, steps = stock(*args, **kwargs), count(1)
        bar.update = lambda: on_step(next(steps) / bar.total)
        return bar

    pipe.set_progress_bar_config(disable=True)
    try:
        with shadowed(pipe, "progress_bar", progress_bar):
            yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{first_line(error)[:60]}; try --offload, --dtype fp16 or a smaller size."
        ) from error
    finally:
        pipe.set_progress_bar_config(**config)
