"""A bend, and the ways to play it.

with (glass + turn.adjusted(channels=range(32))).attach(module, strength=0.7):
    images = module(z)
"""

import operator
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bentwood.bending.files import bend_checksum, read_bend, write_bend
from bentwood.bending.hosts import host_of
from bentwood.bending.material import SCALES
from bentwood.bending.stage import DECODER, DENOISERS, Handle, Stage, checked_strength, part_name
from bentwood.core.errors import InputError
from bentwood.core.hooks import EAGER
from bentwood.media.images import resized
from bentwood.media.masks import Mask, read_mask
from bentwood.models import AUTOENCODER, BUILTIN, PHOTO_BENDS, SCENE_BENDS, SHIPPED_BENDS, WEIGHTS
from bentwood.models.image_model import ImageModel
from bentwood.models.origin import Origin


@dataclass(frozen=True, eq=False, repr=False)
class Bend:
    """Stages that belong to one generator. `first + second` chains two bends."""

    origin: Origin
    stages: tuple[Stage, ...]

    def __repr__(self) -> str:
        layers = ", ".join(stage.layer.name for stage in self.stages)
        return f"<Bend of {self.made_for} after {layers}>"

    @property
    def part(self) -> str | None:
        """In a pipeline: "vae.decoder", "unet" or "transformer"."""
        return part_name(self.stages[0].layer.name)

    @property
    def made_for(self) -> str:
        """Its model, as a message names it. Three models go by "builtin"."""
        if self.origin.name != BUILTIN:
            return self.origin.name
        if (self.origin.source or "").startswith(AUTOENCODER):
            return "the built-in autoencoder"
        return "the built-in diffusion model" if self.part else "the built-in generator"

    @property
    def checksum(self) -> str:
        return bend_checksum(self.origin, self.stages)

    @property
    def cover(self) -> Tensor:
        """The share (1, 1, height, width) of an image's own detail that it paints over."""
        covers = [stage.cover for stage in self.stages]
        size = max(cover.shape[2:] for cover in covers)
        return 1 - torch.stack([1 - resized(cover, size) for cover in covers]).prod(0)

    def __add__(self, other: "Bend") -> "Bend":
        if self.part and other.part and (self.part == DECODER) != (other.part == DECODER):
            raise InputError("A decoder's bend and a denoiser's do not chain; attach each alone.")
        if not self.origin.fits(other.origin, merged=self.part in DENOISERS):
            raise InputError(
                f"These bends were made for two generators, {self.made_for} and "
                f"{other.made_for}; chain bends of the same one."
            )
        return Bend(self.origin, self.stages + other.stages)

    def adjusted(
        self, strength: float = 1.0, channels: Iterable[int] | None = None, mask: Mask | None = None
    ) -> "Bend":
        """This bend, scaled, and kept to some channels or to the white of a mask."""
        strength = checked_strength(strength)
        numbers = None if channels is None else list(map(operator.index, channels))
        values = None if mask is None else read_mask(mask)
        stages = (stage.adjusted(strength, numbers, values) for stage in self.stages)
        return Bend(self.origin, tuple(stages))

    def scaled(self, scale: float) -> "Bend":
        """This bend, with its material's panes, strokes and grain this many times as large."""
        if not (isinstance(scale, Real) and SCALES[0] <= scale <= SCALES[1]):
            raise InputError(
                f"The scale is {scale!r}; give a number from {SCALES[0]} to {SCALES[1]}."
            )
        if scale != 1 and not any(s.edit.has_scale for s in self.stages):
            raise InputError(
                "Only a bend of the material preset has a scale; drop it, or change the resolution."
            )
        sizes = (min(max(s.scale * float(scale), SCALES[0]), SCALES[1]) for s in self.stages)
        stages = (replace(s, scale=size) for s, size in zip(self.stages, sizes, strict=True))
        return Bend(self.origin, tuple(stages))

    def moved_to(self, generator: Any) -> "Bend":
        """This bend, for another model with the same layers, such as a fine-tune."""
        if isinstance(generator, ImageModel):
            return Bend(Origin.of(generator), self.stages)
        part = host_of(generator).part(self.stages[0].layer.name)
        return Bend(Origin.of_module(part, self.origin.name), self.stages)

    def stages_for(self, model: Any) -> list[Stage]:
        """Frozen copies of the stages, if this is the model that they were made for."""
        part = host_of(model).part(self.stages[0].layer.name)
        if not self.origin.fits(part, merged=self.part in DENOISERS):
            raise InputError(
                f"This bend was made for another generator, {self.made_for}; use that one, "
                "or, for a fine-tune of it, bend.moved_to(generator) or --force."
            )
        return [replace(s, edit=deepcopy(s.edit).eval().requires_grad_(False)) for s in self.stages]

    @contextmanager
    def attach(
        self,
        module: Any,
        strength: float = 1.0,
        *,
        channels: Iterable[int] | None = None,
        mask: Mask | None = None,
    ) -> Iterator[Handle]:
        """`with bend.attach(module, strength=0.7) as handle:` bends it for the block's length.

        `handle.strength = 0.3` changes the strength from the next pass on.

        Args:
            module: a `torch.nn.Module`, a `Generator`, an autoencoder or a stock pipeline.
            strength: 0 is unbent, and 1 is as trained.
            channels: the only ones to bend.
            mask: an image, or an array from 0 to 1; only its white parts are bent.
        """
        handle, stages = Handle(strength), self.adjusted(1, channels, mask).stages_for(module)
        with host_of(module).attach([replace(s, handle=handle) for s in stages]) as compiled:
            if compiled:
                warnings.warn(EAGER, stacklevel=3)
            yield handle

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It replaces a bend of that name, but no other file."""
        write_bend(Path(path).expanduser(), self.origin, self.stages)


def load_bend(path: str | Path | Bend) -> Bend:
    """`load_bend("glass.safetensors")` opens a file, and `"builtin:glass"` a bend that ships."""
    if isinstance(path, Bend):
        return path
    if not isinstance(path, str | Path):
        raise InputError(f"{type(path).__name__} is not a bend; give one, or its file.")
    if path in [f"builtin:{name}" for name in (*SHIPPED_BENDS, *SCENE_BENDS, *PHOTO_BENDS)]:
        path = WEIGHTS / f"bend-{str(path).removeprefix('builtin:')}.safetensors"
    return Bend(*read_bend(Path(path).expanduser())[:2])
