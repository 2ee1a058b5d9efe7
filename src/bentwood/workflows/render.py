"""Images of bends."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.bending.bend import Bend
from bentwood.core.errors import InputError
from bentwood.core.runs import result_name
from bentwood.media.images import LONGEST_SIDE, is_done, save_image
from bentwood.media.sheets import fitted, grid, sheet
from bentwood.models.generator import Generator
from bentwood.models.image_model import ImageModel
from bentwood.workflows.photographs import bend_picture

MOST_IMAGES = 1024
LARGEST_CELL = 256


def _bent(
    generator: ImageModel, bend: Bend | None, seeds: Sequence[int], strength: float
) -> Iterator[Image.Image]:
    with bend.attach(generator, strength) if bend else nullcontext():
        for seed in seeds:
            yield generator.images([seed])[0]


def _cell(image: Image.Image) -> Image.Image:
    return fitted(image, min(max(*image.size, 96), LARGEST_CELL))


def _page(
    rows: list[list[Image.Image]], seeds: Sequence[int], dial: Sequence[float]
) -> Image.Image:
    titles = [f"seed {seed}" for seed in seeds]
    if len(rows) == 1:
        return grid(rows[0], titles)
    return sheet(rows, titles, [f"strength {each:.3g}" if each else "unbent" for each in dial])


def strength_sheet(
    generator: ImageModel, bend: Bend | None, seeds: Sequence[int], strengths: Sequence[float]
) -> Image.Image:
    """A row for each strength, and a column for each seed."""
    rows = [list(map(_cell, _bent(generator, bend, seeds, each))) for each in strengths]
    return _page(rows, seeds, strengths)


def _write(image: Image.Image, out: Path, title: str, settings: dict[str, Any]) -> Path:
    """The name ends in a digest of the pixels, so that another result never replaces this one."""
    pixels = hashlib.sha256(image.tobytes()).hexdigest()
    is_done(file := out / f"{result_name(title, settings | {'pixels': pixels})}.png")
    save_image(image, file, settings)
    return file


def render(
    generator: ImageModel,
    bend: Bend,
    seeds: Sequence[int],
    strengths: Sequence[float],
    out: Path,
    title: str,
    options: dict[str, Any],
    singles: bool = False,
) -> Iterator[Path]:
    """Write a sheet, after each image at its own size if `singles`. They record `options`."""
    if not 1 <= len(seeds[: MOST_IMAGES + 1]) * len(strengths) <= MOST_IMAGES:
        raise InputError(f"A sheet holds 1 to {MOST_IMAGES} images; ask for that many.")
    made = options | {"generator": generator.name, "checksum": bend.checksum}
    made |= generator.settings if isinstance(generator, Generator) else {}

    def write(image: Image.Image, suffix: str, **settings: Any) -> Path:
        return _write(image, out, f"{title[:30]} {suffix}", made | settings)

    rows: list[list[Image.Image]] = []
    for strength in strengths:
        rows.append([])
        for seed, image in zip(seeds, _bent(generator, bend, seeds, strength), strict=True):
            rows[-1].append(_cell(image))
            if singles:
                yield write(image, f"seed {seed}", seed=seed, strength=strength)
    yield write(_page(rows, seeds, strengths), "sheet", seeds=[*seeds], strengths=[*strengths])


def render_photo(
    pipe: Any,
    bend: Bend,
    photo: Path,
    mask: Path | None,
    out: Path,
    options: dict[str, Any],
    resolution: int = LONGEST_SIDE,
) -> Path:
    image = bend_picture(pipe, bend, photo, mask=mask, resolution=resolution)
    made = options | {"checksum": bend.checksum, "photo": photo.name, "mask": mask and mask.name}
    made |= {"resolution": resolution} if resolution != LONGEST_SIDE else {}
    return _write(image, out, photo.stem, made)
