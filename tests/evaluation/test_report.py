"""The report, in Chromium."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import expect

from bentwood.evaluation.methods.table import METHODS
from bentwood.evaluation.report import gallery, glossary
from tests.fixtures.evaluations import colour, write_evaluation, write_report
from tests.fixtures.inputs import MARKUP, ROOT

OWN = f"{MARKUP} {{check}} {'w' * 60}"
MARKS = {"plain": "+++---?", "guided:room=false": "+++++-?", OWN: "--++--?"}
TASKS = ["counting", MARKUP, MARKUP, MARKUP, MARKUP, MARKUP, "position"]
PIXEL = """(image) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    pen.drawImage(image, 0, 0);
    return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    settings = {"source": "mine.jsonl", "check": "geneval", "object_detector": "a/detr"}
    path = tmp_path_factory.mktemp("report")
    return write_report(write_evaluation(path, MARKS, tasks=TASKS, elsewhere=[OWN], **settings))


def prompts(page):
    return page.locator("article p bdi").all_inner_texts()


def alone(report, tmp_path):
    return shutil.copy(report, tmp_path / "alone.html").as_uri()


def load_images(page):
    page.evaluate("Promise.allSettled([...document.images].map((image) => image.decode()))")


def test_a_real_report_needs_no_other_file(page, evaluated, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(alone(evaluated / "report.html", tmp_path))
    figures = json.loads((evaluated / "figures.json").read_text())
    assert page.inner_text("body").startswith(figures["verdict"])
    load_images(page)
    assert len([url for url in asked if not url.startswith("data:")]) == 1
    assert page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 17
    assert MARKUP in prompts(page)
    changes = page.eval_on_selector_all("article", "(all) => all.map((a) => +a.dataset.change)")
    assert len(changes) == 8
    assert changes == sorted(changes, reverse=True)
    for kind in ("fixed", "spoiled"):
        page.check(f"#{kind}")
        expect(page.locator("article")).to_have_count(figures["rows"][1][kind])


def test_it_names_its_prompts_methods_and_columns(page, report):
    page.goto(report.as_uri())
    expect(page.locator("summary")).to_contain_text("7 prompts from mine.jsonl")
    assert page.locator("#prompts li").all_text_contents() == [f"prompt {i}" for i in range(7)]
    assert page.locator("#methods dt").all_inner_texts() == list(MARKS)
    _, guided, own = page.locator("#methods dd").all_inner_texts()
    assert guided.startswith(f"{glossary.METHODS['guided']} Here with room=false.")
    assert own.startswith("Made elsewhere.")
    assert "It fixed 1 and spoiled 2 (p = 1.000)." in own
    titles = page.locator("body > .wide thead th").all_inner_texts()[1:]
    assert titles == ["Right", "Fixed", "Spoiled", "Seconds", "MB"]  # the rest were not measured
    assert page.locator("#columns dt").all_inner_texts() == titles
    expect(page.locator("#columns dd").first).to_contain_text("a/detr")
    assert page.title() == "bentwood: model"


def test_every_built_in_method_is_explained():
    assert list(glossary.METHODS) == list(METHODS)


def test_the_spoiled_of_any_method_are_a_click_away(page, report):
    page.goto(report.as_uri())
    page.get_by_role("link", name="See the 2 spoiled").click()
    assert prompts(page) == ["prompt 1", "prompt 0"]
    first = page.locator("article").first
    expect(first).to_be_in_viewport()
    expect(first).to_contain_text(f"seed {2**62 + 1}")
    assert first.locator("figcaption").all_text_contents() == ["plain: right", f"{OWN}: wrong"]
    load_images(page)
    for image, method in zip(first.locator("img").all(), (0, 2), strict=True):
        assert image.evaluate(PIXEL) == pytest.approx(colour(method, 1), abs=3)
    page.get_by_role("link", name="2 of 3").first.click()  # those that guided fixed
    assert prompts(page) == ["prompt 4", "prompt 3"]


def test_each_filter_has_its_count_and_together_they_hold_every_pair(page, report):
    page.goto(report.as_uri())
    page.select_option("#method", "2")
    for title, cases in {
        "Fixed": [3],
        "Spoiled": [1, 0],
        "Still wrong": [5, 4],
        "Still right": [2],
        "Not checked": [6],
        "All": [6, 5, 4, 3, 2, 1, 0],
    }.items():
        page.get_by_label(f"{title} ({len(cases)})").check()
        assert prompts(page) == [f"prompt {case}" for case in cases]


@pytest.mark.slow
def test_a_large_report_lists_every_pair_and_embeds_the_spoiled(page, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "EMBEDDED_BYTES", 20_000)
    marks = {"plain": "+" * 5 + "-" * 105, "guided": "-" * 5 + "+" * 105}
    report = write_report(write_evaluation(tmp_path / "eval", marks))
    page.goto(report.as_uri())
    page.get_by_label("Fixed (105)").check()
    page.get_by_role("button", name="Show more (45 left)").click()
    assert prompts(page) == [f"prompt {case}" for case in range(109, 4, -1)]
    expect(page.locator("#more")).to_be_hidden()
    load_images(page)
    assert page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 210

    page.goto(alone(report, tmp_path))
    load_images(page)
    expect(page.locator("article").last).to_contain_text("in the evaluation's folder")
    page.get_by_role("link", name="See the 5 spoiled").first.click()
    expect(page.locator("article img[src^='data:']")).to_have_count(10)


def test_tasks_weigh_alike(page, report):
    page.goto(report.as_uri())
    titles = page.locator("#tasks thead th").all_inner_texts()
    assert titles == ["Method", "counting", MARKUP, "Mean of tasks"]  # position was not checked
    means = page.locator("#tasks td:last-child").all_text_contents()
    assert means == ["70.0%", "90.0%", "20.0%"]
    with report.with_name("figures.csv").open(encoding="utf-8-sig", newline="") as stream:
        *_, own = csv.DictReader(stream)
    keys = "method", "task_counting", f"task_{MARKUP}", "overall", "seconds"
    assert [own[key] for key in keys] == [f"'{OWN}", "0.0", "0.4", "0.2", ""]


@pytest.mark.slow
@pytest.mark.parametrize("width", [320, 1160])
def test_nothing_scrolls_sideways(page, report, evaluated, width):
    page.set_viewport_size({"width": width, "height": 700})
    for file in (report, evaluated / "report.html"):
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        edges = page.eval_on_selector_all(
            "td", "(all) => all.map((td) => td.getBoundingClientRect().right)"
        )
        assert max(edges) <= width


def test_a_stored_evaluation_gets_a_report(page, tmp_path):
    path = shutil.copytree(ROOT / "tests/data/stored/evaluation-1", tmp_path / "stored")
    page.goto(write_report(path).as_uri())
    assert len(prompts(page)) == 2
    expect(page.locator("summary")).to_contain_text("a red cat and a blue dog")
