"""The autoencoder that both small models share: 64 px to 8 x 16 x 16."""

import json
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderTiny
from torch import Tensor

from recipes import scenes
from recipes.training import train

CHANNELS = 8
LATENT_STD = 0.6


def drop_derived_setting(folder: Path) -> None:
    """diffusers saves it with a tiny autoencoder, and then warns about it at every load."""
    config = json.loads((file := folder / "config.json").read_text())
    del config["block_out_channels"]
    file.write_text(json.dumps(config, indent=2) + "\n")


def trained_autoencoder() -> AutoencoderTiny:
    torch.manual_seed(0)
    vae = AutoencoderTiny(
        encoder_block_out_channels=(32, 32, 32),
        decoder_block_out_channels=(32, 32, 32),
        num_encoder_blocks=(1, 1, 1),
        num_decoder_blocks=(2, 1, 1),
        latent_channels=CHANNELS,
    )

    def loss_at(rng: np.random.Generator) -> Tensor:
        crops = []
        for _ in range(12):
            x, y = rng.integers(0, scenes.SIZE - 32, 2, endpoint=True).tolist()
            picture = scenes.draw(rng, scenes.place(rng, scenes.random_kinds(rng, 3)))
            crops.append(picture.crop((x, y, x + 32, y + 32)))
        pixels = scenes.to_tensor(crops)
        latents = vae.encoder(pixels).float()
        # Noise teaches the decoder to forgive a denoiser's errors; the prior fixes the scale.
        error = vae.decoder(latents + 0.08 * torch.randn_like(latents)).float() - pixels
        prior = (latents.square().mean().sqrt() - LATENT_STD * 1.2).square()
        centred = latents.mean((0, 2, 3)).square().mean()
        return 0.5 * error.abs().mean() + 2 * error.square().mean() + 0.1 * prior + 0.02 * centred

    train("autoencoder", vae, loss_at, steps=2400, rate=3e-3)
    return vae
