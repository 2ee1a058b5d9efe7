"""Write frames to a GIF or an MP4 as they come."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bentwood.core.errors import InputError, extra, first_line
from bentwood.core.files import atomic
from bentwood.media.images import flattened
from bentwood.media.sound import RATE, stereo_frames

FORMATS = {".gif": "gif", ".mp4": "mp4"}
BT601 = 6  # the matrix that FFmpeg converts with, which players must be told


def _gif_frame(av: Any, image: Image.Image) -> Any:
    indexed, palette = image.quantize(255), np.zeros((256, 4), np.uint8)
    colours = np.reshape(indexed.getpalette() or [], (-1, 3))
    palette[: len(colours)] = np.insert(colours, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.asarray(indexed), palette), format="pal8")


def _mp4_frame(av: Any, image: Image.Image) -> Any:
    """H.264 needs even sides."""
    pads = (0, image.height % 2), (0, image.width % 2), (0, 0)
    return av.VideoFrame.from_ndarray(np.pad(np.asarray(image), pads, "edge"), format="rgb24")


class _Soundtrack:
    def __init__(self, av: Any, container: Any, sound: Path) -> None:
        self.stream = container.add_stream("aac", RATE, layout="stereo")
        self._source, self._queue, self._written = stereo_frames(sound), av.AudioFifo(), 0

    def until(self, seconds: float) -> Iterator[Any]:
        wanted = round(seconds * RATE) - self._written
        while self._queue.samples < wanted and (frame := next(self._source, None)):
            frame.pts = None
            self._queue.write(frame)
        if frame := self._queue.read(wanted, partial=True):
            frame.pts, frame.time_base = self._written, Fraction(1, RATE)
            self._written += frame.samples
            yield from self.stream.encode(frame)


def write_video(
    path: Path, images: Iterable[Image.Image], fps: int, sound: Path | None, comment: str
) -> None:
    av, kind = extra("av", "video"), FORMATS[path.suffix.lower()]
    convert = _gif_frame if kind == "gif" else _mp4_frame
    frames = (convert(av, flattened(image, "white")) for image in images)
    options = {"movflags": "+faststart"} if kind == "mp4" else {}
    with atomic(path) as scratch:
        scratch.touch()
        first = next(frames)
        try:
            with av.open(str(scratch.absolute()), "w", kind, options=options) as container:
                container.metadata["comment"] = comment
                if kind == "gif":
                    video = container.add_stream("gif", fps, pix_fmt="pal8")
                else:
                    video = container.add_stream("libx264", fps, {"crf": "17"}, pix_fmt="yuv420p")
                    video.codec_context.colorspace = BT601
                video.width, video.height = first.width, first.height
                track = _Soundtrack(av, container, sound) if sound and kind == "mp4" else None
                for number, frame in enumerate(chain([first], frames)):
                    frame.pts, frame.time_base = number, Fraction(1, fps)
                    container.mux(video.encode(frame))
                    container.mux(list(track.until((number + 1) / fps)) if track else [])
                for stream in container.streams:
                    container.mux(stream.encode(None))
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot write {path} ({first_line(error)}); check the disk."
            ) from error
