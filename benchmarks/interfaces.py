"""Time every feature through the library, the command line and the page, at two sizes.

    python -m benchmarks.interfaces [ROW ...] [--only library page] [--runs 3] [--small]

The library's models are loaded beforehand, as the page's are, and it writes the same files. A
command's time includes its start. In the shell, which is timed at the smaller size, it includes
loading the models. The page's runs from the action until the result shows in Chromium. The
interfaces take turns, and each cell is the median of the runs.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import BrowserContext, sync_playwright
from safetensors.torch import save_file

import bentwood
from benchmarks import page_actions as page
from benchmarks.commands import shell
from benchmarks.page_actions import timed, unused
from benchmarks.quality import cases
from bentwood.core.messages import quiet_libraries
from bentwood.evaluation.detectors import DetectorTest
from bentwood.evaluation.export import export
from bentwood.evaluation.study.study import Study
from bentwood.media.clips import Frame
from bentwood.media.video import write_video
from bentwood.models import PHOTO_BENDS
from bentwood.models.card import FOLDER
from bentwood.prompts import parser
from bentwood.workflows.generate import Generation
from bentwood.workflows.render import render, render_photo
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import single_files, stylegan
from tests.fixtures.browsing import Visit, studio

INTERFACES = "library", "command", "shell", "page"
START = "start"
STOCK_SCRIPT = """
import diffusers, torch
pipe = diffusers.DiffusionPipeline.from_pretrained({folder!r}, torch_dtype=torch.float32)
pipe({prompt!r}, num_inference_steps=1).images[0].save("stock.png")
"""
PROMPT, PETS = "a green truck and a purple bear", "a red cat and a blue dog"
GLASS, SCENE_GLASS, MATERIAL = "builtin:glass", "builtin:scene-glass", f"builtin:{PHOTO_BENDS[0]}"
LORAS = {"cat": "builtin:ada", "dog": "builtin:bo"}
FOUR = [case.prompt for case in cases(4, 2, 7)]  # as in `prompts(4)`
DRAW = "generate --model=builtin --compare --explain"
pipe = cache(partial(bentwood.load_pipeline, "builtin"))
generator = cache(partial(bentwood.load_generator, "builtin"))
autoencoder = cache(partial(bentwood.load_autoencoder, "builtin"))
critic = cache(lambda: bentwood.Critic(bentwood.models.DEFAULT_CRITIC))
bend = cache(bentwood.load_bend)
evaluations: dict[int, Path] = {}  # the latest folder of each size
pickle = cache(partial(stylegan.tensorflow_pickle, Path("stylegan2.pkl"), 256))
stylegan2 = cache(lambda: bentwood.load_generator(pickle()))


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


@cache
def sketch() -> str:
    blotches(64, 64).save("sketch.png")
    return "sketch.png"


def checkpoint(_: int) -> Path:
    """The built-in model's denoiser, as a single file."""
    weights = single_files.denoiser(pipe(), single_files.DENOISER)
    save_file(weights, file := fresh(".safetensors"))
    return file


def generate(prompt: str, number: int = 1, sheets: bool = True, **options) -> None:
    jobs = [GenerationSettings(prompt, seed, model="builtin", **options) for seed in range(number)]
    list(Generation(jobs, fresh(), sheets, sheets, pipe=pipe()))


def from_checkpoint(file: Path) -> None:
    list(
        Generation([GenerationSettings(PROMPT, model=str(file), base="builtin", steps=20)], fresh())
    )


def turn_stylegan2(number: int) -> None:
    turned = bentwood.hand_bend(stylegan2(), "rotate", 30)
    list(render(stylegan2(), turned, range(number), [0.7], fresh(), "", {}, True))


def evaluate(number: int) -> Path:
    outcome = bentwood.evaluate(pipe(), prompts(number), fresh(), methods=["guided"], critic=None)
    evaluations[number] = outcome.report.parent
    return outcome.report.parent


def evaluated(number: int) -> Path:
    return evaluations.get(number) or evaluate(number)


