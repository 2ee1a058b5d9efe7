"""The short way through plain cross-attention. Its result is the stock one, bit for bit."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from bentwood.detection.attention import join_heads
from bentwood.hosts.cross_attention import Projections
from bentwood.hosts.diffusers.twins import twin_name

_EXTRAS = ("spatial_norm", "group_norm", "norm_cross", "norm_q", "norm_k", "residual_connection")


class PlainAttention:
    def __init__(self) -> None:
        self._plain: dict[nn.Module, bool] = {}
        # A layer with a LoRA is of another class, and its scale may change in a run.
        self._projections = Projections(lambda layer: type(layer) is nn.Linear)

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
            and twin_name(module.processor) == "AttnProcessor2_0"
            and (len(args), len(kwargs)) == (1, 2)
            and isinstance(kwargs.get("encoder_hidden_states"), Tensor)
            and kwargs.get("attention_mask", False) is None
        )

    def run(
        self,
        module: Any,
        attend: Callable[..., Tensor],
        pixels: Tensor,
        encoder_hidden_states: Tensor,
        attention_mask: None,
    ) -> Tensor:
        """`attend` stands for `scaled_dot_product_attention`."""
        output = attend(*self._projections.of(module, pixels, encoder_hidden_states))
        return module.to_out[0](join_heads(output))
