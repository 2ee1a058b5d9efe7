"""Objects as people name them, and the choices that follow them through an edit."""

import pytest

from bentwood import BentwoodError, parse
from bentwood.guidance.request import Request
from bentwood.prompts.selection import find_object, named_objects
from bentwood.workflows.object_choices import Choice, carried, read_names, with_choices
from bentwood.workflows.settings import GenerationSettings

BOX = (0, 0, 0.5, 1)


@pytest.mark.parametrize(
    ("prompt", "names", "expected"),
    [
        ("a red cat and a blue dog", "red cat, blue dog,", ["red cat", "blue dog"]),
        ("a big, red cat and a dog", "big, red cat; dog", ["big, red cat", "dog"]),
        ("the cat is red and the dog is blue", "cat red; dog blue", ["cat red", "dog blue"]),
        ("the cat is red and the dog is blue", "red cat, blue dog", ["cat red", "dog blue"]),
        ("the cat is red and the dog is red", "cat red; dog red", ["cat red", "dog red"]),
        ("a cat and a cat", "cat, cat", ["cat", "cat"]),
    ],
)
def test_names_are_read_as_people_list_them(prompt, names, expected):
    objects = Request(read_names(prompt, names)).objects_of(prompt)
    assert [obj.text for obj in objects] == expected
    assert all(obj.noun in ("cat", "dog") for obj in objects)


def test_a_number_tells_twins_apart():
    objects = parse(prompt := "a cat, a dog and a cat")
    assert [find_object(objects, key) for key in ("cat#1", "cat#2", "cat#3")] == [0, 2, None]
    assert named_objects(prompt, ["cat#2"])[0].spans == ((19, 22),)
    assert named_objects("player#2 waves", ["player#2"])[0].text == "player#2"
    with pytest.raises(BentwoodError, match="'cat#1' for the first"):
        find_object(objects, "cat")


@pytest.mark.parametrize(
    ("prompt", "boxed"),
    [
        ("a blue dog and a red cat", "red cat"),
        ("a pear, a green cat and a blue dog", "green cat"),
        ("a red tiger and a white bear", "red tiger"),
        ("a green pear and a blue dog", "green pear"),
        ("a blue dog", None),
        ("a green pear and a white bear", None),
    ],
)
def test_a_box_follows_its_object(prompt, boxed):
    choices = [Choice("red cat", "cat", BOX), Choice("blue dog", "dog")]
    assert [c.text for c in carried(choices, parse(prompt)) if c.box] == [boxed] * bool(boxed)


def test_choices_become_settings_that_guidance_takes():
    choices = [Choice("cat", "cat", lora="a.safetensors", weight=-0.5), Choice("cat", "cat", BOX)]
    settings = with_choices(GenerationSettings("a cat and a cat"), "", choices)
    assert settings.object_loras == {"cat#1": "a.safetensors:-0.50"}
    assert list(Request(boxes=settings.boxes).boxes_of(parse(settings.prompt))) == [1]
    settings.check_objects()
