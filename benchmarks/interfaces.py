"""Time every feature through the library, the command line and the page, at two sizes.

    python -m benchmarks.interfaces [FEATURE ...]

The library's models are loaded beforehand, as the page's are. A command's time includes its start.
The page's runs from the action until the result shows in Chromium. Nothing is drawn twice.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import bentwood
from benchmarks.quality import cases
from bentwood.core.messages import quiet_libraries
from bentwood.evaluation.detectors import DetectorTest
from bentwood.evaluation.study.study import Study
from bentwood.prompts import parser
from bentwood.workflows.generate import Generation
from bentwood.workflows.render import strength_sheet
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures.browsing import Visit, serving, studio

PROMPT = "a green truck and a purple bear"
GLASS, SCENE_GLASS, MODEL = "builtin:glass", "builtin:scene-glass", "--model=builtin"
pipe = cache(partial(bentwood.load_pipeline, "builtin"))
generator = cache(partial(bentwood.load_generator, "builtin"))
critic = cache(lambda: bentwood.Critic(bentwood.models.DEFAULT_CRITIC))
fresh = map("made{}".format, count()).__next__


def long_prompt(length: int) -> str:
    return f"{PROMPT}, {'oil painting, ' * length}"[:length]


@cache
def prompts(number: int) -> Path:
    (file := Path(f"{number}.txt")).write_text("\n".join(c.prompt for c in cases(number, 2, 7)))
    return file


@cache
def photo(kilopixels: int) -> Path:
    side = round((1000 * kilopixels) ** 0.5)
    coarse = np.random.default_rng(0).integers(0, 255, (side // 8, side // 8, 3), dtype="uint8")
    Image.fromarray(coarse).resize((side, side)).save(file := Path(f"{kilopixels}.jpg"))
    return file


def generate(sheets: bool = False, number: int = 1, **options) -> None:
    jobs = [GenerationSettings(PROMPT, seed, model="builtin", **options) for seed in range(number)]
    list(Generation(jobs, Path(fresh()), sheets, sheets, pipe=pipe()))


def evaluate(number: int) -> Path:
    outcome = bentwood.evaluate(pipe(), prompts(number), fresh(), methods=["guided"], critic=None)
    return outcome.report.parent


evaluated = cache(evaluate)


def timed(action: Callable, *given) -> float:
    started = time.perf_counter()
    action(*given)
    return time.perf_counter() - started


def command(*words) -> None:
    subprocess.run(
        [sys.executable, "-m", "bentwood", *map(str, words)], check=True, capture_output=True
    )


def shown(visit: Visit, name: str, action: Callable, *given) -> float:
    def act() -> None:
        with visit.redrawing(name):
            action(*given)

    return timed(act)


def in_decoder(visit: Visit, tab: str) -> None:
    visit.tab("Bend")
    with visit.redrawing("sheet"):
        visit.choose("subject", "Diffusion decoder")
    expect(visit.field("bend-command")).to_have_value(re.compile("scene-glass"))
    expect(visit.field("layer")).to_have_value(re.compile("vae"))
    visit.tab(tab)


def page_parse(visit: Visit, length: int) -> float:
    started = time.perf_counter()
    visit.field("prompt").fill(long_prompt(length))
    visit.page.wait_for_function("document.querySelector('#marks').innerText.includes('truck')")
    return time.perf_counter() - started


def page_guide(visit: Visit, steps: int) -> float:
    visit.field("prompt").fill(PROMPT)
    visit.field("guide-steps").fill(str(steps))
    return shown(visit, "guided", visit.click, "draw")


def page_slider(visit: Visit, number: int) -> float:
    """The median of nine moves."""
    visit.tab("Bend")
    visit.source("sheet")
    visit.field("count").fill(str(number))
    expect(visit.field("bend-command")).to_have_value(re.compile(f"count={number}$"))
    slider = visit.page.locator("#bend-strength input[type=range]")
    return float(np.median([shown(visit, "sheet", slider.press, "ArrowLeft") for _ in range(9)]))


def page_train(visit: Visit, steps: int) -> float:
    visit.tab("Bend")
    visit.field("train-steps").fill(str(steps))
    return shown(visit, "sheet", visit.click, "train")


def page_busy_slider(visit: Visit, number: int) -> float:
    visit.tab("Bend")
    shown(visit, "preview", visit.click, "train")
    seconds = page_slider(visit, number)
    shown(visit, "sheet", visit.click, "stop")
    return seconds


def page_photo(visit: Visit, kilopixels: int) -> float:
    in_decoder(visit, "Photograph")
    return shown(visit, "bent-photo", visit.upload, "photo", photo(kilopixels))


def page_object(visit: Visit, _: int) -> float:
    in_decoder(visit, "One object")
    return shown(visit, "bent-object", visit.click, "bend-object")


def page_loop(visit: Visit, seconds: int) -> float:
    visit.tab("Bend")
    visit.tab("Loop")
    visit.field("seconds").fill(str(seconds))
    return shown(visit, "mp4", visit.click, "export")


def page_study(visit: Visit, number: int) -> float:
    """Until the first pair shows, from the start of its own command."""
    folder, started = evaluated(number), time.perf_counter()
    with serving(".", "study", folder, "--port=0") as address:
        visit.page.goto(address)
        visit.page.locator("input").fill("a rater")
        visit.page.keyboard.press("Enter")
        visit.page.locator("img[src]").first.wait_for()
        return time.perf_counter() - started


@dataclass(frozen=True)
class Feature:
    unit: str
    size: int
    library: Callable | None
    command: Callable | None  # gives the words
    page: Callable | None = None  # gives the seconds
    grows: bool = True


FEATURES = {
    "parse": Feature(
        "characters",
        900,
        lambda n: (parser.read.cache_clear(), bentwood.parse(long_prompt(n))),
        lambda n: ["parse", long_prompt(n)],
        page_parse,
    ),
    "guide": Feature(
        "steps",
        20,
        lambda n: generate(sheets=True, steps=n),
        lambda n: [
            "generate",
            PROMPT,
            MODEL,
            "--compare",
            "--explain",
            "--steps",
            n,
            "--out",
            fresh(),
        ],
        page_guide,
    ),
    "generate": Feature(
        "pictures",
        4,
        lambda n: generate(number=n),
        lambda n: ["generate", "--prompts", prompts(n), MODEL, "--out", fresh()],
    ),
    "object": Feature(
        "picture",
        1,
        lambda _: generate(bends={"bear": SCENE_GLASS}),
        lambda _: ["generate", PROMPT, MODEL, f"--bend=bear={SCENE_GLASS}", "--out", fresh()],
        page_object,
        grows=False,
    ),
    "layers": Feature(
        "list",
        1,
        lambda _: bentwood.list_layers(generator()),
        lambda _: ["bend", "layers", "--generator=builtin"],
        grows=False,
    ),
    "render": Feature(
        "pictures",
        4,
        lambda n: strength_sheet(generator(), bentwood.load_bend(GLASS), range(n), [0.7]),
        lambda n: ["bend", "render", GLASS, "--sweep=1", "--count", n, "--out", fresh()],
        page_slider,
    ),
    "render-in-training": Feature("pictures", 4, None, None, page_busy_slider, grows=False),
    "train": Feature(
        "steps",
        3,
        lambda n: bentwood.train_bend(generator(), "stained glass", critic=critic(), steps=n),
        lambda n: [
            "bend",
            "train",
            "stained glass",
            "--generator=builtin",
            "--steps",
            n,
            "--out",
            fresh(),
        ],
        page_train,
    ),
    "photograph": Feature(
        "thousand pixels",
        1200,
        lambda n: bentwood.bend_picture(pipe(), bentwood.load_bend(SCENE_GLASS), photo(n)),
        lambda n: ["bend", "render", SCENE_GLASS, "--photo", photo(n), "--out", fresh()],
        page_photo,
    ),
    "loop": Feature(
        "seconds",
        2,
        lambda n: bentwood.animate(
            generator(), bentwood.load_bend(GLASS), f"{fresh()}.mp4", seconds=n
        ),
        lambda n: ["bend", "animate", GLASS, "--seconds", n, "--out", f"{fresh()}.mp4"],
        page_loop,
    ),
    "detector-train": Feature(
        "steps",
        16,
        lambda n: bentwood.train_detector(pipe(), f"{fresh()}/d", prompts=[PROMPT], steps=n),
        lambda n: [
            "detector",
            "train",
            MODEL,
            "--prompts",
            prompts(4),
            "--steps",
            n,
            "--out",
            f"{fresh()}/d",
        ],
    ),
    "detector-eval": Feature(
        "runs",
        4,
        lambda n: DetectorTest({}, None, [PROMPT], runs=n).run(pipe(), {}),
        lambda n: [
            "detector",
            "eval",
            MODEL,
            "--prompts",
            prompts(4),
            "--runs",
            n,
            "--out",
            fresh(),
        ],
    ),
    "eval": Feature(
        "prompts",
        4,
        evaluate,
        lambda n: [
            "eval",
            MODEL,
            "--prompts",
            prompts(n),
            "--method=guided",
            "--critic=none",
            "--out",
            fresh(),
        ],
    ),
    "study": Feature(
        "pairs",
        4,
        lambda n: Study(evaluated(n)).begin(),
        lambda n: ["study", evaluated(n), "--results"],
        page_study,
    ),
    "demo": Feature("run", 1, None, lambda _: ["demo", "--out", fresh()], grows=False),
    "help": Feature("run", 1, None, lambda _: ["--help"], grows=False),
}


def row(name: str, visit: Callable[[], Visit]) -> str:
    feature = FEATURES[name]
    sizes, cells = [feature.size, 10 * feature.size][: 1 + feature.grows], []
    if name == "study":
        list(map(evaluated, sizes))
    if feature.library:
        feature.library(feature.size)  # loads its models
    for given, measure in (
        (feature.library, lambda n: timed(feature.library, n)),
        (feature.command, lambda n: timed(command, *feature.command(n))),
        (feature.page, lambda n: feature.page(visit(), n)),
    ):
        cells.append(" / ".join(f"{measure(size):.2f}" for size in sizes) if given else "")
    return f"| {name} | {' / '.join(map(str, sizes))} {feature.unit} | {' | '.join(cells)} |"


def main() -> None:
    quiet_libraries()
    importing = [sys.executable, "-c", "import bentwood"]
    print("| Feature | Sizes | Library | Command | Page |\n|---|---|---|---|---|")
    print(f"| import | 1 run | {timed(subprocess.check_call, importing):.2f} | | |", flush=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        sync_playwright() as playwright,
        studio(os.curdir) as address,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def visit() -> Visit:
            for context in browser.contexts:
                context.close()
            return Visit(browser.new_page(), address)

        for name in sys.argv[1:] or FEATURES:
            print(row(name, visit), flush=True)


if __name__ == "__main__":
    main()
