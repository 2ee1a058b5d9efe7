"""The study, in Chromium."""

import io
import json
import shutil
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
from PIL import Image
from playwright.sync_api import expect

from bentwood import BentwoodError
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.study.server import StudyServer
from bentwood.evaluation.study.study import Study
from tests.fixtures.evaluations import write_evaluation
from tests.fixtures.inputs import MARKUP

PHONE = {"viewport": {"width": 320, "height": 568}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def folder(tmp_path):
    marks = dict.fromkeys(["plain", "guided", "paper", MARKUP], "+++++")
    return write_evaluation(tmp_path / "eval", marks, elsewhere=[MARKUP])


@contextmanager
def running(study):
    with StudyServer(study, 0) as server:
        study.begin()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(folder):
    with running(Study(folder)) as made:
        yield made


@pytest.fixture
def page(page):
    """Its clock moves only when a test says so."""
    return stopped(page)


@pytest.fixture
def phone(browser):
    with browser.new_context(**PHONE) as context:
        yield stopped(context.new_page())


def stopped(page):
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    return page


def look(page, milliseconds=1000):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    page.clock.run_for(milliseconds)


def enter(page, url, name):
    page.goto(url)
    page.fill("#rater", name)
    press(page, "Enter")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        look(page)


def shown(page):
    """The pair's prompt, and the choice that is marked."""
    marked = page.locator("button[aria-pressed=true]")
    return page.inner_text("#prompt"), marked.get_attribute(
        "data-choice"
    ) if marked.count() else None


def order(server):
    return [server.study.view("one", number)["prompt"] for number in range(5)]


def choices(server):
    return [server.study.view("one", n)["choice"] for n in range(server.study.tally().votes)]


@pytest.mark.slow
def test_any_vote_can_be_reached_and_changed_after_a_reload(page, server):
    a, b, c, d, _ = order(server)
    enter(page, server.url, "one")
    press(page, "ArrowLeft", "ArrowDown", "ArrowRight", "Backspace")
    page.reload()
    look(page)
    for expected in ((c, "right"), (b, "tie"), (a, "left"), (a, "left")):
        press(page, "Backspace")
        assert shown(page) == expected
    press(page, "ArrowRight")
    assert choices(server) == ["right", "tie", "right"]
    page.click("#skip")
    look(page)
    assert shown(page) == (d, None)


@pytest.mark.slow
def test_a_changed_vote_leads_to_the_pair_after_it(page, server):
    _, _, c, d, _ = order(server)
    enter(page, server.url, "one")
    press(page, "ArrowLeft", "ArrowLeft", "ArrowLeft", "Backspace", "Backspace", "ArrowDown")
    assert shown(page) == (c, "left")
    press(page, "Enter", "Enter")  # a pair with no vote cannot be passed
    assert shown(page) == (d, None)
    assert choices(server) == ["left", "tie", "left"]


@pytest.mark.parametrize(
    "target", ["button[data-choice=left]", pytest.param("#left", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("device", ["page", "phone"])
@pytest.mark.slow
def test_a_double_click_or_tap_is_one_vote(server, request, device, target):
    page = request.getfixturevalue(device)
    hit = page.touchscreen.tap if device == "phone" else page.mouse.click
    enter(page, server.url, "one")
    box = page.locator(target).bounding_box()
    for pause, votes in ((150, 1), (1000, 1), (1000, 2)):
        hit(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        look(page, pause)
        assert choices(server) == ["left"] * votes


def test_only_the_keys_that_the_page_names_vote(page, server):
    enter(page, server.url, "one")
    expect(page.locator("#keys")).to_contain_text("← ↓ →")
    page.click("button[data-choice=left]")
    look(page)
    press(page, "Space", "Enter", "ArrowUp", "t", "PageDown", "Shift+ArrowDown")
    assert choices(server) == ["left"]
    for _ in range(2):  # held down
        page.keyboard.down("ArrowDown")
        look(page)
    assert choices(server) == ["left", "tie"]


def test_the_page_says_who_votes_and_that_it_resumes(page, server):
    server.study.vote("one", server.study.view("one")["pair"], "tie")
    enter(page, server.url, "One")
    for _ in range(2):
        expect(page.locator("main")).to_contain_text("Voting as One")
        expect(page.locator("#notice")).to_contain_text("resumes")
        expect(page.locator("#progress")).to_have_text("1 of 5 done")
        page.reload()
        look(page)
    page.click("#leave")
    page.fill("#rater", "<i>two</i>")
    press(page, "Enter")
    expect(page.locator("#who")).to_have_text("<i>two</i>")
    expect(page.locator("#notice")).to_be_empty()


def test_the_results_are_those_of_every_study_with_votes(page, folder, cli):
    def titles(*options):
        return [
            line for line in cli("study", folder, "--results", *options)[0] if "against" in line
        ]

    assert titles() == ["guided against plain: no votes yet."]
    with running(Study(folder, "paper")) as server:
        enter(page, server.url, "one")
        press(page, "ArrowDown", "ArrowDown")
    paper = "paper against plain: 2 votes by 1 rater on 2 pairs"
    assert titles() == [paper]
    (other := Study(folder, "guided", "paper")).begin()
    other.vote("one", other.view("one")["pair"], "tie")
    assert titles() == ["guided against paper: 1 vote by 1 rater on 1 pair", paper]
    assert titles("--baseline", "plain") == [paper]


def lose_the_reply(route):
    route.fetch()
    route.abort()


def test_a_vote_whose_reply_is_lost_counts_once(page, server):
    page.route("**/vote", lose_the_reply, times=1)
    enter(page, server.url, "one")
    with page.expect_event("requestfailed"):
        press(page, "ArrowLeft")
    expect(page.locator("#problem")).to_be_empty()
    assert (shown(page), choices(server)) == ((order(server)[1], None), ["left"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "fault", "said", "saved"),
    [
        ("**/vote", lose_the_reply, "may or may not be saved", ["left"]),
        ("**/vote", lambda route: route.abort(), "may or may not be saved", []),
        ("**/pair*number=1", lose_the_reply, "Your vote is saved", ["left"]),
    ],
)
def test_without_an_answer_the_page_says_what_it_knows(page, server, path, fault, said, saved):
    page.route(path, fault)
    enter(page, server.url, "one")
    press(page, "ArrowLeft")
    expect(page.locator("#problem")).to_contain_text(said)
    assert choices(server) == saved
    page.unroute(path)
    press(page, "ArrowRight")
    assert (shown(page), choices(server)) == ((order(server)[1], None), ["right"])


def test_a_persian_name_is_taken(page, server):
    enter(page, server.url, name := "مهدی\u200cپور")
    press(page, "ArrowLeft")
    assert page.text_content("#who") == name
    assert server.study.view(name)["done"] == 1


@pytest.mark.parametrize("name", ["", " ", "\u200c \u200d", "a\0", "\ud800", "a" * 61, None])
def test_what_is_no_name_is_refused(folder, name):
    with pytest.raises(BentwoodError, match="type 1 to 60 characters"):
        Study(folder).view(name)


def test_the_buttons_fit_a_phone(phone, server):
    enter(phone, server.url, "w" * 60)
    boxes = [button.bounding_box() for button in phone.locator("main button").all()]
    assert len({box["y"] for box in boxes}) == 2  # rows
    for box in boxes:
        assert box["height"] >= 44
        assert box["x"] + box["width"] <= 320
        assert box["y"] + box["height"] <= 568


def test_images_made_elsewhere_do_not_give_themselves_away(folder):
    (study := Study(folder, MARKUP)).begin()
    left, right = (study.image("one", study.view("one")["pair"], s) for s in ("left", "right"))
    assert left != right
    assert len(left) == len(right)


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


@pytest.fixture
def real(evaluated, tmp_path):
    return shutil.copytree(evaluated, tmp_path / "real")


@pytest.fixture
def real_server(real):
    assert Study(real).begin() == 1  # the lone cat is the same on both sides
    with running(Study(real)) as made:
        yield made


@pytest.mark.slow
def test_two_raters_vote_blind(page, real_server, real, cli):
    heard, sides, prompts = [], [], []
    page.on("response", lambda reply: heard.append(f"{reply.url} {reply.headers}"))
    enter(page, real_server.url, "one")
    for _ in range(7):
        heard.append(page.content())
        prompts.append(page.inner_text("#prompt"))
        sides.append(guided_side(page, real))
        press(page, f"Arrow{sides[-1]}")
    expect(page.locator("#progress")).to_have_text("7 of 7 done")
    assert sides.count("Left") == 4
    assert MARKUP in prompts
    assert page.title() != "hit"
    assert not any(word in text for text in heard for word in ("guided", "plain"))

    page.click("#leave")
    enter(page, real_server.url, "two")
    press(page, "ArrowDown")
    press(page, f"Arrow{guided_side(page, real)}")
    press(page, "Backspace")
    press(page, "ArrowRight" if guided_side(page, real) == "Left" else "ArrowLeft")
    lines, _ = cli("study", real, "--results")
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
        expect(page.locator("#problem")).to_contain_text("does not answer")
    assert Study(folder).tally().votes == 2


def test_the_pairs_are_the_most_different_and_stay_so(real):
    study, opened = Study(real), Folder.open(real)
    study.begin(2)
    changes = [json.loads(opened.scores(i, Arm("guided")).read_text())["change"] for i in range(8)]
    assert [changes[case] for case in study.cases] == sorted(changes)[:-3:-1]
    study.vote("one", study.view("one")["pair"], "tie")
    with pytest.raises(BentwoodError, match="began with --most-different 2"):
        Study(real).begin(3)


def test_other_sites_and_bad_requests_are_turned_away(server):
    vote = {"rater": "one", "pair": server.study.view("one")["pair"], "choice": "left"}
    as_json = {"Content-Type": "application/json"}
    for path, body, headers, status in [
        ("/vote", vote, {"Content-Type": "text/plain"}, 400),
        ("/vote", vote, as_json | {"Host": "other.example"}, 403),
        ("/vote", vote | {"choice": "both"}, as_json, 400),
        ("/vote", vote | {"rater": "two"}, as_json, 400),
        ("/vote", [1], as_json, 400),
        ("/pair?rater=one&number=-1", None, {}, 400),
        ("/pair?rater=one&number=x", None, {}, 400),
        ("/eval.json", None, {}, 404),
    ]:
        with closing(HTTPConnection(*server.server_address)) as link:
            link.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            assert link.getresponse().status == status
    assert server.study.tally().votes == 0
