"""The paper's Adam; or Muon on the kernels, with a warm-up and a decay."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bentwood.bending.recipe import Recipe

WARM_UP = 5


class Optimiser:
    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self.recipe, weights = recipe, list(module.parameters())
        self.kernels = [] if recipe.published else [w for w in weights if w.ndim == 4]
        self.matrices = [kernel.data.view(len(kernel), -1) for kernel in self.kernels]
        others = [weight for weight in weights if recipe.published or weight.ndim != 4]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.Adam(others, recipe.rate)]
        if self.kernels:
            muon = torch.optim.Muon(
                self.matrices,
                recipe.rate,
                weight_decay=0,
                momentum=0.9,
                adjust_lr_fn="match_rms_adamw",
            )
            self.parts.append(muon)

    def step(self, done: int) -> None:
        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.reshape(matrix.shape)
        share = min((done + 1) / WARM_UP, 1, 2 - 2 * done / self.recipe.steps)
        for part in self.parts:
            part.param_groups[0]["lr"] = self.recipe.rate * (1 if self.recipe.published else share)
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{i}.{number}.{name}": tensor.clone()
            for i, part in enumerate(self.parts)
            for number, state in part.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        saved = [part.state_dict() for part in self.parts]
        for key, tensor in tensors.items():
            i, number, name = key.split(".")
            saved[int(i)]["state"].setdefault(int(number), {})[name] = tensor.clone()
        for part, state in zip(self.parts, saved, strict=True):
            part.load_state_dict(state)
