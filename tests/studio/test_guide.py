"""The Guide tab, in a real browser."""

import re
import shlex

import numpy as np
import pytest
from playwright.sync_api import expect

from bentwood.models import lora_file
from tests.fixtures.browsing import Visit, studio
from tests.fixtures.inputs import MARKUP, ROOT, pixels

pytestmark = pytest.mark.slow


def guided(visit):
    return visit.pixels("guide", "Guided")


def marked(visit):
    return visit.page.locator(".marks mark")


def draw(visit, prompt):
    visit.enter("prompt", prompt)
    visit.done("guide", shlex.quote(prompt))


def drag(visit, start, end):
    canvas, mouse = visit.page.locator(".canvas"), visit.page.mouse
    canvas.scroll_into_view_if_needed()
    frame = canvas.bounding_box()
    first, last = (
        (frame["x"] + x * frame["width"], frame["y"] + y * frame["height"]) for x, y in (start, end)
    )
    mouse.move(*first)
    mouse.down()
    mouse.move(*last, steps=2)
    mouse.up()


def boxes(visit):
    given = [word for word in shlex.split(visit.command("guide")) if word.startswith("--box=")]
    pairs = (word.removeprefix("--box=").split("=") for word in given)
    return {key: pytest.approx(list(map(float, box.split(","))), abs=0.02) for key, box in pairs}


def give(visit, name, what, label):
    row = visit.page.locator(".object", has_text=name)
    with visit.redrawing("guide"):
        row.get_by_label(what, exact=True).select_option(label=label)


def test_it_names_unknown_words_and_keeps_its_notes(visit):
    draw(visit, "a black cat and a brown dog")
    notes = visit.notes("guide")
    (note,) = [note for note in notes if "does not know" in note]
    assert "know 'black', 'brown'." in note
    assert "purple, white; as in 'a yellow tiger and a white cat'" in note
    draw(visit, "a photo of a red cat next to two blue dogs")
    assert not [note for note in visit.notes("guide") if "does not know" in note]
    draw(visit, "a black cat and a brown dog")
    assert visit.notes("guide") == notes


def test_an_error_says_what_to_do_here_and_then_clears(visit, page):
    visit.enter("prompt", " ")
    visit.error("guide", "say what to draw")
    visit.enter("prompt", ", ".join(["a cat", "a dog", "a car"] * 6))
    assert "objects=" not in visit.error("guide", "under Correct the objects")
    visit.field("prompt").fill("a red cat and a blue dog")
    visit.enter("guide-steps", 0)
    visit.error("guide", "Steps is 0; give a number from 1 to 999.")
    expect(page.locator(".problem, .toast-body")).to_have_count(1)
    visit.enter("guide-steps", 1)
    visit.done("guide", "--steps=1 ")
    expect(page.locator(".problem, .toast-body")).to_have_count(0)
    assert "=" not in " ".join(visit.notes("guide"))


def test_boxes_are_dragged_moved_kept_and_seen(visit, page, remade):
    draw(visit, "a red cat and a blue car")
    drag(visit, (0.1, 0.1), (0.1, 0.1))  # a click draws nothing, now or for the next object
    visit.choose("objects", "blue car")
    drag(visit, (0.3, 0.3), (0.3, 0.3))
    expect(page.locator(".box")).to_have_count(0)
    with visit.redrawing("guide"):
        drag(visit, (0.5, 0.45), (0.05, 0.05))
    assert boxes(visit) == {"blue car": [0.05, 0.05, 0.5, 0.45]}
    with visit.redrawing("guide"):
        drag(visit, (0.25, 0.25), (0.65, 0.7))
    with visit.redrawing("guide"):
        drag(visit, (0.9, 0.9), (0.95, 0.95))  # by its corner
    assert boxes(visit) == {"blue car": [0.45, 0.5, 0.95, 0.95]}
    red, _, blue = guided(visit)[40:58, 36:58].mean((0, 1))
    assert blue > red + 40
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))

    visit.field("prompt").fill("a red cat and a")
    expect(page.locator(".box")).to_have_count(0)
    visit.field("prompt").press_sequentially(" green truck")
    expect(page.locator(".box")).to_have_text(["green truck"])
    with visit.redrawing("guide"):
        page.locator(".box").press("ArrowUp")
    assert boxes(visit) == {"green truck": [0.45, 0.45, 0.95, 0.9]}
    assert "Your box places 'green truck'." in visit.notes("guide")

    page.reload()
    expect(page.locator(".box")).to_have_text(["green truck"])
    draw(visit, "a white bear and a purple apple")
    expect(page.locator(".box")).to_have_count(0)
    assert boxes(visit) == {}


def test_twins_are_told_apart(visit, page, remade):
    draw(visit, "a cat and a cat")
    visit.choose("objects", "cat#2")
    with visit.redrawing("guide"):
        drag(visit, (0.5, 0.5), (0.95, 0.95))
    expect(page.locator(".box")).to_have_text(["cat#2"])
    assert boxes(visit) == {"cat#2": [0.5, 0.5, 0.95, 0.95]}
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))


