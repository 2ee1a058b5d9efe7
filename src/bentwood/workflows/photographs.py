"""Bend a user's image, through a pipeline's VAE."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.stage import DECODER
from bentwood.core.errors import InputError, memory_errors
from bentwood.hosts.diffusers.families import family_of, is_pipeline
from bentwood.media.images import open_image, padded, read_image, resized
from bentwood.media.masks import Mask, read_mask
from bentwood.models.image_model import check_finite

MOST_PIXELS = 64 * 10**6


class Photograph:
    """Only the bend's change is added to the image, so it keeps its own detail and size."""

    def __init__(
        self, pipe: Any, source: str | Path | Image.Image, mask: Mask | None = None
    ) -> None:
        if not is_pipeline(pipe):
            raise InputError("An image needs a pipeline's VAE; use a bend of a pipeline.")
        self._family, self._whole = family_of(pipe), open_image(source, most_pixels=MOST_PIXELS)
        image = read_image(self._whole, "white")[None]
        self._size = height, width = image.shape[2:]
        self._mask = None if mask is None else read_mask(mask)[None, None]
        if self._mask is not None:
            high, wide = self._mask.shape[2:]
            if abs(high * width - wide * height) > 0.05 * high * width + width + height:
                raise InputError(
                    f"The mask is {wide} x {high}, and the image is {width} x {height}; "
                    "give a mask of the image's shape."
                )
        self._latents = self._family.encode(padded(image, pipe.vae_scale_factor))
        self._unbent = self._decoded()

    @torch.no_grad()
    def _decoded(self) -> Tensor:
        images = self._family.decode(self._latents)
        check_finite(images, {"vae": self._family.pipe.vae})
        return images[..., : self._size[0], : self._size[1]].clamp(0, 1).cpu()

    def bent(self, bend: Bend, strength: float = 1.0) -> Image.Image:
        if bend.part != DECODER:
            raise InputError("Only a decoder's bend can bend an image; train one on a pipeline.")
        with bend.attach(self._family.pipe, strength):
            change = 255 * ((decoded := self._decoded()) - self._unbent)
        pixels = np.array(self._whole)
        if change.any() and decoded.any() and not self._family.filtered(decoded).any():
            return Image.new("RGB", self._whole.size)
        share = 1 if self._mask is None else resized(self._mask, pixels.shape[:2])
        for channel in range(3):
            added = share * resized(change[:, channel, None], pixels.shape[:2])
            pixels[..., channel] = (pixels[..., channel] + added[0, 0].numpy()).round().clip(0, 255)
        image = Image.fromarray(pixels)
        image.info = self._whole.info.copy()
        return image.convert("RGB") if pixels[..., 3].min() == 255 else image


@memory_errors()
def bend_picture(
    pipe: Any,
    bend: Bend | str | Path,
    picture: str | Path | Image.Image,
    strength: float = 1.0,
    *,
    mask: Mask | None = None,
) -> Image.Image:
    """`bend_picture(pipe, bend, "holiday.jpg")` gives the image bent, upright and at its own size.

    Args:
        pipe: the pipeline whose VAE the bend was made for.
        bend: a decoder's bend, or its file.
        picture: a file or a PIL image.
        strength: 0 is the image as it was.
        mask: of the image's shape; only its white parts are bent.
    """
    return Photograph(pipe, picture, mask).bent(load_bend(bend), strength)
