"""Read a LoRA with ComfyUI's own loader, as updates that can be kept to one object."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import comfy.lora
import comfy.lora_convert
import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.guidance.lora_updates import Update, cannot_confine
from bentwood.hosts.comfyui.families import DENOISER, UNET, Family
from bentwood.hosts.comfyui.guide import Guide


@dataclass(frozen=True)
class ObjectLora:
    updates: Mapping[str, Update]  # by layer of the denoiser
    words: Tensor | None  # the prompt, as the text encoders read it with the LoRA


def _misfit(name: str) -> InputError:
    return InputError(f"{name} was made for another model; use a LoRA of this one.")


def _update(name: str, layer: Any, parts: list[tuple[Any, Any]], strength: float) -> Update:
    """Each part is an adapter, and the outputs that it is for in a fused layer. They stack."""
    convolves = hasattr(layer, "kernel_size")
    outputs = layer.out_channels if convolves else layer.out_features
    inputs = (layer.in_channels, *layer.kernel_size) if convolves else (layer.in_features,)
    ups, downs = [], []
    for adapter, offset in parts:
        up, down, alpha, middle, magnitudes, reshape, *_ = adapter.weights
        axis, start, count = offset or (0, 0, outputs)
        if axis or reshape or middle is not None or (offset and magnitudes is not None):
            raise cannot_confine(name)
        if (up.numel(), down[0].numel()) != (count * len(down), torch.Size(inputs).numel()):
            raise _misfit(name)
        ups.append(torch.zeros(outputs, len(down)))
        ups[-1][start : start + count] = up.flatten(1).float() * (alpha or len(down)) / len(down)
        downs.append(down.float().view(-1, *inputs))
    up = torch.cat(ups, 1)[(..., None, None) if convolves else ...]
    return Update(torch.cat(downs), up, 1, None, magnitudes, strength)


def read_lora(
    model: Any, guide: Guide, name: str, tensors: dict[str, Tensor], strengths: tuple[float, float]
) -> ObjectLora:
    """The strengths are in the denoiser and in the text encoders."""
    keys = comfy.lora.model_lora_keys_unet(model.model, {})
    if (family := Family(model)).kind is UNET:  # ComfyUI lacks the names that diffusers saves now
        named = family.diffusers_keys.items()
        keys |= {
            f"unet.{theirs.removesuffix('.weight')}": DENOISER + ours for theirs, ours in named
        }
    keys = comfy.lora.model_lora_keys_clip(guide.clip.cond_stage_model, keys)
    patches = comfy.lora.load_lora(comfy.lora_convert.convert_lora(tensors), keys)
    layers: dict[str, list[tuple[Any, Any]]] = {}
    on_text = {}
    for target, adapter in patches.items():
        key, offset, *_ = (target, None) if isinstance(target, str) else target
        if not key.startswith(DENOISER):
            on_text[target] = adapter
        elif getattr(adapter, "name", None) == "lora":
            layers.setdefault(key.removesuffix(".weight"), []).append((adapter, offset))
        else:
            raise cannot_confine(name)
    modules = dict(model.model.named_modules())
    if not (layers and layers.keys() <= modules.keys()):
        raise _misfit(name)
    updates = {
        layer.removeprefix(DENOISER): _update(name, modules[layer], parts, strengths[0])
        for layer, parts in layers.items()
    }
    words = None
    if on_text and strengths[1]:
        (clip := guide.clip.clone()).add_patches(on_text, strengths[1])
        words = clip.encode_from_tokens(clip.tokenize(guide.prompt))
    return ObjectLora(updates if strengths[0] else {}, words)