@dataclass(frozen=True)
class Feature:
    """Each interface gets what `make` gives for the size, which is not timed."""

    unit: str
    size: int
    library: Callable | None
    command: str | None  # {0} is that input; `words_of` has the other names
    page: Callable | None = None  # gives the seconds
    make: Callable = int
    grows: bool = True
    load: Callable | None = None  # loads the library's models; by default, a first run does

    def has(self, interface: str) -> bool:
        if interface == "shell":  # it saves nothing where there is no model
            return bool(self.command and self.library)
        return bool(getattr(self, interface))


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
        10,
        lambda n: generate(PROMPT, steps=n, bends={"bear": SCENE_GLASS}),
        f"{DRAW} '{PROMPT}' --bend=bear={SCENE_GLASS} --steps {{0}} --out {{out}}",
        lambda visit, n: page.guide(visit, PROMPT, n, bear=("Bend", SCENE_GLASS)),
    ),
    "object-loras": Feature(
        "steps",
        10,
        lambda n: generate(PETS, steps=n, object_loras=LORAS),
        f"{DRAW} '{PETS}' --lora=cat=builtin:ada --lora=dog=builtin:bo --steps {{0}} --out {{out}}",
        lambda visit, n: page.guide(visit, PETS, n, **{k: ("LoRA", v) for k, v in LORAS.items()}),
    ),
    "generate": Feature(
        "pictures",
        1,
        lambda n: generate(PROMPT, n, sheets=False),
        f"generate '{PROMPT}' --model=builtin --count {{0}} --out {{out}}",
    ),
    "hires": Feature(
        "pictures",
        1,
        lambda n: generate(PROMPT, n, sheets=False, hires=2),
        f"generate '{PROMPT}' --model=builtin --hires 2 --count {{0}} --out {{out}}",
    ),
    "img2img": Feature(
        "pictures",
        1,
        lambda n: generate(PROMPT, n, sheets=False, image=sketch()),
        f"generate '{PROMPT}' --model=builtin --image {{sketch}} --count {{0}} --out {{out}}",
    ),
    "single-file": Feature(
        "picture",
        1,
        from_checkpoint,
        f"generate '{PROMPT}' --model {{0}} --base=builtin --steps=20 --out {{out}}",
        make=checkpoint,
        grows=False,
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
    "stylegan2": Feature(
        "pictures",
        4,
        turn_stylegan2,
        "bend render --generator={pickle} --op=rotate=30 --sweep=1 --singles --count={0}"
        " --out {out}",
    ),
    "train": Feature(
        "steps",
        1,
        lambda n: bentwood.train_bend(generator(), "stained glass", critic=critic(), steps=n),
        "bend train 'stained glass' --generator=builtin --steps {0} --out {out}",
        page.train,
    ),
    "material": Feature(
        "steps",
        1,
        lambda n: bentwood.train_bend(autoencoder(), "stained glass", critic=critic(), steps=n),
        "bend train 'stained glass' --autoencoder=builtin --steps {0} --out {out}",
        partial(page.train, subject="Photographs"),
        load=lambda: (autoencoder(), critic()),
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
        1,
        lambda folder: bentwood.bend_folder(autoencoder(), bend(MATERIAL), folder, fresh()),
        f"bend render {MATERIAL} --autoencoder=builtin --photo {{0}} --out {{out}}",
        make=photos,
    ),
    "video": Feature(
        "frames",
        2,
        lambda file: bentwood.bend_video(autoencoder(), bend(MATERIAL), file, fresh(".mp4")),
        f"bend video {{0}} {MATERIAL} --autoencoder=builtin --out {{out}}.mp4",
        page.video,
        clip,
    ),
    "loop": Feature(
        "seconds",
        1,
        lambda n: bentwood.animate(generator(), bend(GLASS), fresh(".mp4"), seconds=n),
        f"bend animate {GLASS} --seconds {{0}} --out {{out}}.mp4",
        page.loop,
    ),
    "detector-train": Feature(
        "steps",
        4,
        lambda n: bentwood.train_detector(pipe(), fresh() / "d", prompts=FOUR, steps=n),
        "detector train --model=builtin --prompts {four} --steps {0} --out {out}/d",
    ),
    "detector-eval": Feature(
        "runs",
        2,
        lambda n: DetectorTest({}, None, FOUR, runs=n).run(pipe(), {}),
        "detector eval --model=builtin --prompts {four} --runs {0} --out {out}",
    ),
    "eval": Feature(
        "prompts",
        2,
        lambda file: evaluate(int(file.stem)),
        "eval --model=builtin --prompts {0} --method=guided --critic=none --out {out}",
        make=prompts,
    ),
    "export": Feature(
        "prompts",
        2,
        lambda folder: export(folder, "compbench", fresh()),
        "export {0} --layout=compbench --out {out}",
        make=evaluated,
    ),
    "study": Feature(
        "pairs",
        2,
        lambda folder: Study(folder).begin(),
        "study {0} --results",
        page.study,
        evaluated,
    ),
}


