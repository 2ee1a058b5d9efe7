"""Read a sound file as a stream."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bentwood.core.errors import InputError, extra
from bentwood.media.clips import decoded, opened

RATE = 48_000
RELEASE = 0.15  # seconds for the loudness to fall to about a third


def stereo_frames(path: Path) -> Iterator[Any]:
    av = extra("av", "video")
    with opened(path, "sound", "a WAV or MP3 file") as file:
        if not file.streams.audio:
            raise InputError(f"{path} holds no sound; name a WAV or MP3 file.")
        # Files that were joined may differ in rate and channels.
        frames = decoded(file, file.streams.audio[0])
        for _, alike in groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
            resampler = av.AudioResampler("fltp", "stereo", RATE)
            for frame in alike:
                frame.pts = None
                yield from resampler.resample(frame)
            yield from resampler.resample(None)


def loudness(path: Path, fps: int, most: int) -> NDArray[np.float64]:
    """For each of up to `most` frames, from 0 to 1. It rises at once and falls softly."""
    energy, count, position = np.zeros(most), np.zeros(most), 0
    for frame in stereo_frames(path):
        owners = (position + np.arange(frame.samples)) * fps // RATE
        inside = owners < most
        np.add.at(energy, owners[inside], np.square(frame.to_ndarray()).mean(0)[inside])
        np.add.at(count, owners[inside], 1)
        position += frame.samples
        if not inside.all():
            break
    whole = count >= RATE / fps / 2
    levels = np.sqrt(energy[whole] / count[whole])
    if not levels.any():
        raise InputError(f"{path} is silent or empty; name a file with sound.")
    levels = (levels / np.quantile(levels[levels > 0.05 * levels.max()], 0.95)).clip(max=1)
    for index in range(1, len(levels)):
        levels[index] = max(levels[index], levels[index - 1] * np.exp(-1 / (fps * RELEASE)))
    return levels
