"""Write frames to a GIF, an MP4, an MKV or a folder, as they come."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from bentwood.core.errors import InputError, extra, first_line
from bentwood.core.files import atomic
from bentwood.media.clips import Frame, opened
from bentwood.media.images import flattened, save_image
from bentwood.media.sound import RATE, stereo_frames

FORMATS = {".gif": "gif", ".mp4": "mp4", ".mkv": "matroska"}
MOST_FRAMES = 100_000
TICK = Fraction(1, 90_000)  # of a second
SHORTEST_GIF_FRAME = Fraction(1, 50)  # browsers slow a faster one down
COPIED = ("aac", "ac3", "eac3", "alac")
BT601 = 6  # the matrix that FFmpeg converts with, which players must be told
TO_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
# x264 spends few bits on colour and varies its quantiser, so a texture that pans would flicker.
# It would also code a still texture's rounding anew in each frame, unless it weighs those bits.
STEADY = {
    "crf": "13",
    "x264-params": "qcomp=1:aq-mode=0:mbtree=0:psy=0:bframes=0:chroma-qp-offset=-12"
    ":subme=9:trellis=2:vbv-maxrate=50000:vbv-bufsize=50000",
}
COLOUR_BLUR = 1.5  # pixels


def _gif_frame(av: Any, image: Image.Image) -> Any:
    indexed, palette = image.quantize(255, Image.Quantize.MEDIANCUT), np.zeros((256, 4), np.uint8)
    colours = np.reshape(indexed.getpalette() or [], (-1, 3))
    palette[: len(colours)] = np.insert(colours, 0, 255, axis=1)
    return av.VideoFrame.from_ndarray((np.asarray(indexed), palette), format="pal8")


def _h264_frame(av: Any, image: Image.Image) -> Any:
    """H.264 needs even sides."""
    pads = (0, image.height % 2), (0, image.width % 2), (0, 0)
    return av.VideoFrame.from_ndarray(np.pad(np.asarray(image), pads, "edge"), format="rgb24")


def _soft_frame(av: Any, image: Image.Image) -> Any:
    """Players need colour at half size, where all but soft colour aliases as it moves."""
    rgb = _h264_frame(av, image).to_ndarray()
    luma, *chroma = np.tensordot(TO_YUV / 255, rgb, (1, 2))
    blurred = ndimage.gaussian_filter(chroma, (0, COLOUR_BLUR, COLOUR_BLUR))[..., ::2]
    halved = (blurred[:, ::2] + blurred[:, 1::2]) / 2  # sited left and between rows, as in H.264
    planes = np.concatenate([16 + luma.ravel(), 128 + halved.ravel()]).round().astype(np.uint8)
    return av.VideoFrame.from_ndarray(planes.reshape(-1, rgb.shape[1]), format="yuv420p")


class _Soundtrack:
    """Any sound, as stereo AAC, that begins `delay` seconds into the video."""

    def __init__(self, av: Any, container: Any, sound: Path, delay: Fraction) -> None:
        self._stream = container.add_stream("aac", RATE, layout="stereo")
        self._source, self._queue = stereo_frames(sound), av.AudioFifo()
        self._written = round(delay * RATE)

    def until(self, seconds: Fraction) -> Iterator[Any]:
        wanted = round(seconds * RATE) - self._written
        while self._queue.samples < wanted and (frame := next(self._source, None)):
            frame.pts = None
            self._queue.write(frame)
        if wanted > 0 and (frame := self._queue.read(wanted, partial=True)):
            frame.pts, frame.time_base = self._written, Fraction(1, RATE)
            self._written += frame.samples
            yield from self._stream.encode(frame)

    def rest(self) -> Iterable[Any]:
        return self._stream.encode(None)


class _CopiedTrack:
    """A video's own sound, packet for packet, on a clock that reads 0 at `origin`."""

    def __init__(self, container: Any, file: Any, origin: Fraction) -> None:
        source = file.streams.audio[0]
        self._stream, self._shift = container.add_stream_from_template(source), origin
        self._packets = (packet for packet in file.demux(source) if packet.dts is not None)

    def until(self, seconds: Fraction | float) -> Iterator[Any]:
        for packet in self._packets:
            packet.pts = packet.dts = packet.dts - round(self._shift / packet.time_base)
            is_last, packet.stream = packet.pts * packet.time_base >= seconds, self._stream
            yield packet
            if is_last:
                return

    def rest(self) -> Iterable[Any]:
        return self.until(math.inf)


