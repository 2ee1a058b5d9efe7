"""Weights and BREAK, as the commands read them."""

import pytest

from bentwood.prompts.weights import as_marked, as_sd_embed, is_marked, without_markup
from tests.fixtures.probes import refused


def read(chunks):
    return [[(part.text, round(part.weight, 3)) for part in chunk] for chunk in chunks]


@pytest.mark.parametrize(
    "prompt",
    [
        "a cat (black) and a [small] dog",
        "a poster (16:9) at noon (12:30), a book (chapter: 12)",
        "ganyu \\(genshin\\), smile :3)",
        "a coffee break, BREAKING news",
    ],
)
def test_prose_is_left_as_it_is(prompt):
    assert not is_marked(prompt)
    assert read(as_marked(prompt)) == [[(prompt, 1)]]


@pytest.mark.parametrize(
    ("prompt", "chunks"),
    [
        ("a (red:1.3) cat", [[("a ", 1), ("red", 1.3), (" cat", 1)]]),
        ("(red)1.3(cat: 2 )", [[("red", 1.3), ("cat", 2)]]),
        ("((a))[b](c (d:.5))", [[("a", 1.21), ("b", 0.909), ("c ", 1.1), ("d", 0.55)]]),
        ("(a \\(b\\):1.2)", [[("a (b)", 1.2)]]),
        ("(a BREAK b:1.2)", [[("a ", 1.2)], [(" b", 1.2)]]),
        ("a] (b:-1) (c", [[("a] ", 1), ("b", -1), (" ", 1), ("c", 1.1)]]),
    ],
)
def test_markup(prompt, chunks):
    assert read(as_marked(prompt)) == chunks
    for part in (part for chunk in as_marked(prompt) for part in chunk):
        assert "".join(prompt[i] for i in part.places) == part.text


def test_sd_embed_reads_every_bracket_and_keeps_break():
    expected = [("a", 1.1), ("1.5", 1), ("BREAK", -1), ("b", 1)]
    assert read(as_sd_embed("(a)1.5 BREAK b")) == [expected]


def test_a_critic_gets_the_words_alone():
    assert without_markup("a (red:1.3) cat BREAK a ((dog))") == "a red cat a dog"


def test_a_huge_weight():
    with refused("weight over 100"):
        as_marked("a (cat:1300.0)")
