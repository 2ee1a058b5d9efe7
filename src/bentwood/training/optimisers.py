"""What training adds to torch's optimisers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


def state_of(optimisers: Sequence[Optimizer]) -> dict[str, Tensor]:
    """As plain tensors, so that a checkpoint can be a safetensors file."""
    return {
        f"{i}.{number}.{name}": tensor.clone()
        for i, optimiser in enumerate(optimisers)
        for number, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def load_state(optimisers: Sequence[Optimizer], tensors: Mapping[str, Tensor]) -> None:
    saved = [optimiser.state_dict() for optimiser in optimisers]
    for key, tensor in tensors.items():
        i, number, name = key.split(".")
        saved[int(i)]["state"].setdefault(int(number), {})[name] = tensor.clone()
    for optimiser, state in zip(optimisers, saved, strict=True):
        optimiser.load_state_dict(state)


def warm_and_decay(done: int, steps: int, warm_up: int) -> float:
    """The share of the full rate: it rises, holds, and falls to 0 over the second half."""
    return min((done + 1) / warm_up, 1, 2 - 2 * done / steps)


class KernelMuon(torch.optim.Muon):
    """Muon for convolutions, which torch's takes only as matrices."""

    def __init__(self, kernels: Sequence[Tensor], lr: float) -> None:
        self._pairs = [(kernel.data.view(len(kernel), -1), kernel) for kernel in kernels]
        matrices = [matrix for matrix, _ in self._pairs]
        super().__init__(matrices, lr, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")

    def step(self, closure: Any = None) -> Any:
        for matrix, kernel in self._pairs:
            matrix.grad = None if kernel.grad is None else kernel.grad.reshape(matrix.shape)
        return super().step(closure)  # type: ignore[no-untyped-call]
