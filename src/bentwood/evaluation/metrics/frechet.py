"""The Fréchet distance between two sets of images, from running moments of their features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from bentwood.core.devices import choose_device
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.files import load_weights, save_weights
from bentwood.media.images import resized
from bentwood.models.critics import pixel_statistics
from bentwood.models.loading import loading, quiet_transformers

SIDE = 224
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")


class Moments:
    def __init__(self) -> None:
        self.count, self.sums, self.products = 0, np.zeros(()), np.zeros(())

    def add(self, features: ArrayLike) -> None:
        row = np.asarray(features, dtype=np.float64)
        self.count += 1
        self.sums, self.products = self.sums + row, self.products + np.outer(row, row)

    def save(self, path: Path) -> None:
        tensors = {"sums": torch.tensor(self.sums), "products": torch.tensor(self.products)}
        save_weights(path, "moments", 1, tensors, {})

    def load(self, path: Path, count: int) -> None:
        tensors = load_weights(path, "moments", 1)[0]
        self.count = count
        self.sums, self.products = tensors["sums"].numpy(), tensors["products"].numpy()

    def gaussian(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        mean = self.sums / self.count
        return mean, (self.products - self.count * np.outer(mean, mean)) / (self.count - 1)


def frechet_distance(a: Moments, b: Moments) -> float | None:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)), by symmetric roots, so any rank will do."""
    if min(a.count, b.count) < 2:
        return None
    (m1, C1), (m2, C2) = a.gaussian(), b.gaussian()
    values, vectors = np.linalg.eigh(C1)
    root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
    shared = np.sqrt(np.linalg.eigvalsh(root @ C2 @ root).clip(min=0)).sum()
    return max(0.0, float(np.square(m1 - m2).sum() + C1.trace() + C2.trace() - 2 * shared))


def image_files(folder: Path) -> list[Path]:
    """Those under hidden folders, such as a notebook's checkpoints, are passed over."""
    found = (file.relative_to(folder) for file in folder.rglob("*"))
    shown = (file for file in found if not any(part[0] == "." for part in file.parts))
    return sorted(folder / file for file in shown if file.suffix.lower() in SUFFIXES)


def reference_files(folder: Path) -> list[Path]:
    if len(files := image_files(folder)) < 2:
        raise InputError(f"{folder} has {len(files)} images; name a folder of PNG or JPEG files.")
    return files


class Features:
    """A vision model's pooled output for the middle square of an image."""

    def __init__(self, name: str, device: str | None = None) -> None:
        from transformers import AutoModel

        self._device = choose_device(device)
        with (
            loading(
                "feature model", name, "a DINOv2, CLIP or SigLIP folder", "config.json"
            ) as source,
            quiet_transformers(),
        ):
            self._mean, self._std = pixel_statistics(source)
            model = AutoModel.from_pretrained(source, dtype=torch.float32, trust_remote_code=False)
        if (kind := model.config.model_type) not in ("dinov2", "clip", "siglip"):
            raise UnsupportedError(f"{name} is a {kind} model; name a DINOv2, CLIP or SigLIP one.")
        self._side = SIDE if kind == "dinov2" else model.config.vision_config.image_size
        self._model = getattr(model, "vision_model", model).to(self._device).eval()

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor]) -> list[list[float]]:
        squares = []
        for image in images:
            side = min(image.shape[1:])
            y, x = ((length - side) // 2 for length in image.shape[1:])
            squares.append(resized(image[None, :, y : y + side, x : x + side], self._side))
        pixels = ((torch.cat(squares) - self._mean) / self._std).to(self._device)
        pooled = self._model(pixel_values=pixels).pooler_output
        return pooled.cpu().double().round(decimals=4).tolist()
