"""The studio's flows, in a real browser."""

import io
import re
import shlex
import socket
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from bentwood import hand_bend, load_bend, load_generator
from tests.fixtures import small
from tests.fixtures.browsing import Visit, studio
from tests.fixtures.inputs import MARKUP

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("studio")).joinpath("private.txt").write_text("mine")
    return folder


@pytest.fixture(scope="module")
def address(browser, home, clip):
    with studio(home, "--critic", clip, "--out", home / "out") as served:
        yield served


@pytest.fixture
def remade(cli):
    """Run the command that the page offers; the first file that it writes."""

    def run(visit, name):
        program, *arguments = shlex.split(visit.text(name))
        assert program == "bentwood"
        return Path(cli(*arguments)[0][0])

    return run


def same(visit, name, file):
    return np.array_equal(visit.pixels(name), np.asarray(Image.open(file)))


def marked(page):
    return page.locator("#marks .highlighted .text")


def test_it_opens_with_pictures_and_asks_no_other_host(page, address):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit = Visit(page, address)
    assert visit.pixels("plain").shape == (64, 64, 3)
    assert not np.array_equal(visit.pixels("plain"), visit.pixels("guided"))
    assert visit.pixels("regions").shape[1] > 1000
    visit.tab("Bend")
    assert visit.pixels("sheet").std() > 20
    assert {urlsplit(url).hostname for url in asked} <= {"127.0.0.1", None}


def test_objects_are_marked_corrected_and_placed(page, address, remade):
    visit = Visit(page, address)
    visit.field("prompt").fill("a red cat, a green pear and a blue car")
    expect(marked(page)).to_have_text(["red cat", "green pear", "blue car"])
    visit.field("names").fill("a plum")
    expect(page.locator("#marks")).to_contain_text("use the prompt's own words")
    visit.field("names").fill("red cat; blue car")
    expect(marked(page)).to_have_text(["red cat", "blue car"])

    page.get_by_text("Place the objects").click()
    visit.choose("which", "blue car")
    canvas = page.locator("#canvas img")
    expect(canvas).to_be_visible()
    for x, y in ((0.5, 0.55), (0.95, 0.95)):
        size = canvas.bounding_box()
        with visit.redrawing("canvas"):
            canvas.click(position={"x": x * size["width"], "y": y * size["height"]})
    with visit.redrawing("guided"):
        visit.click("draw")
    box = re.search("--box='blue car=(.*?)'", visit.text("guide-command"))[1]
    assert list(map(float, box.split(","))) == pytest.approx([0.5, 0.55, 0.95, 0.95], abs=0.03)
    red, _, blue = visit.pixels("guided")[40:58, 36:58].mean((0, 1))
    assert blue > red + 40
    assert same(visit, "guided", remade(visit, "guide-command"))


def test_strength_0_is_the_plain_picture(page, address):
    visit = Visit(page, address)
    with visit.redrawing("guided"):
        page.locator("#guide-strength input[type=range]").click(position={"x": 1, "y": 2})
    assert np.array_equal(visit.pixels("guided"), visit.pixels("plain"))
    assert "strength is 0" in visit.text("notes")


def test_a_prompt_stays_text(page, address, remade):
    visit = Visit(page, address)
    visit.field("prompt").fill(prompt := f"--{MARKUP} $(true) 'a")
    with visit.redrawing("guided"):
        visit.click("draw")
    assert shlex.split(visit.text("guide-command"))[-1] == prompt
    assert same(visit, "guided", remade(visit, "guide-command"))
    visit.field("names").fill("<b>plum</b>")
    visit.click("draw")
    assert "<b>plum</b>" in visit.error()
    assert page.title() == "bentwood studio"


def chain(visit, name):
    with visit.redrawing("sheet"):
        visit.field("chain").click()
        visit.page.get_by_role("option", name=name).click()
    visit.page.keyboard.press("Escape")


def test_bends_are_played_chained_saved_and_loaded(page, address, remade, tmp_path):
    visit = Visit(page, address, "Bend")
    chain(visit, "builtin:moss")
    with visit.redrawing("sheet"):
        visit.field("bend-strength").fill("0.5")
    # The picture that changed may have been the chain's own, if the machine is busy.
    expect(visit.field("bend-command")).to_have_value(re.compile(r"strength[ =]0\.5"))
    assert "builtin:glass builtin:moss" in visit.text("bend-command")
    assert same(visit, "sheet", remade(visit, "bend-command"))
    played = visit.pixels("sheet")

    visit.click("save")
    with page.expect_download() as download:
        page.locator("#saved a").click()
    download.value.save_as(file := tmp_path / "My Chain.SAFETENSORS")
    assert [stage.strength for stage in load_bend(file).stages] == [0.5, 0.5]
    with visit.redrawing("sheet"):
        visit.field("bend-strength").fill("1")
    with visit.redrawing("sheet"):
        visit.upload("load", file)
    assert np.array_equal(visit.pixels("sheet"), played)