def _own_track(
    av: Any, container: Any, video: Path, origin: Fraction, stack: ExitStack
) -> _Soundtrack | _CopiedTrack:
    """A video's sound, in step with its frames. It is copied if players take it in an MP4."""
    file = stack.enter_context(opened(video, "video", "an MP4 or MOV file"))
    if (source := file.streams.audio[0]).codec_context is None:
        raise InputError(f"The sound of {video} is of an unknown kind; convert it to AAC.")
    if source.codec_context.name in COPIED and "mp4" in file.format.name:
        return _CopiedTrack(container, file, origin)
    return _Soundtrack(av, container, video, (source.start_time or 0) * source.time_base - origin)


def check_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists; choose another name, or delete it.")


def _video_stream(container: Any, kind: str, fps: Fraction, first: Any, steady: bool) -> Any:
    if kind == "gif":
        video = container.add_stream("gif", fps, pix_fmt="pal8")
    else:
        options, planes = STEADY if steady else {"crf": "17"}, "420" if kind == "mp4" else "444"
        video = container.add_stream("libx264", fps, options, pix_fmt=f"yuv{planes}p")
        video.codec_context.colorspace = BT601
    codec = video.codec_context
    codec.width, codec.height, codec.time_base = first.width, first.height, TICK
    return video


def write_video(
    path: Path,
    frames: Iterable[Frame],
    fps: Fraction,
    sound: Path | None,
    comment: str,
    from_video: bool = False,
) -> None:
    """Each frame keeps its time. An MKV has colour at full size.

    Frames that are `from_video` are coded to hold still, and `sound` is the video itself.
    """
    av, kind, frames = extra("av", "video"), FORMATS[path.suffix.lower()], iter(frames)
    convert = _soft_frame if kind == "mp4" and from_video else _h264_frame
    convert = _gif_frame if kind == "gif" else convert
    options = {"movflags": "+faststart"} if kind == "mp4" else {}
    durations: dict[int, int] = {}  # by time, of the frames that the encoder holds

    def timed(packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            packet.duration = durations.pop(packet.pts)
            yield packet

    with atomic(path) as scratch, ExitStack() as stack:
        scratch.touch()
        first, track, free = next(frames), None, 0
        try:
            with av.open(str(scratch.absolute()), "w", kind, options=options) as container:
                container.metadata["comment"] = comment
                sample = convert(av, first.image.convert("RGB"))
                video = _video_stream(container, kind, fps, sample, from_video)
                if sound and kind != "gif" and from_video:
                    track = _own_track(av, container, sound, first.start, stack)
                elif sound and kind != "gif":
                    track = _Soundtrack(av, container, sound, Fraction(0))
                for image, start, duration in chain([first], frames):
                    if (time := round((start - first.start) / TICK)) < free:
                        continue
                    free = time + (round(SHORTEST_GIF_FRAME / TICK) if kind == "gif" else 1)
                    frame = convert(av, flattened(image, "white"))
                    frame.pts, frame.time_base, durations[time] = time, TICK, round(duration / TICK)
                    container.mux(list(timed(video.encode(frame))))
                    container.mux(list(track.until(time * TICK + duration)) if track else [])
                for packet in chain(timed(video.encode(None)), track.rest() if track else ()):
                    container.mux(packet)
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot write {path} ({first_line(error)}); check the disk."
            ) from error


def write_frames(folder: Path, frames: Iterable[Frame], settings: Mapping[str, Any]) -> None:
    """Numbered PNG files, in a folder that appears whole or not at all."""
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        for number, frame in enumerate(frames):
            file = Path(scratch, "frames", f"{number:06}.png")
            save_image(frame.image, file, {**settings, "time": float(frame.start)})
        Path(scratch, "frames").rename(folder)
