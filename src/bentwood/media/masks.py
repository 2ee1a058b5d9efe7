"""Read a user's mask."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.media.images import read_image

Mask = str | Path | Image.Image | Tensor | np.ndarray


def read_mask(mask: Mask) -> Tensor:
    if isinstance(mask, str | Path | Image.Image):
        values = read_image(mask, behind="black").mean(0)
    else:
        values = torch.as_tensor(mask).detach().to("cpu", torch.float32, copy=True)
    if values.ndim != 2 or not ((values >= 0) & (values <= 1)).all():
        raise InputError("The mask is not usable; give an image, or (height, width) from 0 to 1.")
    if not values.any():
        raise InputError("The mask is all black; paint white where the bend should act.")
    return values
