"""A bend, and the ways to play it.

with (glass + turn.adjusted(channels=range(32))).attach(module, strength=0.7):
    pictures = module(z)
"""

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bentwood.bending.layers import editing
from bentwood.bending.parts import DECODER, attached, is_pipeline, part_name, part_of
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.core.pictures import read_picture
from bentwood.models.generator import Generator
from bentwood.models.origin import Origin

Mask = str | Path | Image.Image | Tensor | np.ndarray


def read_mask(mask: Mask) -> Tensor:
    if isinstance(mask, str | Path | Image.Image):
        values = read_picture(mask, behind="black").mean(0)
    else:
        values = torch.as_tensor(mask).detach().to("cpu", torch.float32, copy=True)
    if values.ndim != 2 or not ((values >= 0) & (values <= 1)).all():
        raise InputError("The mask is not usable; give a picture, or (height, width) from 0 to 1.")
    if not values.any():
        raise InputError("The mask is all black; paint white where the bend should act.")
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Bend:
    """Stages that belong to one generator. `first + second` chains two bends."""

    origin: Origin
    stages: tuple[Stage, ...]

    def __repr__(self) -> str:
        layers = ", ".join(stage.layer.name for stage in self.stages)
        return f"<Bend of {self.origin.name} after {layers}>"

    @property
    def part(self) -> str | None:
        """In a pipeline: "vae.decoder", "unet" or "transformer"."""
        return part_name(self.stages[0].layer.name)

    def __add__(self, other: "Bend") -> "Bend":
        if self.part and other.part and (self.part == DECODER) != (other.part == DECODER):
            raise InputError("A decoder's bend and a denoiser's do not chain; attach each alone.")
        if not self.origin.fits(other.origin):
            raise InputError(
                f"These bends were made for two generators, {self.origin.name} and "
                f"{other.origin.name}; chain bends of the same one."
            )
        return Bend(self.origin, self.stages + other.stages)

    def adjusted(
        self,
        strength: float = 1.0,
        channels: Iterable[int] | None = None,
        mask: Mask | None = None,
    ) -> "Bend":
        """This bend, scaled, and kept to some channels or to the white of a mask."""
        if not math.isfinite(strength):
            raise InputError(f"The strength is {strength}; give a number such as 0.7.")
        numbers = None if channels is None else list(map(operator.index, channels))
        values = None if mask is None else read_mask(mask)
        stages = (stage.adjusted(float(strength), numbers, values) for stage in self.stages)
        return Bend(self.origin, tuple(stages))

    def _home(self, model: Any) -> nn.Module:
        if is_pipeline(model):
            return part_of(model, self.stages[0].layer.name)
        if not isinstance(
            module := model.part if isinstance(model, Generator) else model, nn.Module
        ):
            raise InputError(
                f"{type(model).__name__} is not a torch.nn.Module or a pipeline; pass one."
            )
        return module

    def moved_to(self, generator: Any) -> "Bend":
        """This bend, for another model with the same layers, such as a fine-tune."""
        if isinstance(generator, Generator):
            return Bend(Origin.of(generator), self.stages)
        return Bend(Origin.of_module(self._home(generator), self.origin.name), self.stages)

    def stages_for(self, model: Any) -> list[Stage]:
        """Frozen copies of the stages, if this is the model that they were made for."""
        if not self.origin.fits(self._home(model)):
            raise InputError(
                f"This bend was made for another generator, {self.origin.name}; use that one, "
                "or, for a fine-tune of it, bend.moved_to(generator) or --force."
            )
        return [replace(s, edit=deepcopy(s.edit).requires_grad_(False)) for s in self.stages]

    @contextmanager
    def attach(
        self,
        module: Any,
        strength: float = 1.0,
        *,
        channels: Iterable[int] | None = None,
        mask: Mask | None = None,
    ) -> Iterator[None]:
        """Bend a module, a generator or a stock pipeline inside a `with` block."""
        stages = self.adjusted(strength, channels, mask).stages_for(module)
        with ExitStack() as hooks:
            if is_pipeline(module):
                hooks.enter_context(attached(module, stages))
            else:
                network = module.module if isinstance(module, Generator) else module
                for stage in stages:
                    hooks.enter_context(editing(network, stage.layer.name, stage))
            yield

    def save(self, path: str | Path) -> None:
        """Write one safetensors file. It replaces a bend of that name, but no other file."""
        from bentwood.bending.files import save_bend

        save_bend(self, Path(path).expanduser())
