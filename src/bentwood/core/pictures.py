"""Read a user's picture, and resize pictures."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import InputError, first_line

LONGEST_SIDE = 1024


def resized(maps: Tensor, size: int | Sequence[int]) -> Tensor:
    """Maps (n, channels, height, width) at another size, without aliasing."""
    source = maps.cpu() if maps.is_mps and maps.requires_grad else maps  # MPS lacks the gradient
    return F.interpolate(source.float(), size, mode="bilinear", antialias=True).to(maps)


def open_picture(
    source: str | Path | Image.Image, *, upright: bool = True, most_pixels: float = math.inf
) -> Image.Image:
    """In RGBA, at its own size. Of the file's metadata, only an RGB colour profile stays."""
    if not isinstance(source, Image.Image):
        try:
            with Image.open(Path(source).expanduser()) as opened:
                return open_picture(opened, upright=upright, most_pixels=most_pixels)
        except InputError:
            raise
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise InputError(
                f"Cannot read the picture {source} ({cause}); name a PNG or JPEG file."
            ) from error
    if source.width * source.height > most_pixels:
        raise InputError(f"The picture has over {most_pixels / 1e6:.0f} million pixels; shrink it.")
    if source.mode in ("I", "F"):
        raise InputError("The picture's 32-bit values have no fixed white; save it as a PNG.")
    picture = ImageOps.exif_transpose(source) if upright else source
    if picture.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    profile = source.info.get("icc_profile") if source.mode in ("RGB", "RGBA", "P") else None
    picture = picture.convert("RGBA")
    picture.info = {"icc_profile": profile} if profile else {}
    return picture


def read_picture(source: str | Path | Image.Image, behind: str, *, upright: bool = True) -> Tensor:
    """RGB (3, height, width) in [0, 1]: upright, shrunk if large, and over the colour `behind`."""
    picture = open_picture(source, upright=upright)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, behind), picture)
    return torch.tensor(np.asarray(picture))[..., :3].permute(2, 0, 1) / 255
