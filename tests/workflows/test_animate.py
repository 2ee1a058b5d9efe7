"""Videos of bends."""

import sys

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from scipy.io import wavfile

from bentwood import BentwoodError, animate, hand_bend, load_bend, load_generator
from bentwood.media.sound import loudness
from bentwood.workflows.animate import on_loop
from tests.fixtures.inputs import UPRIGHT, write_sound


@pytest.fixture(scope="module")
def butterflies():
    return load_generator("builtin", device="cpu")


def frames(file):
    if file.suffix == ".gif":
        return np.array(
            [np.asarray(f.convert("RGB"), float) for f in ImageSequence.Iterator(Image.open(file))]
        )
    with av.open(file) as video:
        return np.array(
            [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], float
        )


def gap(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean((-3, -2, -1))


def still(generator, bend, strength):
    with bend.attach(generator, strength):
        return generator.images([0])[0]


def test_the_path_is_closed_and_keeps_its_spread():
    keys = 3 + torch.randn(5, 20_000, generator=torch.Generator().manual_seed(0))
    points = torch.cat([on_loop(keys, 3, place) for place in np.linspace(0, 1, 41)])
    torch.testing.assert_close(points[0], points[-1])
    assert points.std(1).tolist() == pytest.approx([1] * 41, abs=0.03)
    steps = points.diff(dim=0).norm(dim=1)
    assert steps.max() < 1.5 * steps.min()


@pytest.mark.parametrize("name", ["a.gif", "a: b%d.mp4"])
def test_a_loop_has_no_jump(butterflies, tmp_path, name):
    file = animate(butterflies, load_bend("builtin:moss"), tmp_path / name, seconds=1.2)
    steps = gap(pictures := frames(file), np.roll(pictures, -1, 0))
    assert len(pictures) == 30
    assert steps[:-1].min() * 0.8 < steps[-1] < steps[:-1].max() * 1.2
    assert gap(pictures[0], pictures[15]) > 1.5 * steps[-1]
    with pytest.raises(BentwoodError, match="exists"):
        animate(butterflies, load_bend("builtin:moss"), file)


def test_a_ramp_and_a_morph_pass_through_the_stills(butterflies, tmp_path):
    moss, glass = load_bend("builtin:moss"), load_bend("builtin:glass")
    stills = np.array(
        [still(butterflies, *how) for how in [(moss, 0), (moss, 0.5), (moss, 1), (glass, 1)]]
    )
    ramp = frames(
        animate(butterflies, moss, tmp_path / "r.gif", seconds=0.3, fps=10, strength=(0, 1))
    )
    morph = frames(animate(butterflies, [moss, glass], tmp_path / "m.gif", seconds=0.4, fps=10))
    assert [gap(stills, frame).argmin() for frame in [*ramp, *morph[::2]]] == [0, 1, 2, 2, 3]
    assert gap(stills[:3], ramp).max() < 5


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("name", ["s.wav", "s.mp3"])
def test_loudness(tmp_path, name, channels):
    levels = loudness(write_sound(tmp_path / name, channels), 10, 100)
    assert levels.tolist() == pytest.approx([0] * 8 + [1] * 4, abs=0.1)


def test_a_sound_drives_the_strength_and_plays_in_chromium(cli, page, butterflies, tmp_path):
    write_sound(tmp_path / "s.mp3", 2)
    (file,), _ = cli("bend", "animate", "builtin:glass", "--audio", "s.mp3", "--fps", 10)
    stills = np.array([still(butterflies, load_bend("builtin:glass"), level) for level in (0, 1)])
    assert [gap(stills, frame).argmin() for frame in frames(tmp_path / file)] == [0] * 8 + [1] * 4
    assert loudness(tmp_path / file, 10, 12).tolist() == pytest.approx([0] * 8 + [1] * 4, abs=0.1)
    (tmp_path / "page.html").write_text(f"<video src='{file}' muted></video>")
    page.goto((tmp_path / "page.html").as_uri())
    played = page.eval_on_selector(
        "video",
        """async (video) => {
            await video.play();
            await new Promise((done) => video.onended = done);
            const frames = video.getVideoPlaybackQuality().totalVideoFrames;
            const heard = video.webkitAudioDecodedByteCount > 0;
            return [video.duration, frames, video.videoWidth, heard];
        }""",
    )
    assert played == [pytest.approx(1.2, abs=0.03), 12, 128, True]


def test_a_gif_plays_in_chromium(page, butterflies, tmp_path):
    file = animate(butterflies, load_bend("builtin:moss"), tmp_path / "a.gif", seconds=0.4)
    page.goto(file.as_uri())
    played = page.evaluate(
        """async (bytes) => {
            const gif = new ImageDecoder({ data: new Uint8Array(bytes), type: "image/gif" });
            await gif.tracks.ready;
            const { frameCount, repetitionCount } = gif.tracks.selectedTrack;
            const { image } = await gif.decode({ frameIndex: frameCount - 1 });
            return [frameCount, image.timestamp + image.duration, repetitionCount === Infinity];
        }""",
        list(file.read_bytes()),
    )
    assert played == [10, 400_000, True]


def test_a_pipeline_and_a_photograph(builtin, tmp_path):
    glass, short = load_bend("builtin:scene-glass"), {"seconds": 0.4, "fps": 10}
    drawn = short | {"prompt": "a red cat", "num_inference_steps": 4}
    ramp = frames(animate(builtin, glass, tmp_path / "r.gif", strength=(0, 1), **drawn))
    stock = builtin(
        "a red cat",
        num_inference_steps=4,
        guidance_scale=3,
        generator=torch.Generator().manual_seed(0),
    )
    assert gap(ramp[0], stock.images[0]) < 2 < gap(ramp[-1], stock.images[0])
    loop = frames(
        animate(
            builtin, hand_bend(builtin, "scale", 1.2, layer="unet"), tmp_path / "l.gif", **drawn
        )
    )
    assert gap(loop[0], loop[2]) > 2
    photo = frames(animate(builtin, glass, tmp_path / "p.mp4", photo=UPRIGHT, **short))
    assert photo.shape == (4, 54, 76, 3)
    assert gap(photo[:, :53, :75], UPRIGHT).argmax() == 2


def test_bad_input_writes_nothing(cli, tmp_path, monkeypatch):
    (tmp_path / "notes.wav").write_text("no sound")
    wavfile.write(tmp_path / "quiet.wav", 8000, np.zeros(8000, np.int16))
    for options, message in [
        (["--out", "a.avi"], "video ending"),
        (["--audio", "notes.wav"], "Cannot read the sound notes.wav"),
        (["--audio", "gone.wav"], "Cannot read the sound gone.wav"),
        (["--audio", "quiet.wav"], "silent"),
        (["--seconds", 1e9], "frames"),
        (["--ramp", "0-1"], "not a range"),
        (["--prompt", "a cat"], "a generator alone"),
    ]:
        assert message in cli("bend", "animate", "builtin:moss", *options, code=1)[1]
    monkeypatch.setitem(sys.modules, "av", None)
    assert "bentwood[video]" in cli("bend", "animate", "builtin:moss", code=1)[1]
    assert not list(tmp_path.rglob("*mp4*"))


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_what_was_erased_stays_hidden(builtin, tmp_path, name):
    photo = UPRIGHT.convert("RGBA")
    photo.paste((255, 0, 255, 0), (0, 0, 30, 53))
    video = animate(builtin, "builtin:scene-glass", tmp_path / name, photo=photo, seconds=1, fps=2)
    assert frames(video)[:, :, :24].min() > 245


def test_silence_follows_a_short_sound(butterflies, tmp_path):
    moss, sound = load_bend("builtin:moss"), write_sound(tmp_path / "s.wav")
    video = frames(animate(butterflies, moss, tmp_path / "a.mp4", sound=sound, seconds=2, fps=5))
    stills = np.array([still(butterflies, moss, level) for level in (0, 1)])
    assert [gap(stills, frame).argmin() for frame in video] == [0] * 4 + [1] * 2 + [0] * 4


@pytest.mark.parametrize("second", [(1, 22_050), (2, 44_100)])
def test_two_mp3s_that_were_joined(butterflies, tmp_path, second):
    parts = write_sound(tmp_path / "a.mp3"), write_sound(tmp_path / "b.mp3", *second)
    (joined := tmp_path / "both.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    video = animate(butterflies, "builtin:moss", tmp_path / "a.mp4", sound=joined, fps=5)
    for file in (joined, video):
        assert (loudness(file, 5, 12) > 0.6)[[2, 5, 8, 11]].tolist() == [False, True] * 2
