"""Read a video as a stream of upright frames, each with its own time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bentwood.core.errors import InputError, extra, first_line
from bentwood.media.images import open_image

HDR_TRANSFERS = (16, 18)  # PQ and HLG
BT709, UNSPECIFIED = 1, 2
USUAL_FPS = 25


class Frame(NamedTuple):
    image: Image.Image
    start: Fraction  # in seconds
    duration: Fraction


@contextmanager
def opened(path: Path, what: str, remedy: str) -> Iterator[Any]:
    """FFmpeg gets an open file, since it would take a name with a colon for an address."""
    av = extra("av", "video")
    options: dict[str, Any] = {"options": {"protocol_whitelist": "none"}}
    if av.__version__.startswith("18."):  # it would raise on a tag that is not UTF-8
        options["metadata_errors"] = "replace"
    try:
        with path.open("rb") as stream, av.open(stream, **options) as file:
            yield file
    except (OSError, av.FFmpegError) as error:
        cause = error.strerror or first_line(error)
        raise InputError(f"Cannot read the {what} {path} ({cause}); name {remedy}.") from error


def decoded(file: Any, stream: Any) -> Iterator[Any]:
    """As players do, it skips what does not decode, such as the tag between two joined MP3s."""
    for packet in file.demux(stream):
        with suppress(extra("av", "video").InvalidDataError):
            yield from packet.decode()


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """A phone stores its frames as the sensor lies, with a matrix that turns or mirrors them."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _colours(frame: Any) -> dict[str, Any]:
    """HDR is mapped to ordinary colours, and untagged HD is read as players read it."""
    if frame.color_trc in HDR_TRANSFERS:
        return {"dst_color_trc": BT709, "dst_color_primaries": BT709}
    is_hd = frame.colorspace == UNSPECIFIED and min(frame.width, frame.height) > 576
    return {"src_colorspace": "ITU709"} if is_hd else {}


@dataclass(frozen=True)
class Stills:
    """Image files as a clip's frames."""

    files: Sequence[Path]
    fps: Fraction
    most_pixels: int

    def __iter__(self) -> Iterator[Frame]:
        for number, file in enumerate(self.files):
            image = open_image(file, most_pixels=self.most_pixels)
            yield Frame(image, number / self.fps, 1 / self.fps)


class Clip:
    """Iterating gives its frames, all of one size, with square pixels."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as (file, stream):
            self.fps = Fraction(stream.guessed_rate or stream.average_rate or USUAL_FPS)
            self.count = stream.frames or round((file.duration or 0) / 10**6 * self.fps)  # roughly
            self.pixels = stream.codec_context.width * stream.codec_context.height
            self.has_sound = bool(file.streams.audio)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with opened(self._path, "video", "an MP4 or MOV file") as file:
            cover = extra("av", "video").stream.Disposition.attached_pic
            streams = [s for s in file.streams.video if cover not in s.disposition]
            if not (streams and streams[0].codec_context):
                raise InputError(f"{self._path} holds no video; name an MP4 or MOV file.")
            yield file, streams[0]

    def __iter__(self) -> Iterator[Frame]:
        scaling, last = extra("av", "video").video.reformatter, None
        flags = scaling.Interpolation  # by default, colour would be enlarged in blocks
        smooth = flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT
        to_rgb = partial(scaling.VideoReformatter().reformat, format="rgb24", interpolation=smooth)
        with self._opened() as (file, stream):
            codec = stream.codec_context
            size = round(codec.width * (stream.sample_aspect_ratio or 1)), codec.height
            for frame in decoded(file, stream):
                rgb = to_rgb(frame, *size, **_colours(frame))
                start = (frame.pts or 0) * stream.time_base
                if last and start <= last.start:  # it has no time, or the clock began again
                    start = last.start + last.duration
                if last:
                    yield last._replace(duration=start - last.start)
                duration = (frame.duration or 0) * stream.time_base or 1 / self.fps
                image = Image.fromarray(_upright(rgb.to_ndarray(), frame))
                last = Frame(image, start, duration)
        if last is None:
            raise InputError(f"{self._path} has no frame that decodes; get a fresh copy.")
        yield last
