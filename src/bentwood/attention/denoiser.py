"""A pipeline's denoiser, whatever its family."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from bentwood.attention.families import FAMILIES, Arguments, Family, Grid, Layer, family_of
from bentwood.core.devices import is_compiled
from bentwood.core.errors import UnsupportedError
from bentwood.models.calling import denoiser_name


@dataclass(frozen=True)
class Denoiser:
    module: Any
    family: Family

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """Those that attend to the text, in the order in which they run."""
        return self.family.layers(self.module)

    @property
    def read_level(self) -> int:
        return min(layer.level for layer in self.layers.values() if layer.read)

    @cached_property
    def read(self) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.read]

    @property
    def read_by_trained(self) -> list[str]:
        """With a UNet encoder's last two layers on the same grid: in SD, the paper's five."""
        level = self.read_level
        early = [
            n for n, layer in self.layers.items() if n.startswith("down") and layer.level == level
        ]
        return early[-2:] + self.read

    @cached_property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(type(self.module).forward).parameters)[1:]

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """One pass's arguments, all by name."""
        return dict(zip(self._parameters, args, strict=False)) | dict(kwargs)

    def grid(self, given: Arguments) -> Grid:
        return self.family.grid(self.module, given)

    def spans(self, grid: Grid, tokens: int) -> tuple[slice, slice]:
        """Where the picture is among an attention's queries, and the text among its keys."""
        pixels = grid[0] * grid[1]
        if self.family.joint == "text first":
            return slice(tokens, tokens + pixels), slice(tokens)
        if self.family.joint:
            return slice(pixels), slice(-tokens, None)
        return slice(None), slice(tokens)

    def packed(self, latents: Tensor) -> Tensor:
        """(n, channels, height, width) latents, as the pipeline keeps them."""
        return F.pixel_unshuffle(latents, 2).flatten(2).mT if self.family.packed else latents

    def unpacked(self, latents: Tensor, width: int) -> Tensor:
        """The pipeline's latents as (n, channels, height, width)."""
        if not self.family.packed:
            return latents
        return F.pixel_shuffle(latents.mT.unflatten(2, (-1, width // 2)), 2)

    def inputs(self, latents: Tensor, timesteps: Tensor) -> dict[str, Tensor]:
        """The arguments that show the denoiser these latents, at the scheduler's timesteps."""
        times = timesteps.to(latents.device) * self.family.time_scale(self.module)
        return {self._parameters[0]: self.packed(latents).to(self.module.dtype), "timestep": times}


def denoiser_of(pipe: Any) -> Denoiser:
    """Describe the pipeline's denoiser, or say why it cannot be steered."""
    module = getattr(pipe, denoiser_name(pipe), None)
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    family = family_of(module)
    if family and hasattr(pipe, "encode_prompt") and (denoiser := Denoiser(module, family)).layers:
        return denoiser
    raise UnsupportedError(
        f"{type(pipe).__name__} is not of a supported family; use a pipeline of one of these: "
        f"{'; '.join(family.name for family in FAMILIES.values())}."
    )


def check_hookable(pipe: Any) -> None:
    if is_compiled(getattr(pipe, denoiser_name(pipe))):
        raise UnsupportedError(
            "The denoiser is compiled, and torch.compile skips guidance's hooks; "
            "guide a pipeline whose denoiser is not compiled."
        )
