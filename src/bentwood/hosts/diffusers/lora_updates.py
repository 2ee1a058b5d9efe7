"""What a LoRA or DoRA adds to each layer's output, apart from the model that it was loaded into."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import named_layers

Delta = Callable[[Tensor, Tensor], Tensor]  # from a layer's input and output, to what is added


@dataclass(frozen=True)
class Update:
    """The layer's weight W becomes W + scale * up @ down, and with DoRA, of these `magnitudes`."""

    down: Tensor
    up: Tensor
    scale: float
    bias: Tensor | None = None
    magnitudes: Tensor | None = None  # (outputs, 1), or (1, inputs) in older Kohya files
    weight: float = 1.0  # of the whole change

    def _gains(self, layer: Any) -> Tensor:
        """DoRA's factor on each output or input channel."""
        from peft.utils.integrations import dequantize_module_weight

        assert self.magnitudes is not None
        if (weight := dequantize_module_weight(layer).detach()).is_meta:
            raise UnsupportedError("Sequential offload hides what a DoRA needs; offload by model.")
        up, down = (x.flatten(1).to(weight.device, torch.float32) for x in (self.up, self.down))
        merged = (weight + self.scale * (up @ down).view_as(weight)).movedim(self._axis, 0)
        return self.magnitudes.flatten().to(merged) / merged.flatten(1).norm(dim=1)

    @property
    def _axis(self) -> int:
        return int(self.magnitudes is not None and len(self.magnitudes) != len(self.up))

    def delta(self, layer: Any, like: Tensor) -> Delta:
        """For this linear layer or convolution, whose outputs are `like` this."""
        base = layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer
        first, second, channels = F.linear, F.linear, (-1,)
        if self.down.ndim == 4:
            geometry = {name: getattr(base, name) for name in ("stride", "padding", "dilation")}
            first, second, channels = partial(F.conv2d, **geometry), F.conv2d, (-1, 1, 1)  # type: ignore[assignment]
        down, up = self.down.to(like), (self.up.float() * self.scale * self.weight).to(like)
        bias = None if self.bias is None else (self.bias * self.scale * self.weight).to(like)

        def low_rank(x: Tensor, y: Tensor) -> Tensor:
            return second(first(x if x.dtype == y.dtype else x.to(y), down), up, bias)

        if self.magnitudes is None:
            return low_rank
        gains = self._gains(base).view(channels)
        excess, gains = (self.weight * (gains - 1)).to(like), gains.to(like)
        shift = 0 if base.bias is None else base.bias.detach().view(channels).to(like)
        if self._axis:
            return lambda x, y: low_rank(x * gains, y) + base.forward(x * excess) - shift
        return lambda x, y: gains * low_rank(x, y) + excess * (y - shift)


Updates = dict[str, dict[str, Update]]  # by the pipeline's component, and then by layer


def adapted_layers(model: nn.Module, adapter: str) -> dict[str, Any]:
    """PEFT's layers that hold this adapter."""
    layers = named_layers(model).items()
    holding = {n: m for n, m in layers if hasattr(m, "adapter_layer_names")}
    return {n: m for n, m in holding.items() if adapter in m._all_available_adapter_names()}


def updates_of(pipe: Any, adapter: str, name: str) -> Updates:
    """Of an adapter that the pipeline has loaded, at its present scale. Errors use `name`."""
    updates: Updates = {}
    for part, model in pipe.components.items():
        layers = adapted_layers(model, adapter) if isinstance(model, nn.Module) else {}
        for path, layer in layers.items():
            if adapter in layer.merged_adapters:
                raise UnsupportedError(
                    f"{name} is fused into the weights; call unfuse_lora() first."
                )
            if adapter not in getattr(layer, "lora_A", ()):
                raise cannot_confine(name)
            down, up = layer.lora_A[adapter], layer.lora_B[adapter]
            if down.weight.is_meta:
                raise UnsupportedError(f"Sequential offload hides {name}; give its file instead.")
            bias = None if up.bias is None else up.bias.detach()
            update = Update(down.weight.detach(), up.weight.detach(), layer.scaling[adapter], bias)
            if layer.use_dora[adapter]:
                magnitudes = layer.lora_magnitude_vector[adapter].weight.detach()
                update = replace(update, magnitudes=magnitudes.reshape(-1, 1))
            updates.setdefault(part, {})[path] = update
    return updates


def cannot_confine(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is not a plain LoRA or DoRA, and cannot be kept to one object; "
        "load it as usual, for the whole image."
    )
