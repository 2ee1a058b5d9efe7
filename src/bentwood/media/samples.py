"""Images for an autoencoder's bend to train on, as bytes (n, 3, height, width)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.media.images import Picture, flattened, images_in, open_image

MOST_SAMPLES = 256
DRAWN, LEAVES = 32, 40
RADII = (0.02, 0.35)  # in sides


def read_samples(samples: Picture | Sequence[Picture], size: tuple[int, int]) -> Tensor:
    """The middle of each photograph, or of each one in a folder. Of very many, an even spread."""
    found: list[Picture] = []
    for sample in [samples] if isinstance(samples, Picture) else samples:
        if not isinstance(sample, Picture):
            raise InputError(f"A {type(sample).__name__} is no photograph; give files or images.")
        is_folder = not isinstance(sample, Image.Image) and Path(sample).expanduser().is_dir()
        found += images_in(Path(str(sample)).expanduser()) if is_folder else [sample]
    if not (count := min(len(found), MOST_SAMPLES)):
        raise InputError("samples is empty; give photographs, or leave it out.")
    chosen = (open_image(found[i * len(found) // count]) for i in range(count))
    crops = [np.asarray(flattened(ImageOps.fit(image, size[::-1]), "white")) for image in chosen]
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)


def drawn_samples(size: tuple[int, int]) -> Tensor:
    """Dead leaves: shaded ellipses of every size, which have the edge statistics of photographs."""
    rng, images, side = np.random.default_rng(0), [], max(size)
    places = np.mgrid[: size[0], : size[1]].reshape(2, -1).astype(np.float32) / side
    for _ in range(DRAWN):
        palette = rng.uniform(0.1, 0.9, (6, 1)) + 0.09 * rng.standard_normal((6, 3))
        image = palette[0] + places[0, :, None] * (palette[1] - palette[0])
        for radius in -np.sort(-RADII[0] * (RADII[1] / RADII[0]) ** rng.random(LEAVES) ** 2):
            inside = rng.normal(np.eye(2), 0.3) @ (places - rng.random((2, 1))) / radius
            covered = (out := np.square(inside).sum(0)) < 1
            rim = out[covered, None]
            leaf = rng.choice(palette) * (1.1 - 0.25 * inside[0, covered, None] - 0.25 * rim)
            image[covered] += ((1 - rim) * radius * side / 3).clip(max=1) * (leaf - image[covered])
        images.append(image.T.reshape(3, *size))
    return (255 * torch.from_numpy(np.stack(images)).clamp(0, 1)).byte()
