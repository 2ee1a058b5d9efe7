"""ComfyUI's model families: which of their modules attend to the text, and on what grid."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import comfy.utils
from torch import Tensor

from bentwood.core.errors import UnsupportedError
from bentwood.detection.attention import Grid, Layers
from bentwood.detection.layer_choice import read_in_stack, read_in_unet

DENOISER = "diffusion_model."  # the prefix of its weights' keys
USUAL_SIDE = 64  # of a UNet's latents; SD 2's 96 and SDXL's 128 choose the same layers


@dataclass(frozen=True)
class Kind:
    name: str
    stacks: tuple[str, ...] = ()  # a transformer's lists of blocks, in the order that they run
    cross: str | None = None  # a block's cross-attention; None is joint attention
    reads_clip: bool = False  # whether CLIP's tokens are attended to
    image_output: int = -1  # among the outputs of a block that has two
    to_diffusers: str | None = None  # the function of `comfy.utils` that names its weights there


UNET = Kind("Stable Diffusion 1.x, 2.x and XL", (), "attn2", True, to_diffusers="unet_to_diffusers")
_FLUX = "double_blocks", "single_blocks"
# By the exact class of ComfyUI's model: a subclass may lay its text out otherwise.
TRANSFORMERS = {
    "SD3": Kind("SD 3", ("joint_blocks",), reads_clip=True, to_diffusers="mmdit_to_diffusers"),
    "Flux": Kind("FLUX.1", _FLUX, image_output=0, to_diffusers="flux_to_diffusers"),
    "Chroma": Kind("Chroma", _FLUX, image_output=0, to_diffusers="flux_to_diffusers"),
    "PixArt": Kind("PixArt", ("blocks",), "cross_attn", to_diffusers="pixart_to_diffusers"),
    "QwenImage": Kind("Qwen-Image", ("transformer_blocks",)),
}


def _unet_levels(unet: Any) -> dict[str, int]:
    levels, level = {}, 0
    for name, module in unet.named_modules():
        level += {"Downsample": 1, "Upsample": -1}.get(type(module).__name__, 0)
        if name.endswith(".attn2"):
            levels[name] = level
    return levels


class Family:
    def __init__(self, model: Any) -> None:
        """From a `MODEL`, or else say why it cannot be steered."""
        self.config, self.denoiser = model.model.model_config, model.model.diffusion_model
        self.denoiser = getattr(self.denoiser, "_orig_mod", self.denoiser)
        kind, name = TRANSFORMERS.get(type(model.model).__name__), type(self.denoiser).__name__
        if name == "UNetModel" and not self.denoiser.use_temporal_resblocks:
            kind = UNET
        if kind is None or not all(hasattr(self.denoiser, stack) for stack in kind.stacks):
            names = "; ".join(kind.name for kind in (UNET, *TRANSFORMERS.values()))
            raise UnsupportedError(
                f"{type(model.model).__name__} ({name}) is not of a supported family; "
                f"use a model of one of these: {names}."
            )
        self.kind = kind

    @cached_property
    def layers(self) -> Layers:
        """Cross-attention modules, or whole blocks of joint attention."""
        if self.kind is UNET:
            levels = _unet_levels(self.denoiser)
            decoder = {name: level for name, level in levels.items() if name.startswith("output")}
            side = getattr(self.config, "sample_size", USUAL_SIDE)
            return Layers(levels, read_in_unet(decoder, side))
        names, read = [], []
        for stack in self.kind.stacks:
            depth, ending = len(getattr(self.denoiser, stack)), self.kind.cross
            own = [f"{stack}.{i}.{ending}" if ending else f"{stack}.{i}" for i in range(depth)]
            names += own
            read += [own[index] for index in read_in_stack(depth)]
        return Layers(dict.fromkeys(names, 0), read, None if self.kind.cross else "text first")

    @cached_property
    def diffusers_keys(self) -> dict[str, Any]:
        """From diffusers' name of a weight to ComfyUI's, which may come with a part of it."""
        name = self.kind.to_diffusers
        return getattr(comfy.utils, name)(self.config.unet_config) if name else {}

    def grid(self, latents: Tensor) -> Grid:
        """ComfyUI pads latents to whole patches."""
        height, width = (
            side / getattr(self.denoiser, "patch_size", 1) for side in latents.shape[-2:]
        )
        return math.ceil(height), math.ceil(width)
