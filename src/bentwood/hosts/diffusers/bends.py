"""Attach a bend's stages to a stock pipeline's decoder or denoiser."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from bentwood.bending.hosts import Host
from bentwood.bending.layers import editing
from bentwood.bending.stage import DECODER, Stage, Tile, part_name
from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import Hook, eager, wrapped
from bentwood.guidance.denoiser_bends import DenoiserBend, Masks
from bentwood.guidance.schedule import Step
from bentwood.hosts.diffusers.callers import called_by_another
from bentwood.hosts.diffusers.clock import Clock
from bentwood.hosts.diffusers.families import family_of, is_pipeline
from bentwood.hosts.diffusers.families.base import Family
from bentwood.models.image_model import TokenGrid


class _Tiles(threading.local):
    """Follows a tiled decoding. Each tile is a view of the latents, which tells its place."""

    _latents: Tensor | None = None
    _tile: Tensor | None = None

    def decode(self, original: Any, latents: Tensor, *args: Any, **kwargs: Any) -> Any:
        outer = self._latents, self._tile  # an object's bend decodes again, inside this decoding
        self._latents, self._tile = latents.contiguous(), None
        try:
            output = original(self._latents, *args, **kwargs)
            if self._tile is None:
                raise UnsupportedError(
                    "The bend did not see the decoder run, as when a wrapper hides compiled code; "
                    "bend the model without that wrapper."
                )
            return output
        finally:
            self._latents, self._tile = outer

    def note(self, _: nn.Module, args: tuple[Tensor, ...]) -> None:
        self._tile = args[0]

    def edit(self, stage: Stage, x: Tensor) -> Tensor:
        if self._latents is None or self._tile is None:
            return stage(x)
        return stage(x, Tile.of_view(self._tile, self._latents, x))


class _Passes:
    """Follows the denoiser's noise level and grid."""

    def __init__(self, family: Family, masks: Masks | None) -> None:
        self._family, self._clock, self._bend = family, Clock(family), DenoiserBend(masks)
        self._steps: dict[int, Step] = {}  # by thread
        self.grids: dict[nn.Module, TokenGrid] = {}

    def note(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not called_by_another(self._family.pipe):
            step = self._clock.step(given := self._family.arguments(args, kwargs))
            self._steps[threading.get_ident()] = step
            self.grids |= self._family.token_grids(given, step.grid)

    def warn_if_unreached(self) -> None:
        for message in self._bend.warnings():
            warnings.warn(message, stacklevel=1)

    def edit(self, stage: Stage, x: Tensor) -> Tensor:
        return self._bend.edit(stage, self._steps[threading.get_ident()], x)


class PipelineHost(Host):
    def __init__(self, family: Family) -> None:
        self._family = family

    def part(self, layer: str) -> nn.Module:
        return self._family.network(layer)

    def _edit(self, follower: _Tiles | _Passes, stage: Stage, x: Tensor) -> Tensor:
        return x if called_by_another(self._family.pipe) else follower.edit(stage, x)

    @contextmanager
    def attach(self, stages: Sequence[Stage], masks: Masks | None = None) -> Iterator[bool]:
        """Stages of one part. In the denoiser, `masks` keeps them to a place in each image."""
        name, part = part_name(stages[0].layer.name), self.part(stages[0].layer.name)
        passes, tiles, vae = _Passes(self._family, masks), _Tiles(), self._family.pipe.vae
        with (
            eager(vae) if name == DECODER else self._family.eager() as compiled,
            ExitStack() as hooks,
        ):
            if name == DECODER:
                entrance = getattr(vae, "post_quant_conv", None) or part
                hooks.enter_context(wrapped(vae, "decode", tiles.decode))
                hooks.enter_context(entrance.register_forward_pre_hook(Hook(tiles.note)))
            else:
                note = Hook(passes.note)
                hooks.enter_context(part.register_forward_pre_hook(note, with_kwargs=True))
            for stage in stages:
                edit = partial(self._edit, tiles if name == DECODER else passes, stage)
                inner = stage.layer.name.removeprefix(f"{name}.")
                hooks.enter_context(editing(part, inner, edit, passes.grids))
            yield compiled
        passes.warn_if_unreached()


def host_for(model: object) -> PipelineHost | None:
    return PipelineHost(family_of(model)) if is_pipeline(model) else None
