"""Reading videos as phones save them, and following their motion."""

from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from bentwood.media.clips import Clip, Frame
from bentwood.media.flow import camera_motion, optical_flow
from bentwood.media.steady import STALE, Steadier
from bentwood.media.video import write_video
from tests.fixtures.clips import flicker, pan, read_clip, shards, steadied, tensor, write_clip
from tests.fixtures.inputs import UPRIGHT

STORED = np.asarray(UPRIGHT.resize((48, 32)))


def first_frame(file):
    return np.asarray(next(iter(Clip(file))).image, int)


def texture(seed, side=128):
    noise = np.random.default_rng(seed).normal(size=(side, side, 3))
    values = sum(s * ndimage.gaussian_filter(noise, (s, s, 0)) for s in (1.5, 4, 10))
    return (128 + 45 * values / values.std()).clip(0, 255).astype(np.uint8)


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


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    def prepare(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "cafe au lait"

    file = write_clip(tmp_path / "a.mov", [STORED], prepare=prepare)
    content = file.read_bytes()
    assert b"cafe" in content
    file.write_bytes(content.replace(b"cafe", "café".encode("latin-1")))
    assert first_frame(file).shape == STORED.shape


def flat_clip(file, yuv, size=(32, 32), **tags):
    with av.open(file, "w") as out:
        stream = out.add_stream(
            "libx264", 25, {"qp": "0", "preset": "ultrafast"}, pix_fmt="yuv444p"
        )
        stream.codec_context.height, stream.codec_context.width = size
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


def test_a_vivid_thing_is_not_taken_for_the_camera():
    before, after = (texture(0)[:96, left : left + 120] // 4 + 100 for left in (0, 1))
    before[30:70, 20:60] = after[30:70, 24:64] = texture(1, 40)
    shift = camera_motion(tensor(before), tensor(after))
    assert shift.flatten().tolist() == pytest.approx((0, 1), abs=0.15)


def test_an_even_area_zooms_with_the_rest():
    (scene := texture(0))[:, :24] = 200
    zoomed = Image.fromarray(scene).resize((128, 128), box=(1, 1, 127, 127))
    pair = tensor(scene), tensor(np.array(zoomed))
    across = optical_flow(*pair, camera_motion(*pair))[0, 1]
    assert (across - torch.linspace(1, -1, 128)).abs()[:, :16].mean() < 0.2


def restless(frames):
    return steadied(frames, partial(shards, rng=np.random.default_rng(0)))


@pytest.mark.parametrize("speed", [(0, 0), (0.6, 6.3)])
def test_a_pattern_that_is_new_in_every_frame_holds_still_and_whole(speed):
    """By the last frame, the pan has left nothing of the first."""
    frames = np.stack(list(pan(Image.fromarray(texture(0, 160)), (48, 64), speed, 12, noise=1)))
    bent, alone = restless(frames), restless(frames[-1:])
    assert flicker(bent, speed) < 2 * flicker(frames, speed)
    assert (bent[-1] - frames[-1].astype(int)).std() > 0.85 * (alone - frames[-1].astype(int)).std()


@pytest.mark.slow
def test_what_a_pan_brings_into_view_comes_from_the_inside_of_few_frames():
    """Each call's change is even, but for a mark along its edge."""
    calls = iter(range(100))

    def numbered(frame):
        return np.pad(
            np.full((42, 58, 3), next(calls)), ((3, 3), (3, 3), (0, 0)), constant_values=-60
        )

    frames = np.stack(list(pan(Image.fromarray(texture(0, 160) // 2 + 64), (48, 64), (0, 3), 26)))
    row = (steadied(frames, numbered)[17] - frames[17].astype(int))[24, :, 0]
    assert row.min() >= 0
    assert np.sort(np.bincount(row))[-4:].sum() > 0.7 * len(row)


def test_nothing_lingers_past_a_cut_or_comes_before_it():
    shots = [list(pan(Image.fromarray(texture(seed)), (48, 64), (0, 2), 3)) for seed in (0, 1)]
    frames = np.concatenate(shots) // 2 + np.uint8([0, 0, 0, 1, 1, 1])[:, None, None, None]
    first = {frame.tobytes() for frame in frames[:3]}
    bent = steadied(
        frames, lambda f: 0 * f + (90 if f.round().astype("u1").tobytes() in first else 9)
    )
    assert [np.unique(each).tolist() for each in bent - frames] == [[90]] * 3 + [[9]] * 3


def test_a_thing_that_moves_leaves_no_trail():
    """The change is the frame's negative, so any ghost shows against an even grey."""
    frames = np.stack([texture(0, 64) // 2] * 8)
    for number, frame in enumerate(frames):
        frame[20:40, 4 * number : 4 * number + 20] = texture(1, 20) // 2 + 128
    steady, alone = (steadied(f, lambda frame: 128 - frame)[-1] for f in (frames, frames[-1:]))
    ghost = np.abs(steady - alone.astype(int))
    assert ghost[20:40, :24].mean() < 3
    assert ghost[20:40, 28:48].mean() < 255 * STALE[0]  # on the thing itself


@pytest.mark.slow
def test_a_slow_dissolve_leaves_nothing_of_the_first_scene():
    shares = np.linspace(0, 2.5, 60).clip(max=1)[:, None, None, None]
    frames = ((1 - shares) * texture(0, 48) + shares * texture(1, 48)).astype(np.uint8)
    steady, alone = (steadied(f, lambda frame: 128 - frame)[-1] for f in (frames, frames[-1:]))
    assert np.abs(steady - alone.astype(int)).mean() < 3


def test_a_frame_with_no_change_to_show_gets_none_from_another():
    frames = [tensor(texture(0, 32)) for _ in range(3)]
    steadier = Steadier(lambda frame, _: None if frame is frames[1] else frame, frames)
    first, second, third = (steadier(frame, 0.04) for frame in frames)
    assert second is None
    torch.testing.assert_close(first, third)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_coding_keeps_the_colours_and_adds_little_flicker(tmp_path, ending):
    """A pan by an odd number of pixels is the hardest for colour at half size."""
    frames, files = np.stack([texture(0)[:48, 3 * n : 3 * n + 64] for n in range(6)]), []
    for from_video in (True, False):
        timed = (Frame(Image.fromarray(f), n, 1) for n, f in enumerate(frames))
        files.append(tmp_path / f"{from_video}.{ending}")
        write_video(files[-1], timed, Fraction(25), None, "", from_video)
    steady, usual = map(read_clip, files)
    assert flicker(steady, (0, 3)) < min(0.9, flicker(usual, (0, 3)))
    assert np.abs((steady - frames.astype(int)).mean((0, 1, 2))).max() < 0.5
    assert np.abs(steady - frames.astype(int)).mean() < (8 if ending == "mp4" else 1)
