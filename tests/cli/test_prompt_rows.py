"""A prompt file's row with too many objects, and several texts in one argument of a bend."""

from pathlib import Path

import pytest

from bentwood.guidance import request
from bentwood.media.images import image_settings
from bentwood.prompts.bend_texts import weighted_texts
from bentwood.prompts.files import Entry
from bentwood.workflows import settings

ANIMALS = "cat dog fox cow pig hen owl bee rat bat frog duck goat bear lion wolf horse".split()
CROWD = " and ".join(f"a {animal}" for animal in ANIMALS)
ROWS = f"prompt\na red cat\n\n{CROWD}\na blue dog\n"
QUICK = "--prompts=p.csv", "--model=builtin", "--steps=2"


@pytest.fixture(autouse=True)
def crowd(monkeypatch):
    """Seventeen objects, however few of them the parser would keep."""
    parse = request.parse
    monkeypatch.setattr(
        request, "parse", lambda text: parse("a cat") * 17 if text == CROWD else parse(text)
    )


@pytest.mark.parametrize("command", ["generate", "eval"])
def test_a_crowded_row_is_named_before_any_work(cli, command):
    Path("p.csv").write_text(ROWS)
    _, said = cli(command, *QUICK, code=1)
    assert "line 4" in said and "17 objects" in said
    assert [path.name for path in Path().iterdir()] == ["p.csv"]


def test_a_crowded_row_that_is_met_later_is_skipped(cli, monkeypatch):
    monkeypatch.setattr(settings, "ROWS_CHECKED_FIRST", 0)
    Path("p.csv").write_text(ROWS)
    for _ in ("run", "resume"):
        files, said = cli("generate", *QUICK, code=1)
        assert [image_settings(file)["prompt"] for file in files] == ["a red cat", "a blue dog"]
        assert "line 4" in said and "17 objects" in said


def test_a_large_file_is_not_parsed_up_front(monkeypatch):
    parsed = []
    monkeypatch.setattr(request, "parse", lambda text: parsed.append(text) or [])
    entries = [Entry(f"{n} {CROWD}") for n in range(2000)]
    assert len(settings.settings_for_each(settings.GenerationSettings(), entries)) == 2000
    assert len(parsed) == 1 + settings.ROWS_CHECKED_FIRST


@pytest.mark.parametrize(
    "text",
    [
        "wet moss::3 | rust::1",
        "wet moss::3|rust",
        "wet moss::3 rust::1",
        "wet moss::3, rust",
        "wet moss:3 | rust:1",
    ],
)
def test_one_argument_may_hold_several_weighted_texts(text):
    assert weighted_texts([text, "bark, 16:9"], 1) == [
        ("wet moss", 3),
        ("rust", 1),
        ("bark, 16:9", 1),
    ]
