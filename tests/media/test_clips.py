"""Reading videos as phones save them, and following their motion."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from bentwood.media.clips import Clip
from bentwood.media.flow import camera_motion, optical_flow
from bentwood.media.steady import Steadier
from tests.fixtures.clips import pan, write_clip
from tests.fixtures.inputs import UPRIGHT

STORED = np.asarray(UPRIGHT.resize((48, 32)))


def first_frame(file):
    return np.asarray(next(iter(Clip(file))).image, int)


def texture(seed, side=128):
    noise = np.random.default_rng(seed).normal(size=(side, side, 3))
    values = sum(s * ndimage.gaussian_filter(noise, (s, s, 0)) for s in (1.5, 4, 10))
    return (128 + 45 * values / values.std()).clip(0, 255).astype(np.uint8)


def tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_come_upright(tmp_path, turns, mirrored):
    """FFmpeg's angle is anticlockwise, and its mirroring follows the turn."""

    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    found = first_frame(write_clip(tmp_path / "a.mov", [STORED], prepare=prepare))
    expected = np.rot90(STORED, turns)[:, :: -1 if mirrored else 1]
    assert np.abs(found - expected).mean() < 6 < np.abs(found - expected[:, ::-1]).mean()


def test_wide_pixels_become_square(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert first_frame(write_clip(tmp_path / "a.mp4", [STORED], prepare=prepare)).shape[1] == 64


def flat_clip(file, yuv, size=(32, 32), **tags):
    with av.open(file, "w") as out:
        stream = out.add_stream(
            "libx264", 25, {"qp": "0", "preset": "ultrafast"}, pix_fmt="yuv444p"
        )
        stream.height, stream.width = size
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        planes = np.tile(np.uint8(yuv)[:, None, None], (1, *size))
        out.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")), *stream.encode()])
    return first_frame(file)[0, 0]


def test_colours_follow_the_files_matrix(tmp_path):
    """The standards' 75% green bars."""
    for found in (
        flat_clip(tmp_path / "601.mp4", (112, 72, 58)),
        flat_clip(tmp_path / "709.mp4", (133, 63, 52), colorspace=1),
        flat_clip(tmp_path / "hd.mp4", (133, 63, 52), (720, 720)),
    ):
        assert np.abs(found - (0, 191, 0)).max() <= 3


@pytest.mark.slow
def test_hdr_becomes_ordinary_colour(tmp_path):
    """By BT.2100's HLG curve, with white at 203 nits. Read as it is, it would be (158, 110, 87)."""
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    found = flat_clip(tmp_path / "hlg.mp4", (120, 112, 150), **tags)
    assert np.abs(found - (203, 118, 99)).max() <= 5


@pytest.mark.parametrize("speed", [(0, 0), (0.3, 1.6), (7.5, 2.2)])
def test_the_cameras_motion_is_found(speed):
    frames = map(tensor, pan(Image.fromarray(texture(0)), (64, 96), speed, 2, noise=2))
    assert camera_motion(*frames).flatten().tolist() == pytest.approx(speed, abs=0.05)


def test_a_thing_has_its_own_motion_and_an_even_area_the_cameras():
    scene = texture(0)
    scene[:32] = 200
    before, after = scene[:96, :120].copy(), scene[:96, 2:122].copy()
    before[50:82, 40:72] = after[50:82, 42:74] = texture(1, 32)
    shift = camera_motion(*(pair := (tensor(before), tensor(after))))
    across = optical_flow(*pair, shift)[0, 1]
    assert (across[60:72, 52:64] + 2).abs().mean() < 0.3
    assert (across[:20] - 2).abs().max() < 0.2


@pytest.mark.parametrize(("second", "left"), [(0, np.exp(-0.04 / 0.25)), (1, 0)])
def test_a_change_lingers_but_not_past_a_cut(second, left):
    steadier = Steadier()
    for seed, change in ((0, 1.0), (second, 0.0)):
        steadier.follow(tensor(texture(seed, 48)), 0.04)
        steadied = steadier.steadied(torch.full((1, 3, 48, 48), change))
    assert steadied.numpy() == pytest.approx(left, abs=1e-3)
