"""Time every feature through the library, the command line and the page, at two sizes.

    python -m benchmarks.interfaces [FEATURE ...] [--only library page] [--runs 3] [--small]

The library's models are loaded beforehand, as the page's are, and it writes the same files. A
command's time includes its start. The page's runs from the action until the result shows in
Chromium. The interfaces take turns, and each cell is the median of the runs.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import bentwood
from benchmarks import page_actions as page
from benchmarks.page_actions import timed, unused
from benchmarks.quality import cases
from bentwood.core.messages import quiet_libraries
from bentwood.evaluation.detectors import DetectorTest
from bentwood.evaluation.study.study import Study
from bentwood.media.clips import Frame
from bentwood.media.video import write_video
from bentwood.models import PHOTO_BENDS
from bentwood.prompts import parser
from bentwood.workflows.generate import Generation
from bentwood.workflows.render import render, render_photo
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures.browsing import Visit, studio

INTERFACES = "library", "command", "page"
PROMPT, PETS = "a green truck and a purple bear", "a red cat and a blue dog"
GLASS, SCENE_GLASS, MATERIAL = "builtin:glass", "builtin:scene-glass", f"builtin:{PHOTO_BENDS[0]}"
LORAS = {"cat": "builtin:ada", "dog": "builtin:bo"}
DRAW = "generate --model=builtin --compare --explain"
pipe = cache(partial(bentwood.load_pipeline, "builtin"))
generator = cache(partial(bentwood.load_generator, "builtin"))
autoencoder = cache(partial(bentwood.load_autoencoder, "builtin"))
critic = cache(lambda: bentwood.Critic(bentwood.models.DEFAULT_CRITIC))
bend = cache(bentwood.load_bend)


def fresh(ending: str = "") -> Path:
    return Path(f"made{unused()}{ending}")


def long_prompt(length: int) -> str:
    return f"{PROMPT}, {'oil painting, ' * length}"[:length]


@cache
def prompts(number: int) -> Path:
    (file := Path(f"{number}.txt")).write_text("\n".join(c.prompt for c in cases(number, 2, 7)))
    return file


def blotches(width: int, height: int) -> Image.Image:
    coarse = np.random.default_rng(unused()).integers(0, 255, (height // 8, width // 8, 3), "uint8")
    return Image.fromarray(coarse).resize((width, height))


def photo(kilopixels: int) -> Path:
    side = round((1000 * kilopixels) ** 0.5)
    blotches(side, side).save(file := fresh(".jpg"))
    return file


def photos(number: int) -> Path:
    (folder := fresh()).mkdir()
    for index in range(number):
        blotches(640, 480).save(folder / f"{index}.jpg")
    return folder


def clip(frames: int) -> Path:
    """A pan, at 320 x 240."""
    scene, tick = blotches(320 + frames, 240), Fraction(1, 25)
    stills = (Frame(scene.crop((i, 0, i + 320, 240)), i * tick, tick) for i in range(frames))
    write_video(file := fresh(".mp4"), stills, 1 / tick, None, "")
    return file


def generate(prompt: str, number: int = 1, sheets: bool = True, **options) -> None:
    jobs = [GenerationSettings(prompt, seed, model="builtin", **options) for seed in range(number)]
    list(Generation(jobs, fresh(), sheets, sheets, pipe=pipe()))


def evaluate(number: int) -> Path:
    outcome = bentwood.evaluate(pipe(), prompts(number), fresh(), methods=["guided"], critic=None)
    return outcome.report.parent


@dataclass(frozen=True)
class Feature:
    """Each interface gets what `make` gives for the size, which is not timed."""

    unit: str
    size: int
    library: Callable | None
    command: str | None  # {0} is that input, {out} a new name, and {four} a file of prompts
    page: Callable | None = None  # gives the seconds
    make: Callable = int
    grows: bool = True


FEATURES = {
    "help": Feature("run", 1, None, "--help", grows=False),
    "demo": Feature("run", 1, None, "demo --out {out}", grows=False),
    "parse": Feature(
        "characters",
        900,
        lambda text: (parser.read.cache_clear(), bentwood.parse(text)),
        "parse {0}",
        page.parse,
        long_prompt,
    ),
    "guide": Feature(
        "steps",
        20,
        lambda n: generate(PROMPT, steps=n),
        f"{DRAW} '{PROMPT}' --steps {{0}} --out {{out}}",
        lambda visit, n: page.guide(visit, PROMPT, n),
    ),
    "object-bend": Feature(
        "steps",
        20,
        lambda n: generate(PROMPT, steps=n, bends={"bear": SCENE_GLASS}),
        f"{DRAW} '{PROMPT}' --bend=bear={SCENE_GLASS} --steps {{0}} --out {{out}}",
        lambda visit, n: page.guide(visit, PROMPT, n, bear=("Bend", SCENE_GLASS)),
    ),
    "object-loras": Feature(
        "steps",
        20,
        lambda n: generate(PETS, steps=n, object_loras=LORAS),
        f"{DRAW} '{PETS}' --lora=cat=builtin:ada --lora=dog=builtin:bo --steps {{0}} --out {{out}}",
        lambda visit, n: page.guide(visit, PETS, n, **{k: ("LoRA", v) for k, v in LORAS.items()}),
    ),
    "generate": Feature(
        "pictures",
        4,
        lambda n: generate(PROMPT, n, sheets=False),
        f"generate '{PROMPT}' --model=builtin --count {{0}} --out {{out}}",
    ),
    "hires": Feature(
        "pictures",
        1,
        lambda n: generate(PROMPT, n, sheets=False, hires=2),
        f"generate '{PROMPT}' --model=builtin --hires 2 --count {{0}} --out {{out}}",
    ),
    "layers": Feature(
        "list",
        1,
        lambda _: bentwood.list_layers(generator()),
        "bend layers --generator=builtin",
        grows=False,
    ),
    "render": Feature(
        "pictures",
        4,
        lambda n: [*render(generator(), bend(GLASS), range(n), [0.7], fresh(), "", {}, True)],
        f"bend render {GLASS} --sweep=1 --singles --count {{0}} --out {{out}}",
        page.slider,
    ),
    "render-in-training": Feature("pictures", 4, None, None, page.slider_in_training, grows=False),
    "train": Feature(
        "steps",
        3,
        lambda n: bentwood.train_bend(generator(), "stained glass", critic=critic(), steps=n),
        "bend train 'stained glass' --generator=builtin --steps {0} --out {out}",
        page.train,
    ),
    "photograph": Feature(
        "thousand pixels",
        1200,
        lambda file: render_photo(autoencoder(), bend(MATERIAL), file, None, fresh(), {}),
        f"bend render {MATERIAL} --autoencoder=builtin --photo {{0}} --out {{out}}",
        page.photograph,
        photo,
    ),
    "folder": Feature(
        "photographs",
        2,
        lambda folder: bentwood.bend_folder(autoencoder(), bend(MATERIAL), folder, fresh()),
        f"bend render {MATERIAL} --autoencoder=builtin --photo {{0}} --out {{out}}",
        make=photos,
    ),
    "video": Feature(
        "frames",
        8,
        lambda file: bentwood.bend_video(autoencoder(), bend(MATERIAL), file, fresh(".mp4")),
        f"bend video {{0}} {MATERIAL} --autoencoder=builtin --out {{out}}.mp4",
        page.video,
        clip,
    ),
    "loop": Feature(
        "seconds",
        2,
        lambda n: bentwood.animate(generator(), bend(GLASS), fresh(".mp4"), seconds=n),
        f"bend animate {GLASS} --seconds {{0}} --out {{out}}.mp4",
        page.loop,
    ),
    "detector-train": Feature(
        "steps",
        16,
        lambda n: bentwood.train_detector(pipe(), fresh() / "d", prompts=[PROMPT], steps=n),
        "detector train --model=builtin --prompts {four} --steps {0} --out {out}/d",
    ),
    "detector-eval": Feature(
        "runs",
        4,
        lambda n: DetectorTest({}, None, [PROMPT], runs=n).run(pipe(), {}),
        "detector eval --model=builtin --prompts {four} --runs {0} --out {out}",
    ),
    "eval": Feature(
        "prompts",
        4,
        lambda file: evaluate(int(file.stem)),
        "eval --model=builtin --prompts {0} --method=guided --critic=none --out {out}",
        make=prompts,
    ),
    "study": Feature(
        "pairs",
        4,
        lambda folder: Study(folder).begin(),
        "study {0} --results",
        page.study,
        cache(evaluate),
    ),
}


def run_command(template: str, given) -> None:
    names = {"out": fresh(), "four": prompts(4)}
    words = [word.format(given, **names) for word in shlex.split(template)]
    subprocess.run([sys.executable, "-m", "bentwood", *words], check=True, capture_output=True)


def row(name: str, options: argparse.Namespace, visit: Callable[[], Visit]) -> str:
    feature = FEATURES[name]
    sizes = [feature.size, 10 * feature.size][: 1 + (feature.grows and not options.small)]
    measures = {
        "library": lambda given: timed(feature.library, given),
        "command": lambda given: timed(run_command, feature.command, given),
        "page": lambda given: feature.page(visit(), given),
    }
    times = {each: [] for each in options.only if getattr(feature, each)}
    if "library" in times:
        feature.library(feature.make(feature.size))  # loads its models
    for _ in range(options.runs):
        for each, runs in times.items():
            runs.append([measures[each](feature.make(size)) for size in sizes])
    cells = [
        " / ".join(f"{seconds:.2f}" for seconds in np.median(times[each], 0))
        if each in times
        else ""
        for each in INTERFACES
    ]
    return f"| {name} | {' / '.join(map(str, sizes))} {feature.unit} | {' | '.join(cells)} |"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("features", nargs="*", help=", ".join(FEATURES))
    arguments.add_argument("--only", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments.add_argument("--runs", type=int, default=1)
    arguments.add_argument("--small", action="store_true", help="Leave out the larger size.")
    options = arguments.parse_args()
    if unknown := set(options.features) - set(FEATURES):
        arguments.error(f"There is no feature {min(unknown)}.")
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
        context = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context()

        def visit() -> Visit:
            for opened in context.pages:
                opened.close()
            return Visit(context.new_page(), address)

        for name in options.features or FEATURES:
            print(row(name, options, visit), flush=True)


if __name__ == "__main__":
    main()
