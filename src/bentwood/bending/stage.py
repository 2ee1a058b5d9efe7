"""One edit of one layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bentwood.bending.edit import Edit
from bentwood.bending.layers import Layer
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.media.images import resized

DECODER, DENOISERS = "vae.decoder", ("unet", "transformer")


def part_name(layer: str) -> str | None:
    """The part of a diffusion model that a layer's name points into, if any."""
    return next((p for p in (DECODER, *DENOISERS) if f"{layer}.".startswith(f"{p}.")), None)


class Tile(NamedTuple):
    """Where a tile lies in the whole maps, in their own pixels."""

    top: int
    left: int
    whole: tuple[int, int]

    @classmethod
    def of_view(cls, view: Tensor, latents: Tensor, maps: Tensor) -> "Tile | None":
        """For the maps that are decoded from a view of contiguous latents; None for all of them."""
        if view.shape[2:] == latents.shape[2:]:
            return None
        (height, width), factor = latents.shape[-2:], maps.shape[2] // view.shape[-2]
        offset = int(view.storage_offset() - latents.storage_offset()) % (height * width)
        top, left = divmod(offset, width)
        return cls(factor * top, factor * left, (factor * height, factor * width))


class Handle:
    """What `attach` yields. Set `strength` at any time, and the next pass has it."""

    __slots__ = ("_strength", "pan")

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength
        self.pan = (0.0, 0.0)  # how far a repeating canvas is moved down and right, in sides

    @property
    def strength(self) -> float:
        return self._strength

    @strength.setter
    def strength(self, value: float) -> None:
        self._strength = checked_strength(value)


def checked_strength(value: float) -> float:
    if not (hasattr(value, "__float__") and math.isfinite(value)):
        raise InputError(f"The strength is {value!r}; give a number such as 0.7.")
    return float(value)


@dataclass(frozen=True, eq=False)
class Stage:
    """One edit of one layer: x + strength * channels * mask * (edit(x) - x)."""

    layer: Layer
    edit: Edit
    recipe: Mapping[str, Any] = field(default_factory=dict)
    strength: float = 1.0
    channels: tuple[int, ...] | None = None
    mask: Tensor | None = None  # (1, 1, height, width)
    noise: tuple[float, float] | None = None  # in a denoiser: the levels at which it acts
    scale: float = 1.0  # the size of a material
    handle: Handle = field(default_factory=Handle)

    def adjusted(self, strength: float, channels: list[int] | None, mask: Tensor | None) -> "Stage":
        stage, (count, *size) = replace(self, strength=self.strength * strength), self.layer.shape
        if channels is not None:
            chosen = sorted(set(channels).intersection(self.channels or range(count)))
            if not chosen or min(channels) < 0 or max(channels) >= count:
                raise InputError(
                    f"The layer {self.layer.name!r} has channels 0 to {count - 1}; "
                    "name some of those that the bend acts on."
                )
            stage = replace(stage, channels=tuple(chosen))
        if mask is not None:
            if size == [1, 1]:
                raise InputError(f"The layer {self.layer.name!r} is one pixel; drop the mask.")
            stage = stage.masked(mask[None, None])
        return stage

    def masked(self, masks: Tensor) -> "Stage":
        """Kept to (1 or n, 1, height, width) masks as well."""
        masks = resized(masks, self.layer.shape[1:])
        return replace(self, mask=masks if self.mask is None else masks * self.mask)

    @property
    def cover(self) -> Tensor:
        """The share (1, 1, height, width) of the image's own detail that the edit paints over."""
        share = len(self.channels) / self.layer.shape[0] if self.channels else 1
        mask = torch.ones(1, 1, 1, 1) if self.mask is None else self.mask
        return (self.edit.cover * share * self.strength * mask).clamp(0, 1)

    def __call__(self, x: Tensor, tile: Tile | None = None) -> Tensor:
        if x.shape[1] != self.layer.shape[0]:
            raise InputError(
                f"The layer {self.layer.name!r} has {x.shape[1]} channels, and the bend needs "
                f"{self.layer.shape[0]}; attach it to the generator that it was made for."
            )
        if (strength := self.strength * self.handle.strength) == 0:
            return x
        if tile and not self.edit.local:
            raise UnsupportedError("This bend needs the whole image; turn tiled decoding off.")
        top, left, whole = tile or Tile(0, 0, (x.shape[2], x.shape[3]))
        down, right = (round(s * side) for s, side in zip(self.handle.pan, whole, strict=True))
        corner, side = (top - down, left - right), math.prod(whole) ** 0.5
        edited = self.edit.to(x.device).placed(x.float(), corner, side, self.scale)
        if strength == 1 and self.channels is None and self.mask is None:
            return edited.to(x.dtype)
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        share = wide.new_full((1, 1, 1), strength)
        if self.channels is not None:
            chosen = torch.tensor(self.channels, device=x.device)
            share = share * wide.new_zeros(x.shape[1], 1, 1).index_fill(0, chosen, 1)
        if self.mask is not None:
            mask = resized(self.mask, whole)[..., top : top + x.shape[2], left : left + x.shape[3]]
            share = share * mask.to(wide)
        return wide.lerp(edited.to(wide), share).to(x.dtype)
