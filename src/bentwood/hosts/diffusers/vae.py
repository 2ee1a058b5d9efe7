"""The latent codec of the usual VAEs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def upcast(vae: Any) -> Iterator[None]:
    """Some VAEs overflow in fp16, and their configuration says so."""
    overflows = vae.dtype == torch.float16 and vae.config.get("force_upcast")
    try:
        if overflows:
            vae.float()
        yield
    finally:
        if overflows:
            vae.half()


def mean_and_scale(vae: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    mean, std = (
        like.new_tensor(vae.config.get(key) or usual).view(-1, 1, 1)
        for key, usual in (("latents_mean", 0), ("latents_std", 1))
    )
    return mean + (vae.config.get("shift_factor") or 0), vae.config.get("scaling_factor", 1) / std


@torch.no_grad()
def encode(vae: Any, images: Tensor) -> Tensor:
    with upcast(vae):
        encoded = vae.encode((2 * images - 1).to(vae.dtype))
    latents: Tensor = encoded.latent_dist.mode() if "latent_dist" in encoded else encoded[0]
    return latents.float()


def decode(vae: Any, latents: Tensor) -> Tensor:
    with upcast(vae):
        images: Tensor = vae.decode(latents.to(vae.dtype)).sample
    return images.float() / 2 + 0.5
