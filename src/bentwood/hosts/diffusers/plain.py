"""Plain cross-attention in few calls, which pays for most of guidance beside a fast GPU.

The result is the stock processor's, bit for bit. The text is the same at every step, so its keys
and values are projected once.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

_PROCESSORS = {"AttnProcessor2_0", "AttnProcessor", "SlicedAttnProcessor", "XFormersAttnProcessor"}
_EXTRAS = ("spatial_norm", "group_norm", "norm_cross", "norm_q", "norm_k", "residual_connection")


def _heads(states: Tensor, count: int) -> Tensor:
    rows, positions, _ = states.shape
    return states.view(rows, positions, count, -1).transpose(1, 2)


def _is_fixed(layer: nn.Module) -> bool:
    """Whether it has no LoRA, whose scale may change in a run, and nothing waits for its call."""
    hooked = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    return type(layer) is nn.Linear and not hooked


class PlainAttention:
    def __init__(self) -> None:
        self._plain: dict[nn.Module, bool] = {}
        self._projected: Any = WeakTensorKeyDictionary()  # by text, and then by module

    def takes(
        self, module: Any, forward: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> bool:
        """Whether `run` does all that this call of the module's `forward` would."""
        if module not in self._plain:
            extras = module.training and module.dropout, *(getattr(module, n, 0) for n in _EXTRAS)
            stock = type(module).__module__ == "diffusers.models.attention_processor"
            self._plain[module] = stock and module.rescale_output_factor == 1 and not any(extras)
        return (
            self._plain[module]
            and getattr(forward, "__func__", None) is type(module).forward
            and type(module.processor).__name__ in _PROCESSORS
            and (len(args), len(kwargs)) == (1, 2)
            and isinstance(kwargs.get("encoder_hidden_states"), Tensor)
            and kwargs.get("attention_mask", False) is None
        )

    def _keys_and_values(self, module: Any, text: Tensor) -> tuple[Tensor, ...]:
        known = self._projected.setdefault(text, {})
        if module in known:
            return known[module]
        layers = module.to_k, module.to_v
        projected = tuple(_heads(layer(text), module.heads) for layer in layers)
        if all(map(_is_fixed, layers)) and not torch.is_grad_enabled():
            known[module] = projected
        return projected

    def run(
        self,
        module: Any,
        attend: Callable[..., Tensor],
        pixels: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: None,
    ) -> Tensor:
        """`attend` stands for `scaled_dot_product_attention`."""
        query = _heads(module.to_q(pixels), module.heads)
        output = attend(query, *self._keys_and_values(module, encoder_hidden_states))
        return module.to_out[0](output.transpose(1, 2).flatten(2))
