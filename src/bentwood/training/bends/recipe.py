"""How a bend is trained, as published: Adam on a module that replaces the activation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bentwood.bending.edit import Edit
from bentwood.bending.layers import Layer, find_layer, first_convolution
from bentwood.bending.modules import BendingModule
from bentwood.models.image_model import ImageModel
from bentwood.training.bends.regularisers import lost_differences, lost_structure, random_views

STRUCTURE, DIFFERENCES = 0.17, 0.03  # the weights of the regularisers that any recipe may take

Unbent = Callable[[int], Tensor]  # gives so many unbent images
Losses = Callable[[Tensor], Tensor]  # of images, by the critic


@dataclass(frozen=True)
class Recipe:
    """`docs/bending.md` explains each field."""

    preset: str = "paper"
    critic: str = "openai/clip-vit-base-patch32"
    steps: int = 1000
    batch: int = 16
    rate: float = 1e-3
    loss: str = "distance"
    temperature: float = 0.001
    activation: str = "relu"
    coordinates: str = "none"
    sort: str = "none"
    steepness: float = 50.0
    hidden: int | None = None
    structure: float = 0
    variety: float = 0
    dtype: str | None = None

    def suited_to(self, model: ImageModel) -> "Recipe":
        return self

    def layer(self, model: ImageModel, name: str | None) -> Layer:
        if model.layer_for(name) is None:
            return first_convolution(model, 1 / 2 if self.sort == "none" else 1 / 8)
        return find_layer(model, name)

    def _module_options(self, layer: Layer) -> tuple[Any, ...]:
        options = self.activation, self.coordinates, self.sort, self.steepness
        return layer.shape[0], self.hidden or layer.shape[0], *options

    def module(self, model: ImageModel, layer: Layer, seed: int) -> Edit:
        """The module as training begins. `seed` is the first of those that it may sample."""
        return BendingModule(*self._module_options(layer))

    def start(self, module: Edit, unbent: Unbent, losses: Losses) -> None:
        """Change the module before its first step, once there is a critic to ask."""

    def optimisers(self, module: Edit) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(module.parameters(), self.rate)]

    def lr(self, done: int) -> float:
        return self.rate

    @property
    def needs_unbent(self) -> bool:
        return bool(self.structure or self.variety)

    def views(self, bent: Tensor, unbent: Tensor, size: int) -> Tensor:
        """What the critic sees."""
        return random_views(bent, size, 0.5, blur=True)

    def total(self, loss: Tensor, batch: "Batch") -> Tensor:
        """What the step descends, given the objective's loss."""
        if not self.needs_unbent:
            return loss
        loss = loss + STRUCTURE * self.structure * lost_structure(batch.bent, batch.unbent)
        return loss + DIFFERENCES * self.variety * lost_differences(batch.bent, batch.unbent)


class Batch(NamedTuple):
    model: ImageModel
    layer: Layer
    progress: float  # the share of the steps that is done
    raw: Tensor  # the bent images, not clamped
    bent: Tensor
    unbent: Tensor  # empty, unless the recipe needs them
