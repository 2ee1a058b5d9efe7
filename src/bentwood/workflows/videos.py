"""Bend a video, frame by frame."""

import json
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from bentwood.bending.bend import Bend, load_bend
from bentwood.core.errors import InputError, check_choice, check_whole, memory_errors
from bentwood.core.files import claimed
from bentwood.core.runs import paced
from bentwood.media.clips import USUAL_FPS, Clip, Frame, Stills
from bentwood.media.images import LONGEST_SIDE, images_in
from bentwood.media.masks import Mask, read_mask
from bentwood.media.steady import Steadier
from bentwood.media.video import FORMATS, MOST_FRAMES, check_new, write_frames, write_video
from bentwood.workflows.photographs import MOST_PIXELS, Photograph, Roundtrip


def _of_one_size(frames: Iterable[Frame]) -> Iterator[Frame]:
    size = None
    for number, frame in enumerate(frames, 1):
        if frame.image.size != (size := size or frame.image.size):
            raise InputError(
                f"Frame {number} is not {size[0]} x {size[1]}; give frames of one size."
            )
        yield frame


def bent_frames(
    model: Any, bend: Bend, frames: Clip | Stills, mask: Mask | None, resolution: int
) -> Iterator[Frame]:
    """The bend's texture moves with the scene. The frames are read twice, once ahead."""
    ahead = (Photograph(frame.image, None, resolution).small for frame in _of_one_size(frames))
    steadied = Steadier(lambda small, pan: Roundtrip(model, small, pan).change(bend), ahead)
    values, since = None if mask is None else read_mask(mask), 0.0
    for frame in _of_one_size(frames):
        photograph = Photograph(frame.image, values, resolution)
        image = photograph.changed(steadied(photograph.small, since), bend.cover)
        since = float(frame.duration)
        yield frame._replace(image=image)


@memory_errors()
def bend_video(
    model: Any,
    bend: Bend | str | Path,
    video: str | Path,
    out: str | Path,
    strength: float = 1.0,
    *,
    mask: Mask | None = None,
    scale: float = 1.0,
    resolution: int = LONGEST_SIDE,
    fps: int | None = None,
) -> Path:
    """`bend_video(autoencoder, bend, "clip.mov", "bent.mp4")` keeps its sound and its timing.

    Args:
        model, bend, strength, mask, scale, resolution: as for `bend_picture`.
        video: a file, or a folder of frames.
        out: a new .mp4, .mkv or .gif file; or, with no ending, a new folder of PNG frames.
        fps: of a folder of frames; 25.
    """
    source, out = Path(video).expanduser(), Path(out).expanduser()
    bend = load_bend(bend).scaled(scale)
    if out.suffix:
        check_choice("video ending", out.suffix.lower(), FORMATS)
    frames: Clip | Stills
    if source.is_dir():
        check_whole("fps", fps := USUAL_FPS if fps is None else fps, 1, 120)
        files, rate, sound = images_in(source), Fraction(fps), None
        frames, count = Stills(files, rate, MOST_PIXELS), len(files)
    elif fps is not None:
        raise InputError("A video keeps its own timing; drop fps.")
    else:
        frames = clip = Clip(source)
        count, rate, sound = clip.count, clip.fps, source if clip.has_sound else None
        if clip.pixels > MOST_PIXELS:
            raise InputError(f"{source} has over {MOST_PIXELS:,} pixels a frame; shrink it.")
    if count > MOST_FRAMES:
        raise InputError(f"{source} is over {MOST_FRAMES:,} frames long; cut it into parts.")
    settings = {
        "checksum": bend.checksum,
        "strength": strength,
        "scale": scale,
        "resolution": resolution,
    }
    bent = bent_frames(model, bend.adjusted(strength), frames, mask, resolution)
    shown = paced(bent, count, f"Bending {count} frames", shared=False)
    with claimed(out):
        check_new(out)
        if out.suffix:
            write_video(out, shown, rate, sound, json.dumps(settings), from_video=True)
        else:
            write_frames(out, shown, settings)
    return out
