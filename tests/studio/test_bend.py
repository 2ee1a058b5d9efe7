"""The Bend tab and the Photo & video tab, in a real browser."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from bentwood import hand_bend, load_bend, load_generator
from bentwood.media.clips import Frame
from bentwood.media.video import write_video
from bentwood.models import PHOTO_BENDS
from tests.fixtures import small
from tests.fixtures.browsing import Visit
from tests.fixtures.inputs import pixels, scene

pytestmark = pytest.mark.slow


def first(visit):
    return visit.pixels("sheet", f"seed {visit.text('bend-seed')}")


def frames(file):
    with av.open(str(file)) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_a_chain_is_saved_and_loaded_as_its_picture(visit, page, remade, tmp_path):
    visit.tab("Bend")
    expect(page.locator("#chain .name")).to_have_text(
        ["stained glass", "moss and ferns", "knitted wool"]
    )
    expect(page.locator("#chain img")).to_have_count(3)
    visit.card("chain", "moss and ferns").click()
    visit.field("bend-strength").fill("0.6")
    visit.done("sheet", "builtin:glass builtin:moss --generator=builtin --strength=0.6")
    played = first(visit)
    assert np.array_equal(played, pixels(remade(visit, "sheet")))

    with page.expect_download() as download, visit.redrawing("sheet"):
        visit.click("save")
    download.value.save_as(file := tmp_path / "My Chain.SAFETENSORS")
    assert [stage.strength for stage in load_bend(file).stages] == [0.6, 0.6]
    assert np.array_equal(first(visit), played)
    with visit.redrawing("sheet", "--strength=0.6"):
        visit.field("bend-strength").fill("0.6")
    with visit.redrawing("sheet"):
        visit.upload("load", file)
    assert np.array_equal(first(visit), played)
    expect(visit.card("chain", "stained glass at 0.6 + moss and ferns at 0.6")).to_have_count(1)


def test_switching_what_to_bend_keeps_each_chain(visit, page, remade):
    visit.tab("Bend")
    with visit.redrawing("sheet"):
        visit.card("chain", "knitted wool").click()
    for subject in ["Diffusion decoder", "Diffusion denoiser", "Generator"] * 5:
        visit.choose("subject", subject)
    visit.done("sheet", "builtin:glass builtin:knit --generator")
    visit.choose("subject", "Diffusion denoiser")
    expect(visit.view("sheet")).to_contain_text("These are unbent")
    expect(page.locator("#chain")).to_contain_text("no bend for this model yet")
    visit.choose("subject", "Diffusion decoder")
    visit.done("sheet", "builtin:scene-glass --model")
    assert np.array_equal(first(visit), pixels(remade(visit, "sheet")))
    expect(page.locator(".problem, .toast-body")).to_have_count(0)
    with visit.redrawing("sheet", "--strength=0.95"):
        page.locator("#bend-strength [type=range]").press("ArrowLeft")
    with visit.redrawing("sheet", "--strength=1.0"):
        visit.field("bend-strength").fill("")


def test_a_loop_is_exported(visit, remade):
    visit.tab("Bend")
    visit.enter("seconds", 0)
    assert "frames" not in visit.error("loop", "Seconds is 0")
    visit.enter("seconds", 0.4)
    visit.done("loop", ".mp4")
    assert len(frames(visit.saved("loop", "Save the loop"))) == 10
    with visit.redrawing("sheet"):
        visit.card("chain", "knitted wool").click()
    visit.choose("ending", "gif")
    visit.click("export")
    visit.done("loop", ".gif")
    assert visit.saved("loop", "Save the loop").read_bytes() == remade(visit, "loop").read_bytes()
    visit.turn_to("Work")
    for row in (visit.row("Loop of").nth(index) for index in (0, 1)):
        expect(row.locator("img")).to_have_js_property("naturalWidth", 128)


def test_a_photograph_and_a_video(visit, page, remade, tmp_path):
    visit.tab("Photo & video")
    assert np.abs(visit.pixels("photo", "Bent") - 1.0 * visit.pixels("photo", "Before")).mean() > 5
    expect(page.locator("#bend-video")).to_be_hidden()
    expect(page.locator("#photo-bend img")).to_have_count(len(PHOTO_BENDS))
    Image.radial_gradient("L").resize((90, 70)).save(photo := tmp_path / "Holiday 1.JPG")
    with visit.redrawing("photo", "holiday-1"):
        visit.upload("upload", photo)
    bent = visit.pixels("photo", "Bent")
    assert bent.shape == (70, 90, 3)
    assert np.ptp(bent, axis=2).max() > 20  # it was grey
    with visit.redrawing("photo"):
        page.locator("#photo-bend .card").nth(1).click()
    assert not np.array_equal(bent, bent := visit.pixels("photo", "Bent"))
    with visit.redrawing("photo", "--material-scale=2.0"):
        page.locator("#photo-scale [type=range]").press("End")
    assert not np.array_equal(bent, bent := visit.pixels("photo", "Bent"))
    assert np.array_equal(bent, pixels(remade(visit, "photo")))

    tenth = Fraction(1, 10)
    stills = [Frame(scene("red cat").rotate(3 * i), i * tenth, tenth) for i in range(4)]
    write_video(clip := tmp_path / "Clip.mp4", stills, 1 / tenth, None, "")
    with visit.redrawing("photo", "first-frame"):
        visit.upload("upload", clip)
    with visit.redrawing("video"):
        visit.click("bend-video")
    bent = frames(visit.saved("video", "Save the video"))
    assert bent.shape == (4, 64, 64, 3)
    assert np.abs(bent - 1.0 * frames(clip)).mean() > 5
    assert np.array_equal(bent, frames(remade(visit, "video")))


def test_a_bad_upload_is_named(visit, home, tmp_path):
    visit.tab("Bend")
    (notes := tmp_path / "notes.txt").write_text("not a picture")
    hand_bend(small.generator(), "invert").save(foreign := tmp_path / "foreign.safetensors")
    visit.upload("load", notes)
    visit.error("sheet-message", "Cannot read notes.txt")
    visit.upload("load", foreign)
    assert "--force" not in visit.error("sheet-message", "made for another model")
    with visit.redrawing("sheet"):
        visit.click("bend-anew")
    expect(visit.page.locator(".problem")).to_have_count(0)
    visit.tab("Photo & video")
    visit.upload("upload", notes)
    visit.error("photo-message", "Cannot read the image notes.txt")
    visit.upload("upload", notes.rename(tmp_path / "notes.mov"))
    visit.error("photo-message", "Cannot read the video notes.mov")
    assert not [*home.rglob("notes*"), *home.rglob("foreign*")]


def test_two_browser_tabs_share_the_shelf_and_not_their_choices(visit, address, remade, tmp_path):
    hand_bend(load_generator("builtin"), "rotate").save(turn := tmp_path / "turn.safetensors")
    visit.tab("Bend")
    other = Visit(visit.page.context.new_page(), address, "Bend")
    with visit.redrawing("sheet", "turn"), other.redrawing("sheet", "--seed=7"):
        visit.upload("load", turn)
        other.field("bend-seed").fill("7")
    expect(other.card("chain", "rotate")).to_have_attribute("aria-pressed", "false")
    for each in (visit, other):
        assert np.array_equal(first(each), pixels(remade(each, "sheet")))
