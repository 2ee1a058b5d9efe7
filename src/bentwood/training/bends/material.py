"""The recipe for photographs. `docs/architecture.md` gives the reason for each part."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from bentwood.bending.edit import Edit
from bentwood.bending.grains import grains_of
from bentwood.bending.layers import Layer, find_layer, last_layer
from bentwood.bending.material import CLOSE_UP, MaterialModule, on_grid
from bentwood.core.messages import say
from bentwood.media.images import resized
from bentwood.models import DEFAULT_CRITIC
from bentwood.models.image_model import ImageModel
from bentwood.training.bends.recipe import Batch, Losses, Recipe, Unbent
from bentwood.training.bends.regularisers import random_views
from bentwood.training.bends.starts import PALETTES, STARTS, Look
from bentwood.training.optimisers import warm_and_decay

WARM_UP = 3
IMAGES = 4  # on which starts compete
ONE_HUE = 0.01  # the loss that one hue must save, since it takes the image's colours away
CROP = 0.6  # the least share of the area that the critic is shown
CLIPPING, TONE = 0.3, 0.1  # the terms' weights


def _ranked(
    looks: Iterable[Look], heats: Sequence[int], loss: Callable[[Look, int], float]
) -> list[Look]:
    """The best first. In heat `i`, so many of the best so far are tried on image `i`."""
    totals = dict.fromkeys(looks, 0.0)
    for i, count in enumerate(heats):
        scores = {look: totals[look] + loss(look, i) for look in list(totals)[:count]}
        totals = dict(sorted(scores.items(), key=lambda item: item[1]))
    return list(totals)


@dataclass(frozen=True)
class MaterialRecipe(Recipe):
    preset: str = "material"
    critic: str = DEFAULT_CRITIC
    steps: int = 32
    batch: int = 2
    rate: float = 0.025
    hidden: int | None = 16
    structure: float = 1.0
    needs_unbent = True

    def layer(self, model: ImageModel, name: str | None) -> Layer:
        return last_layer(model) if model.layer_for(name) is None else find_layer(model, name)

    def module(self, model: ImageModel, layer: Layer, seed: int) -> Edit:
        module = MaterialModule(layer.shape[0], self.hidden or layer.shape[0], not model.any_size)
        count = 2 if model.heavy and model.any_size else 8
        module.calibrate(model, layer.name, range(seed, seed + count))
        return module

    def start(self, module: Edit, unbent: Unbent, losses: Losses) -> None:
        """Palettes compete, then starts, palettes again on that start, and flat tones."""
        assert isinstance(module, MaterialModule)
        images = unbent(IMAGES).split(1)
        grids = [on_grid(x, (0, 0), math.prod(x.shape[2:]) ** 0.5, CLOSE_UP) for x in images]
        found = [grains_of(*grid) for grid in grids]

        @cache
        def loss(look: Look, i: int) -> float:
            look.apply(module)
            painted = module.painted(images[i], grids[i][0], found[i]).clamp(0, 1)
            return losses(painted).item() + (ONE_HUE if PALETTES[look.palette] else 0)

        plain = _ranked([Look("plain", name) for name in PALETTES], (9, 3), loss)
        palettes = dict.fromkeys(["own", plain[0].palette, plain[1].palette])
        look, *_ = _ranked([replace(plain[0], start=name) for name in STARTS], (13, 7, 4, 2), loss)
        look, *_ = _ranked([replace(look, palette=name) for name in palettes], (3, 3), loss)
        look, *_ = _ranked([look, replace(look, flat=True)], (2, 2, 2), loss)
        say(f"The material starts from {look}.")
        look.apply(module)

    def optimisers(self, module: Edit) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(module.parameters(), self.rate, betas=(0.8, 0.98))]

    def lr(self, done: int) -> float:
        return self.rate * warm_and_decay(done, self.steps, WARM_UP)

    def views(self, bent: Tensor, unbent: Tensor, size: int) -> Tensor:
        return random_views(bent, size, CROP, blur=False)

    def total(self, loss: Tensor, batch: Batch) -> Tensor:
        tone = resized(batch.bent - batch.unbent, 16).mean(1).square().mean()
        loss = loss + CLIPPING * (batch.raw - batch.bent).abs().mean()
        return super().total(loss + TONE * self.structure * tone, batch)
