"""Bending videos and folders."""

from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from bentwood import BentwoodError, bend_folder, bend_picture, bend_video, load_autoencoder
from bentwood.media.clips import Frame
from bentwood.media.images import image_settings
from bentwood.workflows import videos
from tests.fixtures.clips import flicker, pan, read_clip, write_clip
from tests.fixtures.inputs import UPRIGHT, pixels, write_sound

GLASS = "builtin:photo-glass"
SMALL = np.asarray(UPRIGHT.resize((32, 16)))


@pytest.fixture(scope="module")
def model():
    return load_autoencoder("builtin", device="cpu")


@pytest.fixture
def unbent(monkeypatch):
    """For tests of the files alone."""
    monkeypatch.setattr(videos, "bent_frames", lambda _, __, frames, *___: iter(frames))


def times(file):
    with av.open(file) as clip:
        return np.array([frame.time for frame in clip.decode(video=0)])


def tone_after_first_frame(file):
    with av.open(file) as clip:
        for frame in clip.decode(audio=0):
            if (loud := np.abs(frame.to_ndarray()[0].astype(float)) > 0.2).any():
                return frame.time + loud.argmax() / frame.rate - times(file)[0]


def sound_bytes(file):
    with av.open(file) as clip:
        return [bytes(packet) for packet in clip.demux(audio=0) if packet.size]


def test_a_phones_clip_keeps_its_turn_timing_and_sound(cli, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(-90)

    clip = write_clip(tmp_path / "a: b.MOV", [SMALL] * 4, [0, 20, 130, 141], "aac", prepare=prepare)
    (file,), _ = cli("bend", "video", clip, GLASS, "--autoencoder", "builtin")
    bent = read_clip(file := tmp_path / file)
    assert bent.shape == (4, 32, 16, 3)
    assert np.abs(bent[0] - np.rot90(SMALL, -1).astype(int)).mean() > 10
    assert times(file) == pytest.approx(times(clip), abs=1e-4)
    assert sound_bytes(file) == sound_bytes(clip)
    assert "exists" in cli("bend", "video", clip, GLASS, "--autoencoder", "builtin", code=1)[1]


@pytest.mark.parametrize(
    ("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.mkv", "aac"), ("a.ts", "aac")]
)
@pytest.mark.parametrize(("first", "late"), [(0, 0), (0, 0.15), (60, 0)])
def test_the_sound_stays_in_step(unbent, tmp_path, name, sound, first, late):
    clip = write_clip(tmp_path / name, [SMALL] * 15, range(first, 600, 24), sound, late=late)
    out = bend_video(None, GLASS, clip, tmp_path / "out.mp4")
    assert tone_after_first_frame(out) == pytest.approx(tone_after_first_frame(clip), abs=0.005)
    assert times(out) == pytest.approx(times(clip) - times(clip)[0], abs=1e-4)


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le")])
def test_an_mkv_keeps_the_sound_in_step(unbent, tmp_path, name, sound):
    clip = write_clip(tmp_path / name, [SMALL] * 15, sound=sound)
    out = bend_video(None, GLASS, clip, tmp_path / "out.mkv")
    assert tone_after_first_frame(out) == pytest.approx(tone_after_first_frame(clip), abs=0.005)
    assert np.diff(times(out)) == pytest.approx(np.diff(times(clip)), abs=1e-3)


@pytest.mark.parametrize("sound", ["ac3", "eac3", "alac"])
def test_other_sounds_that_an_mp4_holds_are_copied(unbent, tmp_path, sound):
    clip = write_clip(tmp_path / "a.mov", [SMALL] * 3, sound=sound)
    assert sound_bytes(bend_video(None, GLASS, clip, tmp_path / "out.mp4")) == sound_bytes(clip)