def test_objects_are_corrected_as_people_list_them(visit, remade):
    visit.field("prompt").fill("a red cat, a green pear and a blue dog")
    expect(marked(visit)).to_have_text(["red cat", "green pear", "blue dog"])
    visit.field("names").fill("a plum")
    visit.error("objects", "use the prompt's own words")
    visit.enter("names", "red cat, blue dog")
    expect(marked(visit)).to_have_text(["red cat", "blue dog"])
    visit.done("guide", "--object='red cat' --object='blue dog'")

    visit.field("prompt").fill("the cat is red and the dog is blue")
    visit.enter("names", "cat red; dog blue")
    visit.done("guide", "--object='cat + red' --object='dog + blue'")
    expect(marked(visit)).to_have_text(["cat", "red", "dog", "blue"])
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))


def test_every_way_of_changing_a_setting_redraws(visit, page, remade):
    with visit.redrawing("guide", "--steps=5 "):
        visit.enter("guide-steps", 5)
    with visit.redrawing("guide", "--strength=0.0 "):
        page.locator("#guide-strength [type=range]").press("Home")
    assert np.array_equal(guided(visit), visit.pixels("guide", "Plain"))
    for name, usual in ("guide-strength", "--strength=1.0 "), ("guide-seed", "--seed=0 "):
        with visit.redrawing("guide", usual):
            visit.field(name).fill("")
    with visit.redrawing("guide"):
        visit.click("guide-anew")
    visit.done("guide", f"--seed={visit.text('guide-seed')} ")
    before = guided(visit)
    with visit.redrawing("guide", "--negative=red "):
        visit.enter("negative", "red")
    assert not np.array_equal(guided(visit), before)
    with visit.redrawing("guide", "--size=96x64"):
        visit.enter("width", 96)
    assert guided(visit).shape == (64, 96, 3)
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))
    assert np.array_equal(guided(visit), pixels(visit.saved("guide", "Save the picture")))


def test_each_object_takes_a_lora_or_a_bend(visit, remade, tmp_path):
    draw(visit, "a red cat and a blue dog")
    (notes := tmp_path / "notes.safetensors").write_text("no LoRA")
    visit.upload("add-lora", notes)
    visit.error("guide-message", "notes.safetensors is not a safetensors file")
    (lora := tmp_path / "My Ada.SAFETENSORS").write_bytes(lora_file("builtin:ada").read_bytes())
    visit.upload("add-lora", lora)
    seen = [guided(visit)]
    for choice in ("red cat", "LoRA", "my ada"), ("blue dog", "Bend", "polished gold"):
        give(visit, *choice)
        assert not np.array_equal(guided(visit), seen[-1])
        seen.append(guided(visit))
    assert re.search("--lora='red cat=.*my-ada.* --bend='blue dog=builtin:", visit.command("guide"))
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))


def test_a_prompt_stays_text(visit, page, remade):
    draw(visit, prompt := f"--{MARKUP} $(true) 'a ${{document.title='hit'}} {{{{7}}}}")
    assert shlex.split(visit.command("guide"))[-1] == prompt
    assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))
    expect(page.locator(".marks")).to_have_text(prompt)
    visit.enter("names", "<b>plum</b>")
    visit.error("guide", "<b>plum</b>")
    visit.tab("Work")
    expect(visit.row(prompt)).to_be_visible()
    assert page.title() == "bentwood studio"


@pytest.mark.parametrize(
    ("model", "loras"), [("hard_model", "hard"), ("transformer_model", "transformer")]
)
def test_a_model_of_ones_own_with_loras(page, remade, tmp_path, model, loras):
    """One LoRA is the whole model's, and another is one object's."""
    ada, bo = (ROOT / f"tests/loras/{loras}-{name}.safetensors" for name in ("ada", "bo"))
    options = "--model", ROOT / "tests" / model, "--lora", f"{bo}:0.5", "--steps=8", "--scale=3"
    first, second = ("ball", "box") if loras == "hard" else ("cat", "dog")
    with studio(tmp_path, *options) as address:
        visit = Visit(page, address)
        draw(visit, f"a red {first} and a blue {second}")
        assert not np.array_equal(guided(visit), visit.pixels("guide", "Plain"))
        assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))
        before = guided(visit)
        visit.upload("add-lora", ada)
        give(visit, first, "LoRA", f"{loras} ada")
        assert visit.command("guide").count("--lora=") == 2
        assert not np.array_equal(guided(visit), before)
        assert np.array_equal(guided(visit), pixels(remade(visit, "guide")))
        visit.tab("Bend")
        with visit.redrawing("sheet", "--lora="):
            visit.choose("subject", "Diffusion decoder")
        assert np.array_equal(visit.pixels("sheet", "seed 0"), pixels(remade(visit, "sheet")))
