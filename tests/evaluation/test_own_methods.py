"""A user's function, file or folder of images as a method."""

import json
import re
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from bentwood import evaluate, guide, load_pipeline
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.folder import Arm, Folder, read_json
from bentwood.evaluation.methods.choice import methods_for
from bentwood.evaluation.methods.fingerprints import fingerprint
from bentwood.evaluation.methods.functions import load_function
from bentwood.evaluation.methods.imported import Imported
from tests.fixtures.inputs import pixels, scene
from tests.fixtures.launching import ONE
from tests.fixtures.probes import refused

PROMPTS = ["a red cat and a blue dog", "a green car and a white truck"]
QUICK = {"critic": None, "num_inference_steps": 2}
SCRIPT = """
import functools, re, typing
from dataclasses import dataclass
import torch
import HELPER
SETTINGS = {"scale": 2.0, "words": {"cat", "dog", "pear"}}
NET = torch.nn.Linear(1, 1, bias=False)
NET.weight.data.fill_(0.5)
UNUSED = 1

@dataclass
class Knob:
    turns: int = 3
    def read(self):
        return self.turns + 1
    @functools.cached_property
    def half(self):
        return self.turns / 2

class Span(typing.NamedTuple):
    end: int
    def middle(self):
        return self.end // 2
SPAN, WORD = Span(4), re.compile("[a-z]+")

@functools.cache
def twice(x):
    return 2 * x

@torch.no_grad()
def mine(pipe, prompts, eta=0.1, **options):
    "Words."
    import LATE
    from SPACE.BOX import PART
    steps = SPAN.middle(), WORD.findall(prompts[0])
    class Inner:
        "Words."
    options["guidance_scale"] = twice(SETTINGS["scale"]) + Knob().read() + HELPER.bonus()
    return pipe(prompts, **options, eta=eta * NET.weight.item()).images
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda: forget(tmp_path)
    forget(tmp_path)


def forget(folder):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def write_script(folder, old="", new=""):
    texts = {"mine": SCRIPT, "HELPER": "def bonus(): return 0.25", "LATE": "DEPTH = 7"}
    texts |= {"SPACE/BOX/__init__": "WIDTH = 11", "SPACE/BOX/PART": "from ..FAR import FAR"}
    texts |= {"SPACE/FAR": "FAR = 13", "SPACE/BOX/SPARE": "SPARE = 17"}
    (folder / "SPACE/BOX").mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.py").write_text(text.replace(old, new))
    return folder / "mine.py"


def images(path, method):
    folder = Folder.open(path)
    return np.array([pixels(folder.image(i, Arm(method))) for i in range(folder.settings["count"])])


def stock(pipe, prompts, **options):
    """The pipeline, as it is."""
    return pipe(prompts, **options)


def test_a_function_gets_what_the_built_in_methods_get(builtin, tmp_path):
    def guided(pipe, prompts, **options):
        with guide(pipe):
            return pipe(prompts, **options).images

    (file := tmp_path / "p.csv").write_text(f"prompt,negative\n{PROMPTS[0]},pear\na red cat,")
    out = tmp_path / "e"
    outcome = evaluate(builtin, file, out, methods=[stock, guided, "guided"], **QUICK)
    assert [row.method for row in outcome.rows] == ["plain", "stock", "guided-2", "guided"]
    np.testing.assert_array_equal(images(out, "stock"), images(out, "plain"))
    np.testing.assert_array_equal(images(out, "guided-2"), images(out, "guided"))
    assert (images(out, "guided") != images(out, "plain")).any()
    assert Folder.open(out).settings["methods"]["stock"]["about"] == "The pipeline, as it is."


def test_a_function_gets_weights_as_typed(pipe):
    cases, small = cases_for(["a (red:1.4) cat"]), {"height": 16, "width": 16}
    output = methods_for([stock])["stock"].generate(
        pipe, cases, None, num_inference_steps=1, **small
    )
    assert "stock gets them as typed" in output.notes[0]


@pytest.mark.slow
def test_an_interrupted_function_resumes_and_a_changed_one_is_refused(builtin, tmp_path):
    calls, knobs = [], {"scale": 2}

    def mine(pipe, prompts, generator, **options):
        calls.append(prompts)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return pipe(prompts, **options | {"guidance_scale": knobs["scale"]}).images

    run = partial(evaluate, builtin, PROMPTS, methods=[mine], batch=1, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "a")
    run(tmp_path / "a")
    assert calls[3:] == [PROMPTS[:1], PROMPTS[1:]]  # the short run, and the case that was left
    run(tmp_path / "b")
    np.testing.assert_array_equal(images(tmp_path / "a", "mine"), images(tmp_path / "b", "mine"))
    knobs["scale"] = 3
    with refused("differs in method mine"):
        run(tmp_path / "a")
    mine.version = Folder.open(tmp_path / "a").settings["methods"]["mine"]["fingerprint"]
    assert run(tmp_path / "a").rows[1].pictures == 2


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('"Words."', '"Others."  # and a comment\n', True),
        ("UNUSED = 1", "UNUSED = 2\n\n", True),
        ("DEPTH = 7", "# A comment.\nDEPTH = 7", True),
        ("SPARE = 17", "SPARE = 18", True),
        ("2.0", "2.5", False),
        ('"pear"', '"car"', False),
        ("fill_(0.5)", "fill_(0.6)", False),
        ("int = 3", "int = 4", False),
        ("turns + 1", "turns - 1", False),
        ("2 * x", "3 * x", False),
        ("eta=0.1", "eta=0.2", False),
        ("eta=eta", "beta=eta", False),
        ("0.25", "0.75", False),
        ("DEPTH = 7", "DEPTH = 8", False),
        ("DEPTH = 7", "DEPTH = (", False),
        ("WIDTH = 11", "WIDTH = 12", False),
        ("FAR = 13", "FAR = 14", False),
        ("turns / 2", "turns / 4", False),
        ("end // 2", "end // 4", False),
        ("[a-z]", "[a-y]", False),
    ],
)
def test_what_counts_as_a_change(old, new, same, tmp_path):
    before = fingerprint(load_function(write_script(tmp_path / "a"), "mine"))
    forget(tmp_path)
    sys.path.remove(str(tmp_path / "a"))
    after = fingerprint(load_function(write_script(tmp_path / "b", old, new), "mine"))
    assert (before == after) is same


def test_arguments_count_too():
    def scaled(scale):
        return lambda pipe, prompts, **options: round(pipe, ndigits=scale)

    def renamed(scale):
        return lambda pipe, prompts, **options: round(pipe, number=scale)

    functions = [scaled(1), scaled(2), renamed(1), scaled(torch.ones(2)), scaled(torch.zeros(2))]
    functions += [partial(stock, eta=1), partial(stock, eta=0), scaled(np.ones(2)), stock]
    assert len({*map(fingerprint, functions)}) == len(functions)
    assert fingerprint(scaled(1)) == fingerprint(functions[0])
    assert list(methods_for(functions[:2] + functions[5:7])) == [
        *("plain", "lambda", "lambda-2", "stock", "stock-2")
    ]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda pipe, prompts, **options: None, "returned NoneType"),
        (lambda pipe, prompts, **options: [scene("red cat")] * 3, "3 images for 1 prompts"),
        (lambda pipe, prompts, **options: [torch.zeros(3, 8, 8)], "returned Tensor"),
        (lambda pipe, prompts: [], "unexpected keyword"),
        (lambda pipe, prompts, **options: 1 / 0, r"line \d+ of .*test_own_methods.py .ZeroDiv"),
    ],
)
def test_a_faulty_function(function, message, pipe):
    with refused(message):
        methods_for([function])["lambda"].generate(pipe, cases_for(PROMPTS[:1]), None)


@pytest.mark.slow
def test_a_function_that_leaves_the_pipeline_changed(tmp_path):
    def careless(pipe, prompts, **options):
        pipe.enable_freeu(0.9, 0.2, 1.5, 1.6)
        return pipe(prompts, **options).images

    with refused("careless leaves the pipeline changed"):
        evaluate(load_pipeline("builtin"), PROMPTS, tmp_path, methods=[careless], **QUICK)
    assert not list(tmp_path.glob("pictures/*"))  # so the mended one may use the folder


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.py:mine", "no file .*gone.py"),
        ("one.py", "write one.py:only"),
        ("one.py:other", "no function 'other'"),
        ("broken.py:mine", "line 2 of .*broken.py .ModuleNotFoundError"),
        ("runs/gone", "no folder runs/gone"),
        ("gone", "no method 'gone'"),
    ],
)
def test_a_wrong_file_or_folder(name, message, cli, tmp_path):
    (tmp_path / "one.py").write_text("from os import getcwd\ndef only(): pass")
    (tmp_path / "broken.py").write_text("\nimport not_installed")
    _, error = cli("eval", "--model=./absent", "--limit=1", "--method", name, code=1)
    assert re.search(message, error)  # before the model is looked for


def test_two_methods_do_not_share_a_helper_unawares(tmp_path):
    with refused("has imported its own HELPER.py"):
        methods_for([f"{write_script(tmp_path / name)}:mine" for name in ("old", "new")])


@pytest.mark.slow
def test_a_files_method_resumes_after_a_kill(cli, tmp_path):
    kill = """    import glob, os, signal
    if os.path.exists("kill") and len(glob.glob("e/pictures/*.png")) > 4:
        os.kill(os.getpid(), signal.SIGKILL)
    import LATE"""
    file = write_script(tmp_path, "    import LATE", kill)
    (tmp_path / "kill").touch()
    args = ["eval", "--model=builtin", "--prompts=cc", "--limit=6", "--batch=2", "--steps=2"]
    args += ["--method=mine.py:mine", "--critic=none"]
    command = [sys.executable, "-m", "bentwood", *args, "--out=e"]
    assert subprocess.run(command, env=ONE).returncode == -signal.SIGKILL
    times = {image: image.stat().st_mtime_ns for image in tmp_path.glob("e/pictures/*.png")}
    assert len(times) == 6
    (tmp_path / "kill").unlink()
    cli(*args, "--out=e"), cli(*args, "--out=whole")
    assert {image: image.stat().st_mtime_ns for image in times} == times
    whole, resumed = (images(tmp_path / name, "mine").astype(int) for name in ("whole", "e"))
    assert np.abs(whole - resumed).max() <= 1  # the two processes' threads may differ
    file.write_text(file.read_text().replace("2.0", "2.5"))
    assert "differs in method mine" in cli(*args, "--out=e", code=1)[1]


def lay_out(folder, names):
    for shade, name in enumerate(names):
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 10 * shade).save(file)


@pytest.mark.parametrize(
    "names",
    [
        ["2.png", "9.JPG", "10.webp", "11.png", ".ipynb_checkpoints/2.png", "._2.png"],
        [f"{PROMPTS[0]}_{n}.png" for n in (7, 12)] + [f"{PROMPTS[1]}._{n}.png" for n in (0, 1, 2)],
        [f"{p.replace(' ', '_')}/{n}.png" for p in PROMPTS for n in (0, 1)] + ["grid.png"],
        [f"0000{p}/samples/0000{n}.png" for p in (1, 0) for n in (0, 1)] + ["00000/grid.png"],
    ],
)
def test_a_folders_images_meet_their_prompts(names, tmp_path):
    lay_out(tmp_path, names)
    for file, prompt in zip(sorted(tmp_path.glob("0000?")), PROMPTS[::-1], strict=False):
        (file / "metadata.jsonl").write_text(json.dumps({"prompt": prompt}))
    cases = cases_for(PROMPTS, count=2)
    files = Imported.open(tmp_path, cases).files
    assert [files[case] for case in cases] == [tmp_path / names[n] for n in (0, 2, 1, 3)]
    with refused("too few images|4 images for 6 cases"):
        Imported.open(tmp_path, cases_for(PROMPTS, count=3))


def test_accents_match_as_macos_spells_them(tmp_path):
    lay_out(tmp_path, names := ["un the\u0301_0.png", "a cafe\u0301_1.png"])
    cases = cases_for(["un th\u00e9", "a caf\u00e9"])
    files = Imported.open(tmp_path, cases).files
    assert [files[case].name for case in cases] == names


def test_our_own_images_are_matched_by_prompt_and_seed(cli, tmp_path):
    options = "--model=builtin", "--steps=1", "--count=3"
    made = [line for line in cli("generate", PROMPTS[0], *options)[0] if line.endswith(".png")]
    cases = cases_for(PROMPTS[:1], count=3)[::-1]
    files = Imported.open(tmp_path / "out", cases).files
    assert [files[case] for case in cases] == [tmp_path / name for name in made[::-1]]
    with refused("too few images of 'a pear'"):
        Imported.open(tmp_path / "out", cases_for(["a pear"], count=3))


def test_a_folder_is_scored_and_a_changed_one_refused(builtin, tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    scene("red cat", "blue dog").save(theirs / "0.png")
    scene("green car").resize((72, 72)).save(theirs / "1.png")
    run = partial(evaluate, builtin, PROMPTS, tmp_path / "e", methods=[theirs], **QUICK)
    row, folder = run().rows[1], Folder.open(tmp_path / "e")
    assert (row.method, row.seconds, row.megabytes) == ("theirs", None, None)
    assert [read_json(folder.scores(i, Arm("theirs")))["right"] for i in (0, 1)] == [True, False]
    assert run().rows[1] == row
    with refused("no images at other scales"):
        run(curve=1)
    scene("green car", "white truck").save(theirs / "1.png")
    with refused("differs in method theirs"):
        run()
    (theirs / "1.png").write_bytes((theirs / "0.png").read_bytes()[:200])
    with refused("Cannot read the image .*1.png"):
        run()
