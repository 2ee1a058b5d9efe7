"""Which model a bend or a detector belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bentwood.models.image_model import ImageModel

TENSORS, VALUES = 32, 8
ROUNDING = 0.01  # more than that of fp16 or bf16
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
NEAR = 0.5  # as a share of the weights' norm; unrelated weights lie 1.4 apart
MOST = 0.75
# What IP-Adapter and fused projections add to a denoiser.
_ADDED = re.compile(r"\.processor\.|image_projection_layers\.|attn\d?\.to_(added_)?q?kv\.")

Values = list[float | None]  # None where a weight is quantised: each library packs its own way


def adapter_parts(module: nn.Module) -> tuple[str, ...]:
    """The prefixes of the names inside layers that peft has wrapped, as for a LoRA."""
    return tuple(f"{name}." for name, part in module.named_modules() if hasattr(part, "base_layer"))


def added_weights(module: nn.Module) -> dict[str, Tensor]:
    """Those that the model did not come with."""
    wrapped = adapter_parts(module)
    return {
        name: weight
        for name, weight in module.named_parameters()
        if (name.startswith(wrapped) and ".base_layer." not in name) or _ADDED.search(name)
    }


def _sampled(module: nn.Module, with_added: bool = False) -> dict[str, Tensor]:
    left_out = {} if with_added else added_weights(module)
    weights = [(n, w) for n, w in module.named_parameters() if w.numel() and n not in left_out]
    return dict(weights[:: len(weights) // TENSORS + 1])


def _values(module: nn.Module, sampled: Mapping[str, Tensor]) -> Values:
    values: Values = []
    for name, weight in sampled.items():
        if type(weight) is not nn.Parameter or not weight.is_floating_point():
            values += [None] * VALUES
            continue
        if weight.is_meta:  # accelerate has offloaded it
            owner, _, leaf = name.rpartition(".")
            hook: Any = module.get_submodule(owner)._hf_hook
            weight = hook.weights_map[leaf]
        flat = weight.detach().flatten()
        values += [flat[len(flat) * i // VALUES].item() for i in range(VALUES)]
    return values


def _same(a: Tensor, b: Tensor) -> bool:
    """But for rounding. Values that were once fp8 still lie on its grid in a wider type."""
    rtol, atol = ROUNDING, 1e-6
    for dtype in FP8:
        if any(torch.equal(x, x.to(dtype).float()) for x in (a, b)):
            kind = torch.finfo(dtype)
            rtol = max(rtol, ROUNDING + kind.eps / 2)
            atol = max(atol, kind.smallest_normal * kind.eps / 2)
    return any(torch.allclose(x, y, rtol, atol, equal_nan=True) for x, y in ((a, b), (b, a)))


def _agree(ours: Values, theirs: Values, may_move: Sequence[bool]) -> bool:
    """Tensors that may move must mostly stay near, and all others must be the same."""
    if len(ours) != len(theirs):
        return False
    near = []
    for start, moves in zip(range(0, len(ours), VALUES), may_move, strict=False):
        pair = [weights[start : start + VALUES] for weights in (ours, theirs)]
        if None in pair[0] or None in pair[1]:
            continue
        a, b = torch.tensor(pair)
        if not (same := _same(a, b)) and not moves:
            return False
        if moves and not (same and a.min() == a.max()):  # every fresh model has ones and zeros
            near.append(same or bool(torch.dist(a, b) <= NEAR * a.norm()))
    return sum(near) >= MOST * len(near)


@dataclass(frozen=True)
class Origin:
    """A few of the weights stand for the model.

    Unlike a hash, they survive half precision, fp8, quantisation, and adapters such as a LoRA.
    """

    name: str
    source: str | None
    weights: Values

    @classmethod
    def of(cls, model: ImageModel) -> "Origin":
        name = model.name or type(model.module).__name__
        return cls(name, model.source, _values(model.part, _sampled(model.part)))

    @classmethod
    def of_module(cls, module: nn.Module, name: str) -> "Origin":
        return cls(name, None, _values(module, _sampled(module)))

    def fits(self, other: "nn.Module | Origin", merged: bool = False) -> bool:
        """With `merged`, a LoRA may be merged into the matrices. It leaves biases and norms."""
        if isinstance(other, Origin):
            return _agree(self.weights, other.weights, [merged] * len(self.weights))
        for with_added in (False, True):  # a file may hold an adapter's weights among its own
            sampled = _sampled(other, with_added)
            may_move = [merged and weight.ndim > 1 for weight in sampled.values()]
            if _agree(self.weights, _values(other, sampled), may_move):
                return True
        return False
