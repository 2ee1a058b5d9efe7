"""How steady a bent video is, and its memory: `python -m benchmarks.bend_video [pan | memory]`."""

import sys
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.commands import peak_of
from bentwood import bend_picture, bend_video, load_autoencoder
from bentwood.media.clips import Frame
from bentwood.media.video import write_video
from tests.fixtures.clips import flicker, pan, read_clip, write_clip
from tests.fixtures.inputs import UPRIGHT
from tests.fixtures.parser_scores import SHARED

PANS = (((0, 3), 0), ((0.6, 2.3), 0), ((0.2, 0.5), 0), ((1.5, 9.4), 0), ((0.6, 2.3), 3))
SIZE, COUNT, FPS = (144, 192), 16, Fraction(25)


def steadiness(out: Path, autoencoder: str = "builtin", bend: str = "builtin:scene-glass") -> None:
    """The change's size and finest detail are shares of those in frames bent one by one."""
    model, photographs = load_autoencoder(autoencoder), sorted(SHARED.glob("coco/val2017/*.jpg"))
    for index, (speed, noise) in enumerate(PANS):
        frames = pan(Image.open(photographs[index]).resize((400, 300)), SIZE, speed, COUNT, noise)
        source = read_clip(clip := write_clip(out / f"{index}.mp4", frames))
        bent = read_clip(bend_video(model, bend, clip, out / str(index)))
        coded = (Frame(Image.fromarray(f), n / FPS, 1 / FPS) for n, f in enumerate(bent))
        write_video(out / f"{index}-bent.mp4", coded, FPS, None, "")
        alone = np.stack([bend_picture(model, bend, Image.fromarray(f)) for f in source[-3:]])
        before = flicker(source, speed)
        ours, mp4, singly = (
            flicker(each, speed) / before
            for each in (bent, read_clip(out / f"{index}-bent.mp4"), alone)
        )
        changes = np.stack([bent[-3:], alone]) - source[-3:].astype(float)
        kept, detail = (a.std() / b.std() for a, b in (changes, np.diff(changes, axis=3)))
        print(
            f"pan {speed}, noise {noise}: source {before:.2f}, frames {ours:.2f}x, MP4 {mp4:.2f}x, "
            f"one by one {singly:.2f}x; kept {kept:.2f}, detail {detail:.2f}"
        )


def memory(out: Path) -> None:
    pixels = np.asarray(UPRIGHT.resize((64, 48)))
    for count in (100, 1000):
        frames = (np.roll(pixels, number, 1) for number in range(count))
        clip = write_clip(out / f"{count}.mp4", frames, sound="aac")
        given = str(clip), "builtin:scene-glass", "--autoencoder=builtin"
        peak, _ = peak_of("bend", "video", *given, f"--out={out}/{count}-bent.mp4")
        print(f"{count} frames: peak {peak:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        part, *others = sys.argv[1:] or ["pan"]
        {"pan": steadiness, "memory": memory}[part](Path(folder), *others)