def test_frames_go_in_and_out_in_order(unbent, tmp_path):
    (tmp_path / "in").mkdir()
    for number in (1, 2, 10):
        Image.new("L", (15, 9), 20 * number).save(tmp_path / "in" / f"f{number}.png")
    clip = bend_video(None, GLASS, tmp_path / "in", tmp_path / "a.mp4", fps=10)
    assert times(clip) == pytest.approx([0, 0.1, 0.2])
    frames = read_clip(bend_video(None, GLASS, clip, tmp_path / "frames"))
    assert frames.mean((1, 2, 3)) == pytest.approx([20, 40, 200], abs=2)
    fast = write_clip(tmp_path / "fast.mp4", [SMALL] * 6, range(0, 60, 10))
    assert np.diff(times(bend_video(None, GLASS, fast, tmp_path / "a.gif"))).min() >= 0.02


def test_frames_stream(model):
    class Endless:
        def __iter__(self):
            return (Frame(Image.fromarray(SMALL), number, 1) for number in count())

    assert (
        next(videos.bent_frames(model, videos.load_bend(GLASS), Endless(), None, 1024)).start == 0
    )


@pytest.mark.parametrize("speed", [(0, 3), pytest.param((0.6, 2.3), marks=pytest.mark.slow)])
def test_a_pan_holds_still_and_keeps_the_bend(model, tmp_path, speed):
    clip = write_clip(tmp_path / "pan.mp4", pan(UPRIGHT.resize((120, 80)), (48, 64), speed, 5, 2))
    source, bent = read_clip(clip), read_clip(bend_video(model, GLASS, clip, tmp_path / "bent"))
    alone = np.stack([bend_picture(model, GLASS, Image.fromarray(f)) for f in source[-2:]])
    assert flicker(bent, speed) < 2 * flicker(source, speed) < flicker(alone, speed) / 2
    ours, theirs = (np.std(each[-1] - source[-1].astype(int)) for each in (bent, alone))
    assert ours > 0.75 * theirs


def test_what_cannot_be_bent_leaves_nothing(model, tmp_path):
    clip, out = write_clip(tmp_path / "a.mp4", [SMALL] * 2), tmp_path / "out"
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:900])
    (tmp_path / "mixed").mkdir()
    for side in (8, 9):
        Image.new("RGB", (side, 8)).save(tmp_path / "mixed" / f"{side}.png")
    for source, name, options, message in [
        (tmp_path / "cut.mp4", "a.mp4", {}, "Cannot read the video"),
        (tmp_path / "absent.mp4", "a.mp4", {}, "Cannot read the video"),
        (write_sound(tmp_path / "song.mp3"), "a.mp4", {}, "holds no video"),
        (tmp_path / "mixed", "frames", {}, "Frame 2 is not 8 x 8"),
        (clip, "a.avi", {}, "video ending"),
        (clip, "a.mp4", {"fps": 30}, "its own timing"),
        (clip, "a.mp4", {"mask": np.ones((9, 2))}, "mask of the image's shape"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            bend_video(model, GLASS, source, out / name, **options)
    assert not list(out.iterdir())


def test_a_folder_resumes_and_survives_a_bad_file(model, cli, tmp_path):
    (folder := tmp_path / "holiday").mkdir()
    Image.fromarray(SMALL).save(folder / "été.png")
    Image.fromarray(SMALL[::-1]).save(folder / "été.JPG")
    for name in ("broken.jpg", "._été.png", "notes.txt"):
        (folder / name).write_text("no image")
    command = "bend", "render", GLASS, "--autoencoder", "builtin", "--photo", folder
    _, error = cli(*command, code=1)
    assert "Skipped broken.jpg" in error
    assert "1 of 3 photographs" in error
    made = {file: file.stat().st_mtime_ns for file in Path("out").iterdir()}
    (folder / "broken.jpg").unlink()
    assert {Path(file): Path(file).stat().st_mtime_ns for file in cli(*command)[0]} == made
    assert len(made) == 2
    for file in made:
        assert file.name.startswith("été-")
        expected = bend_picture(model, GLASS, folder / image_settings(file)["photo"])
        assert np.array_equal(pixels(file), expected)
    assert not set(bend_folder(model, GLASS, folder, "out", 0.5)) & set(made)
    for source, out, message in [
        (folder, folder, "another folder"),
        ("none", "out", "not a folder"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            bend_folder(model, GLASS, source, out)
