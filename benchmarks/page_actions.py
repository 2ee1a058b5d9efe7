"""What a person does on a page for each feature, timed from the action until the result shows.

The studio gives a job that it has done before at once, so each action takes a new seed or text.
"""

import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from tests.fixtures.browsing import Visit, serving

unused = count(1).__next__


def timed(action: Callable, *given) -> float:
    started = time.perf_counter()
    action(*given)
    return time.perf_counter() - started


def _shown(visit: Visit, view: str, action: Callable, *given) -> float:
    before = visit.view(view).get_attribute("data-job")
    return timed(lambda: (action(*given), visit.done(view, other_than=before)))


def _at_rest(visit: Visit, tab: str) -> None:
    visit.tab(tab)
    visit.page.wait_for_function("!Object.keys(studio.news.progress).length", polling=100)


def parse(visit: Visit, prompt: str) -> float:
    marks = visit.page.locator(".marks mark", has_text="truck")
    return timed(lambda: (visit.field("prompt").fill(prompt), marks.wait_for()))


def guide(visit: Visit, prompt: str, steps: int, **choices: tuple[str, str]) -> float:
    """A choice is an object's noun, with "LoRA" or "Bend" and its file."""
    _shown(visit, "guide", visit.enter, "guide-steps", 1)
    visit.field("prompt").fill(prompt)
    _shown(visit, "guide", visit.enter, "guide-seed", 100 + unused())
    for noun, (what, file) in choices.items():
        row = visit.page.locator(".object", has=visit.page.locator("mark", has_text=noun))
        field = row.get_by_label(what, exact=True)
        _shown(visit, "guide", field.select_option, file)
    return _shown(visit, "guide", visit.field("guide-steps").fill, str(steps))


def slider(visit: Visit, number: int) -> float:
    """The median of nine moves."""
    visit.tab("Bend")
    visit.field("count").fill(str(number))
    visit.field("bend-seed").fill(str(seed := unused()))
    visit.done("sheet", f"--seed={seed} --count={number} ")
    dial = visit.page.locator("#bend-strength input[type=range]")
    return float(np.median([_shown(visit, "sheet", dial.press, "ArrowLeft") for _ in range(9)]))


def train(visit: Visit, steps: int, subject: str = "Generator") -> float:
    """The first one also waits for the training's process to start."""
    visit.tab("Train")
    if subject != "Generator":
        _shown(visit, "maps", visit.choose, "trained", subject)
    _at_rest(visit, "Train")
    visit.field("target").fill(f"stained glass {unused()}")
    return _shown(visit, "training", visit.enter, "train-steps", steps)


def slider_in_training(visit: Visit, number: int) -> float:
    visit.tab("Train")
    visit.enter("train-steps", 10_000 + unused())
    visit.steps_done(1)
    seconds = slider(visit, number)
    visit.tab("Train")
    visit.press("training", "Stop")
    visit.reaches("training", "stopped")
    return seconds


def photograph(visit: Visit, file: Path) -> float:
    _at_rest(visit, "Photo & video")
    return _shown(visit, "photo", visit.upload, "upload", file)


def video(visit: Visit, file: Path) -> float:
    photograph(visit, file)
    return _shown(visit, "video", visit.click, "bend-video")


def loop(visit: Visit, seconds: int) -> float:
    _at_rest(visit, "Bend")
    _shown(visit, "sheet", visit.enter, "bend-seed", unused())
    return _shown(visit, "loop", visit.enter, "seconds", seconds)


def study(visit: Visit, folder: Path) -> float:
    """Until the first pair shows, from the start of its own command."""
    started = time.perf_counter()
    with serving(".", "study", folder, "--port=0") as address:
        visit.page.goto(address)
        visit.page.locator("input").fill("a rater")
        visit.page.keyboard.press("Enter")
        visit.page.locator("img[src]").first.wait_for()
        return time.perf_counter() - started
