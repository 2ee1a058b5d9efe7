"""How steady a bent video is, and its memory.

python -m benchmarks.bend_video [pan [AUTOENCODER BEND] | restless | memory]
"""

import sys
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.commands import peak_of
from bentwood import bend_picture, bend_video, load_autoencoder
from bentwood.media.clips import Frame
from bentwood.media.video import write_video
from tests.fixtures.clips import flicker, pan, read_clip, shards, steadied, write_clip
from tests.fixtures.inputs import UPRIGHT
from tests.fixtures.parser_scores import SHARED

PANS = (((0, 3), 0), ((0.6, 2.3), 0), ((0.2, 0.5), 0), ((1.5, 9.4), 0), ((0.6, 2.3), 3))
SIZE, COUNT, FPS = (144, 192), 16, Fraction(25)


def _report(out: Path, name: str, speed, source, bent, alone) -> None:
    """The change's size and finest detail are shares of those in frames bent one by one."""
    before, figures = flicker(source, speed), {"frames": bent, "one by one": alone}
    for ending in ("mp4", "mkv"):
        coded = (Frame(Image.fromarray(f), n / FPS, 1 / FPS) for n, f in enumerate(bent))
        write_video(file := out / f"bent.{ending}", coded, FPS, None, "", from_video=True)
        figures[f"{ending} of {file.stat().st_size // 1000} kB"] = read_clip(file)
    ratios = (f"{key} {flicker(each, speed) / before:.2f}x" for key, each in figures.items())
    changes = np.stack([bent[-len(alone) :], alone]) - source[-len(alone) :].astype(float)
    kept, detail = (a.std() / b.std() for a, b in (changes, np.diff(changes, axis=3)))
    print(f"{name}: source {before:.2f}, {', '.join(ratios)}; kept {kept:.2f}, detail {detail:.2f}")


def _clips(out: Path):
    photographs = sorted(SHARED.glob("coco/val2017/*.jpg"))
    for index, (speed, noise) in enumerate(PANS):
        frames = pan(Image.open(photographs[index]).resize((400, 300)), SIZE, speed, COUNT, noise)
        yield f"pan {speed}, noise {noise}", speed, write_clip(out / f"{index}.mp4", frames)


def steadiness(out: Path, autoencoder: str = "builtin", bend: str = "builtin:photo-glass") -> None:
    model = load_autoencoder(autoencoder)
    for name, speed, clip in _clips(out):
        source, bent = read_clip(clip), read_clip(bend_video(model, bend, clip, out / clip.stem))
        alone = np.stack([bend_picture(model, bend, Image.fromarray(f)) for f in source[-2:]])
        _report(out, name, speed, source, bent, alone)


def restless(out: Path) -> None:
    """With a stand-in for the worst of bends, whose pattern is new in every frame."""
    for name, speed, clip in _clips(out):
        source, rng = read_clip(clip), np.random.default_rng(0)
        alone = np.stack([frame + shards(frame, rng) for frame in source[-2:]])
        _report(out, name, speed, source, steadied(source, partial(shards, rng=rng)), alone)


def memory(out: Path) -> None:
    pixels = np.asarray(UPRIGHT.resize((64, 48)))
    for count in (100, 1000):
        frames = (np.roll(pixels, number, 1) for number in range(count))
        clip = write_clip(out / f"{count}.mp4", frames, sound="aac")
        given = str(clip), "builtin:photo-glass", "--autoencoder=builtin"
        peak, _ = peak_of("bend", "video", *given, f"--out={out}/{count}-bent.mp4")
        print(f"{count} frames: peak {peak:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        part, *others = sys.argv[1:] or ["pan"]
        {"pan": steadiness, "restless": restless, "memory": memory}[part](Path(folder), *others)
