"""One training step's loss and gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from bentwood.bending.canvas import TiledModule
from bentwood.bending.layers import editing
from bentwood.bending.objectives import Objective
from bentwood.bending.parts import DECODER, part_name
from bentwood.bending.recipe import Recipe
from bentwood.bending.restraints import (
    chequers,
    evened,
    lost_detail,
    lost_differences,
    lost_structure,
    mesh,
    subject,
)
from bentwood.bending.stage import Stage
from bentwood.bending.views import random_views
from bentwood.core.errors import InputError
from bentwood.models.critics import Critic
from bentwood.models.generator import Generator

REMEMBERED = 32
KEPT_PIXELS = 2**21  # a batch's pictures past this are drawn again in the backward pass
PULL, MESH, STRUCTURE, DIFFERENCES, REPULSION = 45.0, 0.2, 0.17, 0.03, 0.3  # the terms' weights
# Against the loss of a pipeline's detail, such as faces. A denoiser keeps much of it by itself.
DECODER_DETAIL, DENOISER_DETAIL = 9.0, 3.0
ALONE = 0.6  # the share of a pipeline's pictures in which the critic sees only the subject bent
CHEQUER = 1.0  # more against a 2 px mesh, in generators with the layers that are prone to one
CROP = 0.25  # the least share of the area that the critic is shown
FAINTEST = 0.3  # the least share of the change that the critic is shown
BLURS = (0.01, 0.003)  # of the gradient, at the start and from two thirds of the way on


@contextmanager
def _saving_memory(dtype: torch.dtype) -> Iterator[None]:
    """Keep activations for the backward pass in `dtype`. The forward pass stays exact."""

    def pack(x: Tensor) -> tuple[Tensor, torch.dtype]:
        shrink = x.dtype == torch.float32 and x.grad_fn is not None
        return x.detach().to(dtype if shrink else x.dtype), x.dtype

    with saved_tensors_hooks(pack, lambda packed: packed[0].to(packed[1])):
        yield


@dataclass
class Step:
    generator: Generator
    stage: Stage
    objective: Objective
    critic: Critic | None
    recipe: Recipe
    recent: Tensor  # embeddings of the last pictures, which `variety` steers away from

    def _edit(self, x: Tensor) -> Tensor:
        """On large maps the module is much of the work, and shares the critic's bfloat16."""
        if self.critic and self.critic.dtype == torch.bfloat16 and x[0, 0].numel() > 64**2:
            with torch.autocast(x.device.type, torch.bfloat16):
                return self.stage(x)
        return self.stage(x)

    def _draw(self, seed: int) -> Tensor:
        """A batch. A CPU is fastest with one picture at a time, which stays in its cache."""
        if self.generator.heavy:  # the last picture's backward pass comes first
            *others, last = range(seed, seed + self.recipe.batch)
            again = partial(checkpoint, self.generator.draw, use_reentrant=False)
            return torch.cat([*map(again, others), self.generator.draw(last)])
        if self.generator.device.type != "cpu":
            return self.generator.draw(seed, self.recipe.batch)
        pictures = [self.generator.draw(seed)]
        for i in range(1, self.recipe.batch):
            if torch.is_grad_enabled() and i * pictures[0][0, 0].numel() >= KEPT_PIXELS:
                pictures.append(checkpoint(self.generator.draw, seed + i, use_reentrant=False))
            else:
                pictures.append(self.generator.draw(seed + i))
        return torch.cat(pictures)

    def _loss(self, bent: Tensor, unbent: Tensor | None) -> Tensor:
        recipe, loss = self.recipe, self.objective.own(bent)
        if self.critic is None:
            return loss
        if unbent is not None and not recipe.published:
            shown = FAINTEST + (1 - FAINTEST) * torch.rand(len(bent), 1, 1, 1) ** 2
            if isinstance(self.stage.edit, TiledModule):  # it may be asked to bend one object
                alone = (torch.rand_like(shown) < ALONE).to(bent.device)
                shown = torch.where(alone, subject(unbent), shown.to(bent))
            bent = unbent.lerp(bent, shown.to(bent))
        crop = 0.5 if recipe.published else CROP
        q = self.critic.pictures(random_views(bent, self.critic.size, crop, recipe.published))
        if recipe.loss == "infonce":
            pull = self.objective.infonce(q, recipe.temperature)
        else:
            pull = self.objective.distance(q)
        if recipe.variety and len(self.recent):
            pull = pull + REPULSION * recipe.variety * (q @ self.recent.to(q).T).mean()
        self.recent = torch.cat([q.detach().cpu(), self.recent])[:REMEMBERED]
        return loss + pull.to(loss)

    def _gradient(self, raw: Tensor, unbent: Tensor | None, share: float) -> tuple[Tensor, Tensor]:
        """The loss, and the gradient to follow at the pictures."""
        recipe, bent = self.recipe, raw.clamp(0, 1)
        total = loss = self._loss(bent, unbent)
        if not recipe.published:
            pull = evened(torch.autograd.grad(loss, bent)[0], np.interp(share, (0, 2 / 3), BLURS))
            period = 2 * max(1, round(raw.shape[3] / self.stage.layer.shape[2]))
            total = PULL * (pull * bent).mean() + (raw - bent).square().mean()
            total = total + MESH * mesh(bent, period)
            if any(map(chequers, self.generator.module.modules())):
                total = total + CHEQUER * mesh(bent, 2)
        if unbent is not None:
            total = total + STRUCTURE * recipe.structure * lost_structure(bent, unbent)
            total = total + DIFFERENCES * recipe.variety * lost_differences(bent, unbent)
            if isinstance(self.stage.edit, TiledModule):
                decoder = part_name(self.stage.layer.name) == DECODER
                weight = DECODER_DETAIL if decoder else DENOISER_DETAIL
                total = total + weight * recipe.structure * lost_detail(bent, unbent)
        return loss.detach(), torch.autograd.grad(total, raw)[0]

    def __call__(self, seed: int, share: float) -> float:
        """Set the module's gradients, at this share of the run, and return the batch's loss."""
        with torch.no_grad():
            needed = self.recipe.structure or self.recipe.variety or not self.recipe.published
            unbent = self._draw(seed).clamp(0, 1) if needed else None
        bent = partial(editing, self.generator.module, self.stage.layer.name, self._edit)
        with (
            bent(),
            _saving_memory(self.critic.dtype if self.critic else torch.float32),
        ):
            raw = self._draw(seed)
        if not raw.requires_grad:
            raise InputError(
                f"No gradient reaches the layer {self.stage.layer.name!r}; name another, or take "
                "no_grad and detach out of the generator's forward."
            )
        loss, gradient = self._gradient(raw.detach().requires_grad_(), unbent, share)
        size = gradient.abs().max().clamp(min=1e-30)  # unscaled, it would vanish in fp16
        weights = list(self.stage.edit.parameters())
        with bent():
            grads = torch.autograd.grad(raw, weights, gradient / size)
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad * size
        return loss.item()
