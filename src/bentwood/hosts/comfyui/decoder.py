"""A ComfyUI VAE's decoder, as a model that a bend can train on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bentwood.bending.stage import DECODER
from bentwood.core.devices import seeded
from bentwood.core.files import digest
from bentwood.core.hooks import shadowed
from bentwood.hosts.comfyui import names
from bentwood.media.images import padded, to_images
from bentwood.media.samples import read_samples
from bentwood.models.image_model import HEAVY_PIXELS, ImageModel


class VaeDecoder(ImageModel):
    """It decodes the user's images, at random. Make it outside inference mode.

    It works on a copy of the weights: ComfyUI loads them as inference tensors, which no backward
    pass may use.
    """

    any_size = suits_materials = True
    name, source = "a VAE in ComfyUI", None

    def __init__(self, vae: Any, images: Tensor, side: int) -> None:
        """Of each image in (n, height, width, channels), it takes the middle at this side."""
        names.decoder_of(vae.first_stage_model)  # it refuses a VAE of another kind
        samples = read_samples(to_images(images[..., :3].movedim(-1, 1)), (side, side))
        small = padded(samples / 255, vae.downscale_ratio)
        with torch.inference_mode(), seeded(0, vae.device):
            latents = vae.encode(small.movedim(1, -1))
        self._latents = latents.to(vae.device, torch.float32, copy=True)
        self._autoencoder = deepcopy(vae.first_stage_model).to(self._latents).requires_grad_(False)
        self._decoder = names.decoder_of(self._autoencoder)
        self._layers = names.decoder_layers(self._decoder, DECODER)
        self.module = nn.ModuleDict({"vae": nn.ModuleDict({"decoder": self._decoder})})
        self.settings = {"samples": digest({"": samples})}
        self.heavy = small[0, 0].numel() > HEAVY_PIXELS

    @property
    def device(self) -> torch.device:
        return self._latents.device

    @property
    def part(self) -> nn.Module:
        return self._decoder

    def layer_for(self, name: str | None) -> str | None:
        return name and self._layers.get(name, name)

    def offers(self, layer: str, output: Tensor) -> bool:
        return layer in self._layers and output.ndim == 4

    def _sample(self, count: int) -> Tensor:
        latents = self._latents[torch.randint(len(self._latents), (count,))]
        return self._autoencoder.decode(latents) / 2 + 0.5

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """On large images, each block runs again in the backward pass, which saves memory."""
        with super().frozen(), ExitStack() as stack:
            for block in self._decoder.modules() if self.heavy else ():
                if type(block).__name__ == "ResnetBlock":
                    again = partial(checkpoint, block.forward, use_reentrant=False)
                    stack.enter_context(shadowed(block, "forward", again))
            yield
