"""Bend every photograph in a folder."""

import hashlib
from pathlib import Path
from typing import Any

from bentwood.bending.bend import Bend, load_bend
from bentwood.core.errors import InputError, memory_errors
from bentwood.core.files import digest
from bentwood.core.messages import say
from bentwood.core.runs import paced, result_name
from bentwood.media.images import LONGEST_SIDE, images_in, is_done, save_image
from bentwood.media.masks import Mask, read_mask
from bentwood.workflows.photographs import Photograph, Roundtrip, check_resolution, checked_codec

LONGEST_STEM = 50  # characters, which may take four bytes each


def _name(file: Path, settings: dict[str, Any]) -> str:
    """Its own name, and a digest of the photograph and the settings."""
    with file.open("rb") as stream:
        content = hashlib.file_digest(stream, "sha256").hexdigest()
    ending = result_name("", settings | {"content": content}).rpartition("-")[2]
    return f"{file.stem[:LONGEST_STEM]}-{ending}.png"


@memory_errors()
def bend_folder(
    model: Any,
    bend: Bend | str | Path,
    folder: str | Path,
    out: str | Path,
    strength: float = 1.0,
    *,
    mask: Mask | None = None,
    scale: float = 1.0,
    resolution: int = LONGEST_SIDE,
) -> list[Path]:
    """`bend_folder(autoencoder, bend, "holiday", "bent")` writes a PNG for each photograph.

    The same call resumes. A file that cannot be bent is named, and raises once the others are done.

    Args:
        model, bend, strength, mask, scale, resolution: as for `bend_picture`.
        folder: its subfolders are left out.
        out: another folder.
    """
    folder, out = Path(folder).expanduser(), Path(out).expanduser()
    bend = load_bend(bend).scaled(scale)
    files, values = images_in(folder), None if mask is None else read_mask(mask)
    if out.resolve() == folder.resolve():
        raise InputError("The results would lie among the photographs; name another folder.")
    check_resolution(resolution)
    checked_codec(model, bend)
    settings = {"checksum": bend.checksum, "strength": strength, "resolution": resolution}
    settings |= {"scale": scale, "mask": None if values is None else digest({"": values})}
    bend, written = bend.adjusted(strength), []
    for file in paced(files, len(files), f"Bending {len(files)} photographs", shared=False):
        try:
            result = out / _name(file, settings)
            photograph = None if is_done(result) else Photograph(file, values, resolution)
        except (InputError, OSError) as error:
            say(f"Skipped {file.name}: {error}")
            continue
        if photograph:
            image = photograph.changed(Roundtrip(model, photograph.small).change(bend), bend.cover)
            save_image(image, result, settings | {"photo": file.name})
        written.append(result)
    if len(written) < len(files):
        raise InputError(
            f"{len(files) - len(written)} of {len(files)} photographs were skipped, and the others "
            f"are in {out}; mend or move those named above."
        )
    return written
