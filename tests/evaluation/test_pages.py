"""The report and the study, in Chromium."""

import io
import json
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from PIL import Image
from playwright.sync_api import expect

from bentwood import BentwoodError
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.study.server import StudyServer
from bentwood.evaluation.study.study import Study
from tests.fixtures.inputs import MARKUP


@pytest.fixture
def folder(evaluated, tmp_path):
    return shutil.copytree(evaluated, tmp_path / "eval")


@pytest.fixture
def server(folder):
    with StudyServer(Study(folder), 0) as made:
        assert made.study.begin() == 1  # the lone cat is the same on both sides
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


def test_the_report(page, evaluated, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(shutil.copy(evaluated / "report.html", tmp_path / "alone.html").as_uri())
    figures = json.loads((evaluated / "figures.json").read_text())
    assert page.inner_text("body").startswith(figures["verdict"])
    assert len([url for url in asked if not url.startswith("data:")]) == 1
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert MARKUP in page.locator("article p span").all_inner_texts()
    changes = page.eval_on_selector_all("article", "(all) => all.map((a) => +a.dataset.change)")
    assert len(changes) == 8
    assert changes == sorted(changes, reverse=True)
    for kind in ("fixed", "spoiled"):
        page.check(f"#{kind}")
        expect(page.locator("article:visible")).to_have_count(figures["rows"][1][kind])
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def enter(page, url, name):
    page.goto(url)
    page.fill("#rater", name)
    press(page, "Enter")


def press(page, key):
    page.keyboard.press(key)
    page.wait_for_selector("body[aria-busy=false]")


def guided_side(page, folder):
    """By the pixels, which is the only way to tell."""
    opened = Folder.open(folder)
    guided = {Image.open(opened.image(case, Arm("guided"))).tobytes() for case in range(8)}
    sent = [
        page.request.get(page.eval_on_selector(side, "(i) => i.src")).body()
        for side in ("#left", "#right")
    ]
    shown = [Image.open(io.BytesIO(content)) for content in sent]
    assert len(sent[0]) == len(sent[1])
    assert not any(picture.text for picture in shown)
    (side,) = [
        side
        for side, picture in zip(("Left", "Right"), shown, strict=True)
        if picture.tobytes() in guided
    ]
    return side


def test_two_raters_vote_blind(page, server, folder, cli):
    heard, sides, prompts = [], [], []
    page.on("response", lambda reply: heard.append(f"{reply.url} {reply.headers}"))
    enter(page, server.url, "one")
    for _ in range(7):
        heard.append(page.content())
        prompts.append(page.inner_text("#prompt"))
        sides.append(guided_side(page, folder))
        press(page, f"Arrow{sides[-1]}")
    expect(page.locator("#progress")).to_have_text("7 of 7 done")
    assert sides.count("Left") == 4
    assert MARKUP in prompts
    assert page.title() != "hit"
    assert not any(word in text for text in heard for word in ("guided", "plain"))

    enter(page, server.url, "two")
    press(page, "ArrowDown")
    press(page, f"Arrow{guided_side(page, folder)}")
    press(page, "Backspace")
    press(page, "ArrowRight" if guided_side(page, folder) == "Left" else "ArrowLeft")
    lines, _ = cli("study", folder, "--results")
    assert lines[0] == "guided against plain: 9 votes by 2 raters on 7 pairs"
    assert [line.split(" (")[0] for line in lines[1:]] == ["win: 85.7%", "tie: 7.1%", "loss: 7.1%"]


@pytest.mark.slow
def test_a_killed_study_loses_no_vote(page, folder):
    command = [sys.executable, "-m", "bentwood", "study", folder, "--port=0", "--most-different=3"]
    for done in (0, 1):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                enter(page, process.stdout.readline().strip(), "One" if done else "one ")
                expect(page.locator("#progress")).to_have_text(f"{done} of 3 done")
                press(page, "ArrowLeft")
            finally:
                process.kill()
        press(page, "ArrowLeft")
        expect(page.locator("#problem")).to_contain_text("did not count")
    assert Study(folder).tally().votes == 2


def test_the_pairs_are_the_most_different_and_stay_so(folder):
    study, opened = Study(folder), Folder.open(folder)
    study.begin(2)
    changes = [json.loads(opened.scores(i, Arm("guided")).read_text())["change"] for i in range(8)]
    assert [changes[case] for case in study.cases] == sorted(changes)[:-3:-1]
    study.vote("one", study.next_for("one")["pair"], "tie")
    with pytest.raises(BentwoodError, match="began with --most-different 2"):
        Study(folder).begin(3)


def test_other_sites_and_bad_requests_are_turned_away(server):
    vote = {"rater": "one", "pair": server.study.next_for("one")["pair"], "choice": "left"}
    as_json = {"Content-Type": "application/json"}
    for path, body, headers, status in [
        ("/vote", vote, {"Content-Type": "text/plain"}, 400),
        ("/vote", vote, as_json | {"Host": "other.example"}, 403),
        ("/vote", vote | {"choice": "both"}, as_json, 400),
        ("/vote", vote | {"rater": "two"}, as_json, 400),
        ("/vote", [1], as_json, 400),
        ("/eval.json", None, {}, 404),
    ]:
        with closing(HTTPConnection(*server.server_address)) as link:
            link.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            assert link.getresponse().status == status
    assert server.study.tally().votes == 0
