"""Read the updates of an adapter that PEFT has loaded."""

from dataclasses import replace
from typing import Any

from torch import nn

from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import named_layers
from bentwood.guidance.lora_updates import Update, cannot_confine

Updates = dict[str, dict[str, Update]]  # by the pipeline's component, and then by layer


def adapted_layers(model: nn.Module, adapter: str) -> dict[str, Any]:
    """PEFT's layers that hold this adapter."""
    layers = named_layers(model).items()
    holding: dict[str, Any] = {n: m for n, m in layers if hasattr(m, "adapter_layer_names")}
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
                from peft.utils.integrations import dequantize_module_weight as dense

                magnitudes = layer.lora_magnitude_vector[adapter].weight.detach()
                update = replace(update, magnitudes=magnitudes.reshape(-1, 1), dense=dense)
            updates.setdefault(part, {})[path] = update
    return updates
