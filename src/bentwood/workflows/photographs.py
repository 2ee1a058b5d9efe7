"""Bend a user's image, through a VAE."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.changes import at_full_size, change_of
from bentwood.bending.stage import DECODER
from bentwood.core.errors import InputError, check_whole, memory_errors
from bentwood.hosts.diffusers.autoencoder import Autoencoder
from bentwood.hosts.diffusers.families import family_of, is_pipeline
from bentwood.hosts.diffusers.families.base import Family
from bentwood.media.images import LONGEST_SIDE, Picture, open_image, padded, read_image, resized
from bentwood.media.masks import Mask, read_mask
from bentwood.models.image_model import check_finite

MOST_PIXELS = 64 * 10**6


def check_resolution(resolution: int) -> None:
    check_whole("resolution", resolution, 32, 4096)


def checked_codec(model: Any, bend: Bend | None = None) -> Autoencoder | Family:
    """What encodes and decodes for this model, if the bend is of its decoder."""
    if not (isinstance(model, Autoencoder) or is_pipeline(model)):
        raise InputError("An image needs a VAE; use a bend of an autoencoder or a pipeline.")
    if bend and bend.part != DECODER:
        raise InputError("Only a decoder's bend can bend an image; train one on an autoencoder.")
    if bend:
        bend.stages_for(model)
    return model if isinstance(model, Autoencoder) else family_of(model)


class Photograph:
    """A change is worked out on `small` and added to the whole, which keeps its size."""

    def __init__(
        self, source: Picture, mask: Mask | None = None, resolution: int = LONGEST_SIDE
    ) -> None:
        check_resolution(resolution)
        self._whole = open_image(source, most_pixels=MOST_PIXELS)
        self.small = read_image(self._whole, "white", longest=resolution)[None]
        height, width = self.small.shape[2:]
        self._mask = None if mask is None else read_mask(mask)[None, None]
        if self._mask is not None:
            high, wide = self._mask.shape[2:]
            if abs(high * width - wide * height) > 0.05 * high * width + max(
                width + height, wide + high
            ):
                raise InputError(
                    f"The mask is {wide} x {high}, and the image is {width} x {height}; "
                    "give a mask of the image's shape."
                )

    def changed(self, change: Tensor | None, cover: Tensor) -> Image.Image:
        """With no change to show, which is how a safety checker objects, it is black."""
        if change is None:
            return Image.new("RGB", self._whole.size)
        pixels = np.array(self._whole)
        share = 1 if self._mask is None else resized(self._mask, pixels.shape[:2])
        for channel in range(3):
            old = torch.from_numpy(pixels[None, None, ..., channel]).float()
            part, small = (255 * maps[:, channel, None] for maps in (change, self.small))
            new = at_full_size(part, small, old, cover).mul_(share).add_(old)
            pixels[..., channel] = new.round_().clamp_(0, 255)[0, 0].numpy()
        image = Image.fromarray(pixels)
        image.info = self._whole.info.copy()
        return image.convert("RGB") if pixels[..., 3].min() == 255 else image


class Roundtrip:
    """An image (1, 3, height, width) through a VAE.

    A video's frame has a `pan`: how far its scene has moved, down and right. The VAE's grid and the
    bend's canvas move with it, so that the same thing gets the same change.
    """

    def __init__(self, model: Any, image: Tensor, pan: tuple[int, int] | None = None) -> None:
        self._model, self._codec = model, checked_codec(model)
        step = model.stride if isinstance(model, Autoencoder) else model.vae_scale_factor
        (height, width), (down, right) = image.shape[2:], pan or (0, 0)
        top, left, spare = -down % step, -right % step, step if pan else 0
        self._image, image = image, padded(image, step, top, left, spare)
        high, wide = image.shape[2:]
        self._crop = ..., slice(top, top + height), slice(left, left + width)
        self._pan = (down + top) / high, (right + left) / wide
        self._latents = self._codec.encode(image)
        self._unbent = self._decoded()

    @torch.no_grad()
    def _decoded(self) -> Tensor:
        images = self._codec.decode(self._latents)
        check_finite(images, {"vae": self._model.vae})
        return images[self._crop].clamp(0, 1).cpu()

    def change(self, bend: Bend) -> Tensor | None:
        """What the bend adds; None if the model's safety checker objects."""
        checked_codec(self._model, bend)
        with bend.attach(self._model) as handle:
            handle.pan = self._pan
            bent = self._decoded()
        acted = not torch.equal(bent, self._unbent)
        if acted and bent.any() and not self._codec.filtered(bent).any():
            return None
        return change_of(self._image, self._unbent, bent, bend.cover)


@memory_errors()
def bend_picture(
    pipe: Any,
    bend: Bend | str | Path,
    picture: Picture,
    strength: float = 1.0,
    *,
    mask: Mask | None = None,
    scale: float = 1.0,
    resolution: int = LONGEST_SIDE,
) -> Image.Image:
    """`bend_picture(autoencoder, bend, "holiday.jpg")` gives it bent, upright and at its own size.

    Args:
        pipe: the autoencoder that the bend was made for, or a pipeline with that VAE.
        bend: a decoder's bend, or its file.
        picture: a file or a PIL image.
        strength: 0 is the image as it was.
        mask: of the image's shape; only its white parts are bent.
        scale: the size of a material's panes, strokes and grain, from 0.4 to 4.
        resolution: the longest side at which the change is worked out. Less is faster and softer.
    """
    bend = load_bend(bend).adjusted(strength).scaled(scale)
    photograph = Photograph(picture, mask, resolution)
    return photograph.changed(Roundtrip(pipe, photograph.small).change(bend), bend.cover)
