"""Read a user's mask, as paint programs and labelling tools save it."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.media.images import open_image, read_image

Mask = str | Path | Image.Image | Tensor | np.ndarray

NEAR = 0.1  # two levels or colours this close are one, as after JPEG compression


def _paint(colours: Tensor, opaque: bool) -> float:
    """The brightness of the paint, if the (3, n) colours are one paint on black; else 0."""
    # A dark cut-out comes close to that, but a file with transparency is lossless.
    near, least_share = (NEAR, 0.8) if opaque else (NEAR / 5, 0.97)
    value = colours.amax(0)
    paint = colours[:, value >= value.max() / 2].median(1, keepdim=True).values
    flat = (value < near) | ((colours - paint).abs().amax(0) < near)
    stray = (colours - value / paint.max() * paint).abs().amax(0) > 2 * NEAR
    is_paint = flat.float().mean() >= least_share and stray.float().mean() < 0.01
    return float(paint.max()) if is_paint else 0


def _from_image(source: str | Path | Image.Image) -> Tensor:
    image = open_image(source)
    rgb = read_image(image, "black")
    alpha = 1 - (read_image(image, "white") - rgb).mean(0)
    if not (visible := alpha > alpha.max() / 2).any():
        return alpha
    colours, opaque = rgb[:, visible] / alpha[visible], bool(alpha.min() > 1 - NEAR)
    grey = bool((colours.amax(0) - colours.amin(0) > NEAR).float().mean() < 0.001)
    if opaque and grey and (colours.max() > NEAR or not colours.any()):
        return rgb.mean(0)
    if opaque and grey and len(colours.unique()) <= 2:  # labels, such as 0 and 1
        return (rgb.amax(0) > 0).float()
    if colours.max() > NEAR and (brightness := _paint(colours, opaque)):
        opacity = 1 if grey else alpha.max()  # white stays as faint as it was painted
        return (rgb.amax(0) / (brightness * opacity)).clamp(max=1)
    if not opaque and (not grey or colours.max() <= NEAR):  # a cut-out, or black paint
        return alpha / alpha.max()
    raise InputError(
        "The mask has several colours or labels, so it is unclear what it marks; "
        "paint that part white, and the rest black."
    )


def read_mask(mask: Mask) -> Tensor:
    """(height, width), from 0 to 1."""
    if isinstance(mask, str | Path | Image.Image):
        values = _from_image(mask)
    else:
        values = torch.as_tensor(mask).detach().to("cpu", torch.float32, copy=True)
    if values.ndim != 2 or not ((values >= 0) & (values <= 1)).all():
        raise InputError("The mask is not usable; give an image, or (height, width) from 0 to 1.")
    if not values.any():
        raise InputError("The mask is all black; paint white where it should act.")
    return values
