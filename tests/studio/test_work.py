"""Training, and the list of work, in a real browser."""

import re
from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from bentwood import load_bend, load_generator, train_bend
from bentwood.media.sheets import GAP, fitted
from tests.fixtures.browsing import Visit, studio

pytestmark = pytest.mark.slow

ENDLESS = 100_000  # steps


def train(visit, text, steps):
    visit.field("target").fill(text)
    visit.enter("train-steps", steps)


def stop(visit):
    """The bend as it is kept."""
    visit.press("training", "Stop")
    visit.reaches("training", "stopped")
    return trained(visit)


def trained(visit):
    return load_bend(visit.saved("training", "Save the bend")).stages[0]


def says(visit, words):
    expect(visit.view("training")).to_contain_text(words)


def test_a_training_outlasts_its_browser_tab(visit, page, address, tmp_path):
    visit.tab("Train")
    train(visit, "lichen", ENDLESS)
    visit.steps_done(3)
    page.reload()
    visit.tab("Train")
    visit.steps_done(3)
    assert visit.text("target") == "lichen"

    later = Visit(page.context.new_page(), address, "Work")
    page.close()
    expect(later.row("lichen")).to_contain_text(re.compile(rf"Step \d+ of {ENDLESS}"))
    later.row("lichen").get_by_role("button", name="Open").click()
    done = stop(later).recipe["done"]
    assert done >= 3
    (file := tmp_path / "kept.safetensors").write_bytes(
        later.saved("training", "Save the bend").read_bytes()
    )
    later.field("target").fill("something else")
    later.tab("Bend")
    later.upload("load", file)
    expect(later.page.locator("#sheet-message")).to_contain_text(f"{done} of {ENDLESS} steps")
    later.tab("Train")
    later.click("train")
    says(later, f"It goes on from step {done}.")
    assert stop(later).recipe["done"] > done


def test_a_file_from_elsewhere_goes_on_as_if_never_stopped(visit, clip, remade, tmp_path):
    def interrupt(now):
        if now.done == 3:
            raise KeyboardInterrupt

    options = {"critic": clip, "steps": 12, "layer": "layers.2.0", "on_step": interrupt}
    train_bend(load_generator("builtin"), "rust", checkpoint=(file := tmp_path / "a"), **options)
    visit.tab("Bend")
    with visit.redrawing("sheet"):
        visit.upload("load", file)
    visit.tab("Train")
    visit.click("train")
    visit.done("training", "rust --generator=builtin --layer=layers.2.0 --steps=12")
    assert visit.notes("training") == ["It goes on from step 3."]
    own, again = trained(visit), load_bend(remade(visit, "training")).stages[0]
    assert own.recipe == again.recipe
    torch.testing.assert_close(own.edit.state_dict(), again.edit.state_dict(), atol=0.02, rtol=0)


def test_it_goes_on_or_says_that_the_bend_is_new(visit):
    visit.tab("Train")
    train(visit, "bark", 0)
    visit.error("training", "Steps is 0")
    visit.card("layers", "layers.2.0").click()
    train(visit, "bark", 2)
    visit.done("training", "--steps=2")
    assert visit.notes("training") == ["This is a new bend."]
    train(visit, "bark", ENDLESS)
    says(visit, "new bend, since it differs from the earlier one (2 steps, after layers.2.0)")

    with visit.redrawing("maps"):
        visit.choose("trained", "Photographs")
    done = stop(visit).recipe["done"]
    with visit.redrawing("maps"):
        visit.choose("trained", "Generator")
    expect(visit.card("layers", "layers.2.0")).to_have_attribute("aria-pressed", "true")
    visit.click("train")
    says(visit, f"It goes on from step {done}.")
    assert stop(visit).layer.name == "layers.2.0"


