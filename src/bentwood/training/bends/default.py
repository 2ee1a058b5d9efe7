"""The default recipe. `docs/architecture.md` gives the reason for each departure."""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from bentwood.bending.canvas import CanvasModule, TiledModule
from bentwood.bending.edit import Edit
from bentwood.bending.layers import Layer, find_layer
from bentwood.bending.modules import BendingModule
from bentwood.models import DEFAULT_CRITIC
from bentwood.models.image_model import ImageModel
from bentwood.training.bends import regularisers
from bentwood.training.bends.recipe import Batch, Recipe
from bentwood.training.optimisers import KernelMuon, warm_and_decay

WARM_UP = 5
PULL, MESH = 45.0, 0.2  # the terms' weights
CHEQUER = 1.0  # more against a 2 px mesh, in generators with the layers that are prone to one
WANDER = 0.15  # with coordinates, how far the canvas usually moves between seeds, in half sides
CROP = 0.25  # the least share of the area that the critic is shown
FAINTEST = 0.3  # the least share of the change that the critic is shown
BLURS = (0.01, 0.003)  # of the gradient, at the start and from two thirds of the way on
# Against the loss of a pipeline's detail, such as faces. A denoiser keeps much of it by itself.
DECODER_DETAIL, DENOISER_DETAIL = 9.0, 3.0
ALONE = 0.6  # the share of a pipeline's images in which the critic sees only the subject bent


@dataclass(frozen=True)
class DefaultRecipe(Recipe):
    preset: str = "default"
    critic: str = DEFAULT_CRITIC
    steps: int = 150
    batch: int = 3
    rate: float = 0.005
    hidden: int | None = 128
    structure: float = 1.0
    variety: float = 1.0
    needs_unbent = True

    def suited_to(self, model: ImageModel) -> Recipe:
        return TiledRecipe(**asdict(self)) if model.any_size else self

    def layer(self, model: ImageModel, name: str | None) -> Layer:
        return find_layer(model, name)

    def _canvas(self, layer: Layer) -> CanvasModule:
        wander = 0 if self.coordinates == "none" else WANDER
        return CanvasModule(*self._module_options(layer), wander=wander)

    def module(self, model: ImageModel, layer: Layer, seed: int) -> BendingModule:
        module = self._canvas(layer)
        module.calibrate(model, layer.name, range(seed, seed + (2 if model.heavy else 16)))
        return module

    def optimisers(self, module: Edit) -> list[torch.optim.Optimizer]:
        kernels = [weight for weight in module.parameters() if weight.ndim == 4]
        others = [weight for weight in module.parameters() if weight.ndim != 4]
        return [torch.optim.Adam(others, self.rate), KernelMuon(kernels, self.rate)]

    def lr(self, done: int) -> float:
        return self.rate * warm_and_decay(done, self.steps, WARM_UP)

    def _shown(self, unbent: Tensor) -> Tensor:
        """The share of the change that the critic sees."""
        return FAINTEST + (1 - FAINTEST) * torch.rand(len(unbent), 1, 1, 1) ** 2

    def views(self, bent: Tensor, unbent: Tensor, size: int) -> Tensor:
        shown = unbent.lerp(bent, self._shown(unbent).to(bent))
        return regularisers.random_views(shown, size, CROP, blur=False)

    def total(self, loss: Tensor, batch: Batch) -> Tensor:
        raw, bent, blur = batch.raw, batch.bent, np.interp(batch.progress, (0, 2 / 3), BLURS)
        pull = regularisers.evened(torch.autograd.grad(loss, bent)[0], blur)
        total = PULL * (pull * bent).mean() + (raw - bent).square().mean()
        period = 2 * max(1, round(raw.shape[3] / batch.layer.shape[2]))
        total = total + MESH * regularisers.mesh(bent, period)
        if any(map(regularisers.chequers, batch.model.module.modules())):
            total = total + CHEQUER * regularisers.mesh(bent, 2)
        return super().total(total, batch)


class TiledRecipe(DefaultRecipe):
    """For a bend that must work at any size, and on one object alone."""

    def _canvas(self, layer: Layer) -> CanvasModule:
        return TiledModule(*self._module_options(layer), period=max(layer.shape[1:]))

    def _shown(self, unbent: Tensor) -> Tensor:
        alone = (torch.rand_like(shown := super()._shown(unbent)) < ALONE).to(unbent.device)
        return torch.where(alone, regularisers.subject(unbent), shown.to(unbent))

    def total(self, loss: Tensor, batch: Batch) -> Tensor:
        weight = (DENOISER_DETAIL if batch.model.noise else DECODER_DETAIL) * self.structure
        total = super().total(loss, batch)
        return total + weight * regularisers.lost_detail(batch.bent, batch.unbent)
