"""Attach a bend's stages to a stock pipeline's decoder or denoiser."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from bentwood.attention.denoiser import denoiser_of
from bentwood.attention.noise import index_now, noise_levels
from bentwood.bending.layers import editing
from bentwood.bending.stage import Stage, Tile
from bentwood.core.errors import InputError
from bentwood.core.shadow import shadowed
from bentwood.models.calling import denoiser_name

DECODER, DENOISERS = "vae.decoder", ("unet", "transformer")

Masks = Callable[[], Tensor | None]  # (images, 1, height, width) now; None is nowhere


def is_pipeline(model: object) -> bool:
    return not isinstance(model, nn.Module) and hasattr(model, "components")


def part_name(layer: str) -> str | None:
    """The part of a pipeline that a layer's name points into, if any."""
    return next(
        (part for part in (DECODER, *DENOISERS) if f"{layer}.".startswith(f"{part}.")), None
    )


def part_of(pipe: Any, layer: str) -> nn.Module:
    denoiser = denoiser_name(pipe)
    if (name := part_name(layer)) not in (DECODER, denoiser):
        raise InputError(
            f"{layer!r} is no layer of this pipeline; use a bend that was trained on it, "
            f"in a layer of '{DECODER}.' or '{denoiser}.'."
        )
    denoiser_of(pipe)
    return pipe.vae.decoder if name == DECODER else getattr(pipe, denoiser)


class _Tiles:
    """Follows a tiled decoding. Each tile is a view of the latents, which tells its place."""

    def __init__(self, vae: Any) -> None:
        self._decode = vae.decode
        self._latents: Tensor | None = None
        self._tile: Tensor | None = None

    def decode(self, latents: Tensor, *args: Any, **kwargs: Any) -> Any:
        self._latents = latents.contiguous()
        try:
            return self._decode(self._latents, *args, **kwargs)
        finally:
            self._latents = self._tile = None

    def note(self, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        self._tile = args[0]

    def edit(self, stage: Stage, x: Tensor) -> Tensor:
        latents, tile = self._latents, self._tile
        if latents is None or tile is None or tile.shape[2:] == latents.shape[2:]:
            return stage(x)
        (height, width), factor = latents.shape[2:], x.shape[2] // tile.shape[2]
        offset = int(tile.storage_offset() - latents.storage_offset()) % (height * width)
        top, left = divmod(offset, width)
        return stage(x, Tile(factor * top, factor * left, (factor * height, factor * width)))


class _Clock:
    """Follows the denoiser's noise level."""

    def __init__(self, pipe: Any, masks: Masks | None) -> None:
        self._pipe, self._masks, self._noise = pipe, masks, 0.0
        self._denoiser = denoiser_of(pipe)

    def note(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        scheduler, given = self._pipe.scheduler, self._denoiser.arguments(args, kwargs)
        self._noise = noise_levels(scheduler)[index_now(scheduler, given["timestep"])]

    def edit(self, stage: Stage, x: Tensor) -> Tensor:
        low, high = stage.noise or (0, 1000)
        if not low <= self._noise <= high:
            return x
        if self._masks is None:
            return stage(x)
        if (masks := self._masks()) is None:
            return x
        return stage.masked(masks.repeat(len(x) // len(masks), 1, 1, 1))(x)


@contextmanager
def attached(pipe: Any, stages: Sequence[Stage], masks: Masks | None = None) -> Iterator[None]:
    """Stages of one part. In the denoiser, `masks` keeps them to a place in each image."""
    name = part_name(stages[0].layer.name)
    part = part_of(pipe, stages[0].layer.name)
    follower: _Tiles | _Clock
    with ExitStack() as hooks:
        if name == DECODER:
            follower = tiles = _Tiles(vae := pipe.vae)
            entrance = getattr(vae, "post_quant_conv", None) or part
            hooks.enter_context(shadowed(vae, "decode", tiles.decode))
            hooks.enter_context(entrance.register_forward_pre_hook(tiles.note))
        else:
            follower = clock = _Clock(pipe, masks)
            hooks.enter_context(part.register_forward_pre_hook(clock.note, with_kwargs=True))
        for stage in stages:
            inner = stage.layer.name.removeprefix(f"{name}.")
            hooks.enter_context(editing(part, inner, partial(follower.edit, stage)))
        yield