def run_python(*words: str) -> None:
    if (done := subprocess.run([sys.executable, *words], capture_output=True)).returncode:
        raise SystemExit(done.stderr.decode())


def words_of(feature: Feature, given) -> list[str]:
    names = {"out": fresh(), "four": prompts(4), "sketch": sketch(), "pickle": pickle()}
    return [word.format(given, **names) for word in shlex.split(feature.command)]


def row(name: str, options: argparse.Namespace, visit: Callable, in_shell: Callable) -> str:
    feature = FEATURES[name]
    sizes = [feature.size, 10 * feature.size][: 1 + (feature.grows and not options.small)]
    measures = {
        "library": lambda given: timed(feature.library, given),
        "command": lambda given: timed(run_python, "-m", "bentwood", *words_of(feature, given)),
        "shell": lambda given: timed(in_shell, words_of(feature, given)),
        "page": lambda given: feature.page(visit(), given),
    }
    times = {each: [] for each in options.only if feature.has(each)}
    if "library" in times:
        (feature.load or partial(feature.library, feature.make(feature.size)))()
    for _ in range(options.runs):
        for each, runs in times.items():
            own = sizes[:1] if each == "shell" else sizes
            runs.append([measures[each](feature.make(size)) for size in own])
    cells = [
        " / ".join(f"{seconds:.2f}" for seconds in np.median(times[each], 0))
        if each in times
        else ""
        for each in INTERFACES
    ]
    return f"| {name} | {' / '.join(map(str, sizes))} {feature.unit} | {' | '.join(cells)} |"


def starts(runs: int) -> Iterator[str]:
    """Whole processes, in turns."""
    script = STOCK_SCRIPT.format(folder=str(FOLDER), prompt=PROMPT)
    one_step = "generate", PROMPT, "--model=builtin", "--steps=1", "--out"
    programs = {
        "`import bentwood`": lambda: ("-c", "import bentwood"),
        "`import torch`": lambda: ("-c", "import torch"),
        "One step, by a script with diffusers alone": lambda: ("-c", script),
        "One step, by `bentwood generate`": lambda: ("-m", "bentwood", *one_step, str(fresh())),
    }
    times = [[timed(run_python, *words()) for words in programs.values()] for _ in range(runs)]
    yield "| Process | Seconds |\n|---|---|"
    for name, seconds in zip(programs, np.median(times, 0), strict=True):
        yield f"| {name} | {seconds:.2f} |"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("rows", nargs="*", help=", ".join([START, *FEATURES]))
    arguments.add_argument("--only", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments.add_argument("--runs", type=int, default=1)
    arguments.add_argument("--small", action="store_true", help="Leave out the larger size.")
    options = arguments.parse_args()
    rows = options.rows or [START, *FEATURES]
    if unknown := set(rows) - {START, *FEATURES}:
        arguments.error(f"There is no row {min(unknown)}.")
    quiet_libraries()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:

        @cache
        def browser() -> tuple[BrowserContext, str]:
            chromium = stack.enter_context(sync_playwright()).chromium
            context = chromium.launch(executable_path=shutil.which("chromium")).new_context()
            return context, stack.enter_context(studio(os.curdir))

        def visit() -> Visit:
            context, address = browser()
            for opened in context.pages:
                opened.close()
            return Visit(context.new_page(), address)

        if START in rows:
            print(*starts(options.runs), "", sep="\n", flush=True)
        if not (features := [name for name in rows if name != START]):
            return
        in_shell = stack.enter_context(shell())
        if "shell" in options.only:
            in_shell(words_of(FEATURES["guide"], 1))  # the first command imports the libraries
        print("| Feature | Sizes | Library | Command | Shell | Page |\n" + "|---" * 6 + "|")
        for name in features:
            print(row(name, options, visit, in_shell), flush=True)


if __name__ == "__main__":
    main()
