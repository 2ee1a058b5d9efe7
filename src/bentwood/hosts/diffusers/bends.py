"""Attach a bend's stages to a stock pipeline's decoder or denoiser."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from bentwood.bending.hosts import Host
from bentwood.bending.layers import editing
from bentwood.bending.stage import DECODER, Stage, Tile, part_name
from bentwood.core.errors import InputError
from bentwood.core.hooks import shadowed
from bentwood.detection.attention import Grid
from bentwood.hosts.diffusers.clock import Clock
from bentwood.hosts.diffusers.families import family_of, is_pipeline
from bentwood.hosts.diffusers.families.base import Family

Masks = Callable[[], Tensor | None]  # (images, 1, height, width) now; None is nowhere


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


class _Passes:
    """Follows the denoiser's noise level and grid."""

    def __init__(self, family: Family, masks: Masks | None) -> None:
        self._family, self._clock, self._masks = family, Clock(family), masks
        self.grids: dict[nn.Module, Grid] = {}

    def note(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._step = self._clock.step(self._family.arguments(args, kwargs))
        self.grids |= dict.fromkeys(self._family.blocks.values(), self._step.grid)

    def edit(self, stage: Stage, x: Tensor) -> Tensor:
        low, high = stage.noise or (0, 1000)
        if not low <= self._step.noise <= high:
            return x
        if self._masks is None:
            return stage(x)
        if (masks := self._masks()) is None:
            return x
        return stage.masked(masks.repeat(len(x) // len(masks), 1, 1, 1))(x)


class PipelineHost(Host):
    def __init__(self, family: Family) -> None:
        self._family = family

    def part(self, layer: str) -> nn.Module:
        if (name := part_name(layer)) not in (DECODER, denoiser := self._family.part):
            raise InputError(
                f"{layer!r} is no layer of this pipeline; use a bend that was trained on it, "
                f"in a layer of '{DECODER}.' or '{denoiser}.'."
            )
        return self._family.pipe.vae.decoder if name == DECODER else self._family.denoiser

    @contextmanager
    def attach(self, stages: Sequence[Stage], masks: Masks | None = None) -> Iterator[None]:
        """Stages of one part. In the denoiser, `masks` keeps them to a place in each image."""
        name, part = part_name(stages[0].layer.name), self.part(stages[0].layer.name)
        passes, tiles = _Passes(self._family, masks), _Tiles(vae := self._family.pipe.vae)
        with ExitStack() as hooks:
            if name == DECODER:
                entrance = getattr(vae, "post_quant_conv", None) or part
                hooks.enter_context(shadowed(vae, "decode", tiles.decode))
                hooks.enter_context(entrance.register_forward_pre_hook(tiles.note))
            else:
                hooks.enter_context(part.register_forward_pre_hook(passes.note, with_kwargs=True))
            for stage in stages:
                edit = partial(tiles.edit if name == DECODER else passes.edit, stage)
                inner = stage.layer.name.removeprefix(f"{name}.")
                hooks.enter_context(editing(part, inner, edit, passes.grids))
            yield


def host_for(model: object) -> PipelineHost | None:
    return PipelineHost(family_of(model)) if is_pipeline(model) else None
