"""Build a diffusers VAE from weights that come with no configuration, by reading their shapes."""

import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, AutoencoderTiny
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
from safetensors.torch import load_file
from torch import Tensor, nn

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.files import under
from bentwood.models.torch_files import read_torch

HALF = re.compile(r"(.*)(?:en|de)(coder\.\w+)")  # TAESD's two files
CHECKPOINT_PREFIXES = ("first_stage_model.", "vae.")
POOL_GROUPS = 4

State = Mapping[str, Tensor]


def _read(file: Path) -> dict[str, Tensor]:
    if file.suffix.lower() in (".safetensors", ".sft"):
        return load_file(file)
    saved = read_torch(file)
    return saved.get("state_dict", saved)


def _numbers(state: State, prefix: str) -> list[int]:
    """Of the numbered modules under the prefix."""
    return sorted({int(key.split(".")[0]) for key in under(prefix, state)})


def _joined(encoder: Path, decoder: Path) -> dict[str, Tensor]:
    """TAESD's own files, under diffusers' names. Its decoder's first module is not counted."""
    if missing := [file for file in (encoder, decoder) if not file.exists()]:
        raise InputError(
            f"A tiny autoencoder has two files; put {missing[0].name} beside this one."
        )
    state = {}
    for half, file, first in (("encoder", encoder, 0), ("decoder", decoder, 1)):
        for key, weight in _read(file).items():
            number, rest = key.split(".", 1)
            state[f"{half}.layers.{int(number) - first}.{rest}"] = weight
    return state


class _PooledBlock(nn.Module):
    """TAEF2's block, which diffusers lacks: a normalised branch is added to its input."""

    def __init__(self, block: Any, inner: int, width: int) -> None:
        super().__init__()
        self.conv = block.conv
        self.pool = nn.Sequential(
            nn.Conv2d(width, inner, 1, bias=False),
            nn.GroupNorm(POOL_GROUPS, inner),
            nn.ReLU(),
            nn.Conv2d(inner, width, 1, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pool(x)
        return (x + self.conv(x)).relu()


def _tiny(state: State) -> Any:
    config: dict[str, Any] = {"latent_channels": state["decoder.layers.0.weight"].shape[1]}
    for half in ("encoder", "decoder"):
        numbers = _numbers(state, prefix := f"{half}.layers.")
        kernels = (state.get(f"{prefix}{number}.conv.0.weight") for number in numbers)
        runs = groupby(kernels, lambda kernel: 0 if kernel is None else len(kernel))
        levels = [(width, len(list(blocks))) for width, blocks in runs if width]
        config[f"{half}_block_out_channels"], config[f"num_{half}_blocks"] = zip(
            *levels, strict=True
        )
    vae = AutoencoderTiny(**config)
    for key, weight in state.items():
        if (name := key.removesuffix(".pool.0.weight")) != key:
            vae.set_submodule(name, _PooledBlock(vae.get_submodule(name), *weight.shape[:2]))
    return vae


def _kl(state: State) -> Any:
    levels = _numbers(state, prefix := "encoder.down_blocks.")
    return AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * len(levels),
        up_block_types=["UpDecoderBlock2D"] * len(levels),
        block_out_channels=[len(state[f"{prefix}{i}.resnets.0.conv1.weight"]) for i in levels],
        layers_per_block=len(_numbers(state, f"{prefix}0.resnets.")),
        latent_channels=state["decoder.conv_in.weight"].shape[1],
        use_quant_conv="quant_conv.weight" in state,
        use_post_quant_conv="post_quant_conv.weight" in state,
    )


def vae_from_file(file: Path) -> Any:
    """A VAE's own file, a whole checkpoint, or either of a tiny autoencoder's two files."""
    if match := HALF.fullmatch(file.name):
        state = _joined(*(file.with_name(half.join(match.groups())) for half in ("en", "de")))
    else:
        state = _read(file)
        state = next(filter(None, (under(p, state) for p in CHECKPOINT_PREFIXES)), state)
    if levels := _numbers(state, "encoder.down."):  # Stable Diffusion's original names
        blocks = {"down_block_types": levels, "up_block_types": levels}
        state = convert_ldm_vae_checkpoint(state, blocks)
    is_tiny = "decoder.layers.0.weight" in state
    if not (is_tiny or "encoder.down_blocks.0.resnets.0.conv1.weight" in state):
        raise UnsupportedError(
            f"{file} holds no VAE that can be read without its configuration; "
            "name its diffusers folder."
        )
    with torch.device("meta"):
        vae = _tiny(state) if is_tiny else _kl(state)
    missing, extra = vae.load_state_dict(state, strict=False, assign=True)
    if missing or extra:
        fault = f"lacks {missing[0]}" if missing else f"has an unknown {extra[0]}"
        raise InputError(f"The VAE in {file} {fault}; name its diffusers folder.")
    return vae