def test_training_shows_its_work_and_keeps_it_when_stopped(page, browser, address):
    visit = Visit(page, address, "Bend")
    page.locator("#maps button", has_text=re.compile(r"^\s*layers\.2\.0\s*$")).click()
    expect(visit.field("layer")).to_have_value("layers.2.0")
    visit.field("train-steps").fill("100000")
    with visit.redrawing("preview"):
        visit.click("train")
    with visit.redrawing("preview"):
        expect(visit.field("status")).to_have_value(re.compile(r"Step \d+ of 100000"))

    with visit.redrawing("sheet"):  # this tab and another go on working
        visit.field("bend-strength").fill("0.5")
    with browser.new_context() as context:
        other = Visit(context.new_page(), address, "Bend")
        other.click("stop")
        with visit.redrawing("preview"):
            pass
        assert visit.text("status").startswith("Step")

        visit.click("stop")
        expect(visit.field("status")).to_have_value(re.compile("Kept"))
        done, file = re.fullmatch(
            r"Kept (\d+) of 100000 steps in (.*?)\.", visit.text("status")
        ).groups()
        (stage,) = load_bend(file).stages
        assert (stage.layer.name, stage.recipe["done"]) == ("layers.2.0", int(done))
        expect(visit.field("bend-command")).to_have_value(re.compile(Path(file).stem))
        other.field("chain").click()
        expect(other.page.get_by_role("option")).to_have_count(3)


def test_a_short_training_is_remade_by_its_command(page, address, remade):
    visit = Visit(page, address, "Bend")
    visit.field("train-steps").fill("0")
    visit.click("train")
    assert "steps" in visit.error()
    visit.field("train-steps").fill("2")
    visit.click("train")
    expect(visit.field("status")).to_have_value(re.compile("Kept 2 of 2"))
    own = load_bend(re.search(r" in (.*?)\.$", visit.text("status"))[1]).stages[0]
    again = load_bend(remade(visit, "train-command")).stages[0]
    assert own.recipe == again.recipe
    torch.testing.assert_close(own.edit.state_dict(), again.edit.state_dict(), atol=0.02, rtol=0)


def test_a_photograph_an_object_and_a_loop(page, address, remade, tmp_path):
    visit = Visit(page, address, "Bend")
    visit.tab("Loop")
    visit.field("seconds").fill("1")
    with visit.redrawing("mp4"):
        visit.click("export")
    assert av.open(io.BytesIO(visit.content("mp4"))).streams.video[0].frames == 25
    visit.choose("ending", "gif")
    with visit.redrawing("gif"):
        visit.click("export")
    assert visit.content("gif") == remade(visit, "loop-command").read_bytes()

    visit.choose("subject", "Diffusion decoder")
    expect(visit.field("bend-command")).to_have_value(re.compile("scene-glass"))
    assert same(visit, "sheet", remade(visit, "bend-command"))

    visit.tab("Photograph")
    Image.radial_gradient("L").resize((90, 70)).save(photo := tmp_path / "Holiday 1.JPG")
    with visit.redrawing("bent-photo"):
        visit.upload("photo", photo)
    assert visit.pixels("bent-photo").shape == (70, 90, 3)
    assert np.ptp(visit.pixels("bent-photo"), axis=2).max() > 20  # it was grey
    assert same(visit, "bent-photo", remade(visit, "photo-command"))

    visit.tab("One object")
    with visit.redrawing("bent-object"):
        visit.click("bend-object")
    assert "--bend=tiger=" in visit.text("object-command")
    assert visit.text("object-notes") == ""
    assert same(visit, "bent-object", remade(visit, "object-command"))


def test_a_bad_upload_is_named(page, address, home, tmp_path):
    visit = Visit(page, address, "Bend")
    (notes := tmp_path / "notes.txt").write_text("not a picture")
    hand_bend(small.generator(), "invert").save(foreign := tmp_path / "foreign.safetensors")
    visit.upload("load", notes)
    assert "Cannot read notes.txt" in visit.error()
    visit.upload("load", foreign)
    assert "made for another generator" in visit.error()
    visit.tab("Photograph")
    visit.upload("photo", notes)
    assert "Cannot read the image notes.txt" in visit.error()
    assert not [*home.rglob("notes*"), *home.rglob("foreign*")]


def test_two_tabs_at_once_get_their_own_results(browser, address, remade, tmp_path):
    hand_bend(load_generator("builtin"), "rotate").save(turn := tmp_path / "turn.safetensors")
    with browser.new_context() as context:
        one, two = (Visit(context.new_page(), address, "Bend") for _ in range(2))
        with one.redrawing("sheet"):
            one.upload("load", turn)
        two.tab("Guide")
        two.field("prompt").fill("a red apple and a green pear")
        one.tab("Loop")
        with one.redrawing("mp4"), one.redrawing("sheet"), two.redrawing("guided"):
            one.click("export")
            two.click("draw")
            one.field("bend-seed").fill("7")
        two.tab("Bend")
        with one.redrawing("sheet"), two.redrawing("sheet"):
            one.field("count").fill("32")
            two.field("count").fill("32")
        assert "turn" in one.text("bend-command")
        assert "turn" not in two.text("bend-command")
        for visit in (one, two):
            assert same(visit, "sheet", remade(visit, "bend-command"))
        two.tab("Guide")
        assert same(two, "guided", remade(two, "guide-command"))


def test_it_serves_only_its_own_output_and_only_here(page, address, home):
    visit = Visit(page, address)
    assert page.request.get(visit.source("guided")).ok
    for file in (home / "private.txt", next(home.glob("out/*/*.png"))):
        assert page.request.get(f"{address}gradio_api/file={file}").status == 403
    assert page.request.get(address, headers={"Host": "studio.example"}).status == 400
    with socket.socket() as other:  # only a listener on every address would be in its way
        other.bind(("127.0.0.2", urlsplit(address).port))


def test_it_fits_a_phone(page, address):
    page.set_viewport_size({"width": 390, "height": 844})
    visit = Visit(page, address)
    for tab in ("Guide", "Bend"):
        visit.tab(tab)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
