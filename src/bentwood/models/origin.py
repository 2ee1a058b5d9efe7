"""Which model a bend or a detector belongs to."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from bentwood.models.image_model import ImageModel

TENSORS, VALUES = 32, 8


def _sampled_weights(module: nn.Module) -> list[float]:
    names, values = [name for name, weight in module.named_parameters() if weight.numel()], []
    for name in names[:: len(names) // TENSORS + 1]:
        if (weight := module.get_parameter(name)).is_meta:  # accelerate has offloaded it
            owner, _, leaf = name.rpartition(".")
            hook: Any = module.get_submodule(owner)._hf_hook
            weight = hook.weights_map[leaf]
        flat = weight.detach().flatten()
        values += flat[[len(flat) * i // VALUES for i in range(VALUES)]].tolist()
    return values


@dataclass(frozen=True)
class Origin:
    """A few of the weights stand for the model. Unlike a hash, they survive a cast to fp16."""

    name: str
    source: str | None
    weights: list[float]

    @classmethod
    def of(cls, model: ImageModel) -> "Origin":
        name = model.name or type(model.module).__name__
        return cls(name, model.source, _sampled_weights(model.part))

    @classmethod
    def of_module(cls, module: nn.Module, name: str) -> "Origin":
        return cls(name, None, _sampled_weights(module))

    def fits(self, other: "nn.Module | Origin") -> bool:
        weights = other.weights if isinstance(other, Origin) else _sampled_weights(other)
        return len(weights) == len(self.weights) and torch.allclose(
            torch.tensor(weights), torch.tensor(self.weights), rtol=0.01, atol=1e-6, equal_nan=True
        )