def test_a_waiting_training_is_cancelled_and_an_ending_one_leaves_the_chain(visit, page, home):
    visit.tab("Train")
    train(visit, "coral", ENDLESS)
    visit.steps_done(1)
    train(visit, "slate", 1)
    says(visit, "Waiting for “Training toward coral”")
    visit.press("training", "Cancel")
    visit.reaches("training", "stopped")
    train(visit, "amber", 1)
    visit.reaches("training", "waiting")

    visit.tab("Bend")
    with visit.redrawing("sheet"):  # the models are free meanwhile
        visit.card("chain", "knitted wool").click()
    visit.tab("Work")
    visit.row("coral").filter(has_not_text="amber").get_by_role("button", name="Stop").click()
    visit.tab("Bend")
    expect(visit.card("chain", "amber").locator("img")).to_be_visible()
    expect(page.locator("#chain [aria-pressed=true] .name")).to_have_text(
        ["stained glass", "knitted wool"]
    )
    visit.done("sheet", "builtin:glass builtin:knit --generator")
    assert not [*home.rglob("slate*.safetensors")]  # it stood before amber

    visit.tab("Train")
    visit.press("training", "Play it")
    visit.done("sheet", "amber")
    expect(page.locator("#chain [aria-pressed=true] .name")).to_have_text(["amber"])


def test_a_diffusion_bends_preview_has_the_sheets_seeds(visit):
    visit.tab("Train")
    with visit.redrawing("maps"):
        visit.choose("trained", "Diffusion decoder")
    train(visit, "frost", 1)
    visit.done("training")
    preview, side = visit.pixels("training", "So far"), 96
    unbent, bent = (
        [
            preview[-y - side : -y, -x - side : -x]
            for x in range(GAP + 5 * (side + GAP), 0, -side - GAP)
        ]
        for y in (2 * GAP + side, GAP)
    )
    assert all(np.abs(a - 1.0 * b).mean() > 5 for a, b in combinations(unbent, 2))
    visit.press("training", "Play it")
    visit.done("sheet", "frost")
    for seed, cell in enumerate(bent):
        shown = fitted(Image.fromarray(visit.pixels("sheet", f"seed {seed}")), side)
        assert np.abs(np.asarray(shown) - 1.0 * cell).max() <= 1


@pytest.mark.parametrize("view", ["loop", "guide"])
def test_long_work_is_stopped_from_another_browser_tab(visit, page, address, home, view):
    later = Visit(page.context.new_page(), address)
    if view == "loop":
        visit.tab("Bend")
        visit.enter("seconds", 600)
    else:
        visit.field("width").fill("256")
        visit.field("height").fill("256")
        visit.enter("guide-steps", 400)
    visit.reaches(view, "running")
    page.close()
    later.enter("prompt", prompt := f"a green pear and a red {'car' if view == 'loop' else 'cat'}")
    title = "Loop of stained glass" if view == "loop" else "Drawing of a yellow tiger"
    expect(later.view("guide")).to_contain_text(f"Waiting for “{title}")
    expect(later.view("guide").locator(".meter")).to_contain_text("%")
    later.press("guide", "Stop that")
    later.done("guide", prompt)
    later.tab("Work")
    expect(later.row(title).get_by_role("button", name="Start again")).to_be_visible()
    name = later.row(title).filter(has_text="Stopped").get_attribute("data-job")
    assert [file.name for file in (home / "out/studio/work" / name).iterdir()] == ["job.json"]


def test_the_list_survives_a_restart(page, clip, tmp_path):
    with studio(tmp_path, "--critic", clip, "--steps=4") as address:
        visit = Visit(page, address)
        visit.enter("prompt", "a black cat and a blue dog")
        visit.done("guide", "a black cat")
        picture, notes = visit.pixels("guide", "Guided"), visit.notes("guide")
        visit.tab("Train")
        train(visit, "moss", ENDLESS)
        visit.steps_done(2)
    expect(page.locator("body")).to_have_class(re.compile("cut-off"))
    (file,) = tmp_path.glob("out/studio/bends/*.safetensors")
    done = load_bend(file).stages[0].recipe["done"]
    assert done >= 2

    with studio(tmp_path, "--critic", clip, "--steps=4") as address:
        visit = Visit(page.context.new_page(), address, "Work")
        visit.row("black cat").get_by_role("button", name="Open").click()
        visit.done("guide", "a black cat")
        assert np.array_equal(visit.pixels("guide", "Guided"), picture)
        assert (visit.notes("guide"), visit.text("prompt")) == (notes, "a black cat and a blue dog")
        visit.tab("Work")
        expect(visit.row("moss")).to_contain_text(f"Kept {done} of {ENDLESS} steps")
        visit.row("moss").get_by_role("button", name="Resume").click()
        visit.row("moss").get_by_role("button", name="Open").click()
        says(visit, f"It goes on from step {done}.")
