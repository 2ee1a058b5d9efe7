"""One training step's loss and gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from bentwood.bending.layers import editing
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.models.critics import Critic
from bentwood.models.image_model import ImageModel
from bentwood.training.bends.objectives import Objective
from bentwood.training.bends.recipe import Batch, Recipe

REMEMBERED = 32
KEPT_PIXELS = 2**21  # a batch's images past this are sampled again in the backward pass
REPULSION = 0.3  # the weight of `variety` in the critic's space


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
    model: ImageModel
    stage: Stage
    objective: Objective
    critic: Critic | None
    recipe: Recipe
    recent: Tensor  # embeddings of the last images, which `variety` steers away from

    def _edit(self, x: Tensor) -> Tensor:
        """On large maps the module is much of the work, and shares the critic's bfloat16."""
        if self.critic and self.critic.dtype == torch.bfloat16 and x[0, 0].numel() > 64**2:
            with torch.autocast(x.device.type, torch.bfloat16):
                return self.stage(x)
        return self.stage(x)

    def _sample(self, seed: int) -> Tensor:
        """A batch. A CPU is fastest with one image at a time, which stays in its cache."""
        if self.model.heavy:  # the last image's backward pass comes first
            *others, last = range(seed, seed + self.recipe.batch)
            again = partial(checkpoint, self.model.sample, use_reentrant=False)
            return torch.cat([*map(again, others), self.model.sample(last)])
        if self.model.device.type != "cpu":
            return self.model.sample(seed, self.recipe.batch)
        images = [self.model.sample(seed)]
        for i in range(1, self.recipe.batch):
            if torch.is_grad_enabled() and i * images[0][0, 0].numel() >= KEPT_PIXELS:
                images.append(checkpoint(self.model.sample, seed + i, use_reentrant=False))
            else:
                images.append(self.model.sample(seed + i))
        return torch.cat(images)

    def _loss(self, bent: Tensor, unbent: Tensor) -> Tensor:
        recipe, loss = self.recipe, self.objective.functions_loss(bent)
        if self.critic is None:
            return loss
        q = self.critic.pictures(recipe.views(bent, unbent, self.critic.size))
        if recipe.loss == "infonce":
            pull = self.objective.infonce(q, recipe.temperature)
        else:
            pull = self.objective.distance(q)
        if recipe.variety and len(self.recent):
            pull = pull + REPULSION * recipe.variety * (q @ self.recent.to(q).T).mean()
        self.recent = torch.cat([q.detach().cpu(), self.recent])[:REMEMBERED]
        return loss + pull.to(loss)

    @torch.no_grad()
    def _start(self, critic: Critic, seed: int) -> None:
        def unbent(count: int) -> Tensor:
            return torch.cat([self.model.sample(seed + i) for i in range(count)]).clamp(0, 1)

        self.recipe.start(
            self.stage.edit, unbent, lambda x: self.objective.distance(critic.pictures(x))
        )

    def __call__(self, seed: int, progress: float) -> float:
        """Set the module's gradients, at this share of the run, and return the batch's loss."""
        model, layer = self.model, self.stage.layer
        if self.critic and not progress:
            self._start(self.critic, seed)
        with torch.no_grad():
            unbent = self._sample(seed).clamp(0, 1) if self.recipe.needs_unbent else Tensor()
        bending = partial(editing, model.module, layer.name, self._edit, model.grids)
        with bending(), _saving_memory(self.critic.dtype if self.critic else torch.float32):
            raw = self._sample(seed)
        if not raw.requires_grad:
            raise InputError(
                f"No gradient reaches the layer {layer.name!r}; name another, or take "
                "no_grad and detach out of the generator's forward."
            )
        leaf = raw.detach().requires_grad_()
        loss = self._loss(bent := leaf.clamp(0, 1), unbent)
        total = self.recipe.total(loss, Batch(model, layer, progress, leaf, bent, unbent))
        (gradient,) = torch.autograd.grad(total, leaf)
        size = gradient.abs().max().clamp(min=1e-30)  # unscaled, it would vanish in fp16
        weights = list(self.stage.edit.parameters())
        with bending():
            grads = torch.autograd.grad(raw, weights, gradient / size)
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad * size
        return loss.item()
