"""Read a user's image, resize images, and write PNG files that carry their settings."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import InputError, first_line
from bentwood.core.files import atomic

LONGEST_SIDE = 1024
PNG_KEY = "bentwood"
ENDINGS = ".avif .bmp .gif .heic .heif .hif .jfif .jpeg .jpg .png .tif .tiff .webp".split()

_UNREADABLE = OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError

Picture = str | Path | Image.Image


def images_in(folder: Path) -> list[Path]:
    """Its image files that are not hidden, with `2.png` before `10.png`."""

    def order(file: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", file.name.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    files = (file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in ENDINGS)
    if not (found := sorted(filter(Path.is_file, files), key=order)):
        raise InputError(f"{folder} is not a folder with images in it; check the path.")
    return found


def resized(maps: Tensor, size: int | Sequence[int]) -> Tensor:
    """Maps (n, channels, height, width) at another size, without aliasing."""
    source = maps.cpu() if maps.is_mps and maps.requires_grad else maps  # MPS lacks the gradient
    return F.interpolate(source.float(), size, mode="bilinear", antialias=True).to(maps)


def upsampled(maps: Tensor, size: Sequence[int]) -> Tensor:
    """As `resized`, and sharper where the maps grow. Values may overshoot."""
    if size[0] <= maps.shape[2] or (maps.is_mps and maps.requires_grad):
        return resized(maps, size)
    return F.interpolate(maps, size, mode="bicubic")


def padded(images: Tensor, step: int, top: int = 0, left: int = 0, spare: int = 0) -> Tensor:
    """Images (n, channels, height, width), extended to a multiple of `step`, and at least 8.

    They get `spare` more pixels each way, of which `top` and `left` come before them.
    """
    sides = images.shape[2:]
    below, right = (max(side + -side % step + spare, 8 * step) - side for side in sides)
    return F.pad(images, (left, right - left, top, below - top), "replicate")


def open_image(
    source: Picture, *, upright: bool = True, most_pixels: float = math.inf
) -> Image.Image:
    """In RGBA, at its own size. Of the file's metadata, only an RGB colour profile stays."""
    if not isinstance(source, Image.Image):
        from pillow_heif import register_heif_opener  # ComfyUI opens its files without it

        register_heif_opener()
        try:
            with Image.open(Path(source).expanduser()) as opened:
                return open_image(opened, upright=upright, most_pixels=most_pixels)
        except InputError:
            raise
        except _UNREADABLE as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise InputError(
                f"Cannot read the image {source} ({cause}); name a PNG or JPEG file."
            ) from error
    if source.width * source.height > most_pixels:
        raise InputError(f"The image has over {most_pixels / 1e6:.0f} million pixels; shrink it.")
    if source.mode in ("I", "F"):
        raise InputError("The image's 32-bit values have no fixed white; save it as a PNG.")
    image = ImageOps.exif_transpose(source) if upright else source
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    profile = source.info.get("icc_profile") if source.mode in ("RGB", "RGBA", "P") else None
    image = image.convert("RGBA")
    image.info = {"icc_profile": profile} if profile else {}
    return image


def flattened(image: Image.Image, behind: str) -> Image.Image:
    """In RGB, over the colour `behind`. Dropping the alpha would show what was erased."""
    backdrop = Image.new("RGBA", image.size, behind)
    return Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")


def read_image(
    source: Picture, behind: str, *, upright: bool = True, longest: int = LONGEST_SIDE
) -> Tensor:
    """RGB (3, height, width) in [0, 1]: upright, shrunk if large, and over the colour `behind`."""
    image = open_image(source, upright=upright)
    image.thumbnail((longest, longest))
    return torch.tensor(np.asarray(flattened(image, behind))).permute(2, 0, 1) / 255


def to_images(images: Tensor) -> list[Image.Image]:
    """Images (n, 3, height, width) in [0, 1], as PIL images."""
    pixels = (images.detach().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)
    return [Image.fromarray(image) for image in pixels.cpu().numpy()]


def save_image(image: Image.Image, path: Path, settings: Mapping[str, Any]) -> None:
    """Write a PNG with the settings that remake it."""
    info = PngImagePlugin.PngInfo()
    info.add_itxt(PNG_KEY, json.dumps(settings, ensure_ascii=False))
    with atomic(path) as scratch:
        image.save(scratch, "PNG", pnginfo=info)


def image_settings(path: Path) -> dict[str, Any] | None:
    """The settings in an image that `save_image` wrote; None for any other file."""
    try:
        with Image.open(path) as image:
            return dict(json.loads(image.info[PNG_KEY]))
    except (OSError, KeyError, ValueError):
        return None


def is_done(path: Path) -> bool:
    """Whether an image of ours is there. Any other file in its place is an error."""
    if path.exists() and image_settings(path) is None:
        raise InputError(f"{path} exists and bentwood did not make it; move it, or change --out.")
    return path.exists()
