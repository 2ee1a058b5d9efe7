"""The built-in autoencoder for photographs. It learns from drawn pictures alone.

python -m recipes.photo_autoencoder
"""

import numpy as np
import torch
from diffusers import AutoencoderTiny
from torch import Tensor

from bentwood.media.images import resized
from bentwood.media.samples import drawn_samples
from recipes.autoencoder import drop_derived_setting
from recipes.training import WEIGHTS, train

WIDTH, CHANNELS, CROP = 24, 12, 40


def _crop(rng: np.random.Generator, drawn: Tensor) -> Tensor:
    """A part of a drawing at any scale, with grain of any size, in any tone and colours."""
    side = int(CROP * 5 ** rng.random())
    top, left = rng.integers(0, drawn.shape[2] - side, 2).tolist()
    crop = resized(drawn[None, rng.integers(len(drawn)), :, top:, left:][..., :side, :side], CROP)
    grain = resized(torch.randn(1, 1, *rng.integers(4, CROP, 2).tolist()), CROP)
    crop = crop + 0.08 * rng.random() ** 2 * grain
    grey = crop.mean(1, keepdim=True)
    crop = grey + rng.uniform(0, 3) * (crop - grey)[:, rng.permutation(3).tolist()]
    return (0.5 + rng.uniform(0.6, 2) * (crop - 0.5) + rng.normal(0, 0.1)).clamp(0, 1)


def main() -> None:
    torch.manual_seed(0)
    vae = AutoencoderTiny(
        encoder_block_out_channels=(WIDTH,) * 3,
        decoder_block_out_channels=(WIDTH,) * 3,
        num_encoder_blocks=(0, 0, 1),
        num_decoder_blocks=(2, 0, 0),
        latent_channels=CHANNELS,
    )
    drawn = drawn_samples((256, 256)) / 255

    def loss_at(rng: np.random.Generator) -> Tensor:
        pixels = 2 * torch.cat([_crop(rng, drawn) for _ in range(12)]) - 1
        error = vae.decoder(vae.encoder(pixels)) - pixels
        return error.abs().mean() + 4 * error.square().mean()

    train("photo-autoencoder", vae, loss_at, steps=3000, rate=3e-3, bfloat16=False)
    vae.save_pretrained(folder := WEIGHTS / "photographs")
    drop_derived_setting(folder)


if __name__ == "__main__":
    main()
