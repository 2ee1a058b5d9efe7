"""A bend file names layers and weights as diffusers does, whichever host wrote it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from bentwood.core.errors import UnsupportedError
from bentwood.hosts.comfyui.families import DENOISER, Family
from bentwood.models.origin import VALUES, Origin

STACKS = "transformer_blocks", "single_transformer_blocks"
_THEIR_BLOCK = re.compile(r".*(resnets|attentions|samplers)\.\d+")
_OUR_BLOCK = re.compile(r"\w+put_blocks\.\d+\.\d+|middle_block\.\d+")


def decoder_of(autoencoder: nn.Module) -> nn.Module:
    """The decoder's own modules, under diffusers' names and in its order. It is never called."""
    decoder: Any = getattr(autoencoder, "decoder", None)
    if (tiny := getattr(autoencoder, "taesd_decoder", None)) is not None:
        return nn.ModuleDict({"layers": nn.ModuleList(tiny[1:])})
    if type(decoder).__name__ != "Decoder" or not isinstance(decoder.conv_in, nn.Conv2d):
        raise UnsupportedError(
            "This VAE cannot be bent; use that of SD 1.x, 2.x, XL, SD 3 or FLUX.1, or a TAESD."
        )
    stages = nn.ModuleList()
    for stage in reversed(decoder.up):
        upsamplers = nn.ModuleList([stage.upsample]) if hasattr(stage, "upsample") else None
        parts = {"resnets": stage.block} | ({"upsamplers": upsamplers} if upsamplers else {})
        stages.append(nn.ModuleDict(parts))
    middle = {
        "attentions": nn.ModuleList([decoder.mid.attn_1]),
        "resnets": nn.ModuleList([decoder.mid.block_1, decoder.mid.block_2]),
    }
    parts = {"conv_in": decoder.conv_in, "up_blocks": stages, "mid_block": nn.ModuleDict(middle)}
    return nn.ModuleDict(parts | {"conv_norm_out": decoder.norm_out, "conv_out": decoder.conv_out})


def decoder_layers(module: nn.Module, name: str) -> dict[str, str]:
    """For each layer of a `decoder_of`, the one that gives its output: in a group, the last."""
    if not isinstance(module, nn.ModuleDict | nn.ModuleList):
        inner = (own for own, _ in module.named_children() if re.fullmatch(r"(norm|conv)\d?", own))
        own = [f"{name}.{child}" for child in inner if "attentions" not in name]
        return {layer: layer for layer in [*own, name]}
    layers: dict[str, str] = {}
    for child, part in module.named_children():
        layers |= decoder_layers(part, f"{name}.{child}")
    return layers | {name: [*layers.values()][-1]}


def denoiser_layers(family: Family) -> dict[str, str]:
    """From diffusers' name of each layer that can be bent to ComfyUI's."""
    if family.kind.stacks:
        return {
            f"transformer.{theirs}.{index}": f"{ours}.{index}"
            for theirs, ours in zip(STACKS, family.kind.stacks, strict=False)
            for index in range(len(getattr(family.denoiser, ours)))
        }
    layers, modules = {"conv_act": "out.1"}, dict(family.denoiser.named_modules())
    for theirs, ours in family.diffusers_keys.items():
        layers[theirs.rpartition(".")[0]] = ours.rpartition(".")[0]
        if (block := _THEIR_BLOCK.match(theirs)) and (own := _OUR_BLOCK.match(ours)):
            layers[block[0]] = own[0]
            if theirs.startswith(("up_blocks", "mid_block")) and own[0] in modules:
                layers[re.split(r"\.(?=[a-z])", theirs)[0]] = own[0]  # the last one stays
    return {f"unet.{theirs}": ours for theirs, ours in layers.items() if ours in modules}


def _weights(model: Any) -> Iterator[Tensor]:
    """The denoiser's plain ones before any LoRA, with fused projections apart as in diffusers."""
    family = Family(model)
    named = dict(family.denoiser.named_parameters())
    named |= {key.removeprefix(DENOISER): kept.weight for key, kept in model.backup.items()}
    weights = {
        key: weight for key, weight in named.items() if type(weight) in (Tensor, nn.Parameter)
    }
    yield from weights.values()
    for target in family.diffusers_keys.values():
        if not isinstance(target, str) and (weight := weights.get(target[0])) is not None:
            _, part, *rearrange = target
            weight = weight.narrow(*part) if part else weight
            yield rearrange[0](weight) if rearrange else weight


def denoiser_fits(origin: Origin, model: Any) -> bool:
    """An origin samples weights in diffusers' order, so each sample is sought among all of them."""
    parts = (nn.ParameterList([nn.Parameter(w.detach(), False)]) for w in _weights(model))
    samples = np.array([v for part in parts for v in Origin.of_module(part, "").weights], float)
    ours, theirs = (
        samples.reshape(-1, VALUES),
        np.array(origin.weights, float).reshape(-1, 1, VALUES),
    )
    nearest = np.nan_to_num(np.abs(theirs - ours).sum(-1), nan=np.inf).argmin(1)
    return origin.fits(replace(origin, weights=ours[nearest].ravel().tolist()))
