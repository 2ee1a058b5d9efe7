"""`bentwood eval`: its prompts, its folder and its report."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bentwood import BentwoodError, evaluate, parse
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.methods.table import METHODS, Method
from bentwood.evaluation.study.study import Study
from bentwood.models.card import builtin_card
from bentwood.prompts.files import Wanted
from tests.fixtures import tiny
from tests.fixtures.inputs import MARKUP, scene
from tests.fixtures.launching import ONE, launch
from tests.fixtures.probes import refused

QUICK = {"methods": ["guided"], "critic": None, "num_inference_steps": 3}


def table(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.slow
@pytest.mark.parametrize("card", [None, builtin_card()])
@pytest.mark.parametrize(
    ("name", "size", "objects"), [("cc", 400, 2), ("mro", 300, 2), ("triples", 200, 3)]
)
def test_the_sets(name, size, objects, card):
    cases = cases_for(name, card)
    assert len({case.seed for case in cases}) == size
    for prompt in {case.prompt for case in cases}:
        assert [len(obj.text.split()) for obj in parse(prompt)] == [2] * objects, prompt


@pytest.mark.slow
def test_public_prompt_files(shared):
    geneval = cases_for(shared / "prompts/geneval_evaluation_metadata.jsonl")
    assert len(geneval) == 553
    wanted = {case.prompt: case.wanted for case in geneval}
    assert wanted["a photo of two clocks"] == (Wanted("clock", "clock", 2),)
    assert wanted["a photo of a purple wine glass and a black apple"][0].text == "purple wine glass"
    file = shared / "coco/captions_val2017.json"
    captions = [" ".join(a["caption"].split()) for a in json.loads(file.read_text())["annotations"]]
    assert [case.prompt for case in cases_for(file)] == captions
    assert len(cases_for(file, limit=20, count=2)) == 40


def test_a_spreadsheet_gives_the_clean_files_result(cli, tmp_path):
    prompts = ["a red cat, a blue dog and a pear", "a green car and a white truck"]
    (tmp_path / "clean.txt").write_text("\n".join(prompts))
    rows = "".join(f"{n};{prompt};x\r\n;;\r\n" for n, prompt in enumerate(prompts))
    (tmp_path / "sheet.csv").write_bytes(f"\ufeffId;PROMPT;Notes\r\n\r\n{rows}".encode())
    options = "--model", "builtin", "--steps", 3, "--method", "guided", "--critic", "none"
    first, second = (cli("eval", "--prompts", f, *options)[0] for f in ("clean.txt", "sheet.csv"))
    assert first == second  # any other prompts or seeds would have been refused


@pytest.mark.slow
def test_a_bad_method_scores_badly(builtin, clip, tmp_path, monkeypatch):
    class Deaf(Method):
        def generate(self, pipe, cases, *args, **options):
            return super().generate(pipe, [replace(c, prompt="") for c in cases], *args, **options)

    monkeypatch.setitem(METHODS, "deaf", Deaf())
    cases = cases_for([f"a {colour} cat" for colour in builtin_card().colours], count=2)
    (tmp_path / "real").mkdir()
    for number, case in enumerate(cases):
        scene(case.prompt[2:], seed=number).save(tmp_path / f"real/{number}.PNG")
    options = {"critic": None, "reference": tmp_path / "real", "features": clip}
    outcome = evaluate(
        builtin, cases, tmp_path / "e", methods=["deaf"], num_inference_steps=8, **options
    )
    plain, deaf = outcome.rows
    assert outcome.verdict.startswith("deaf is worse than plain")
    assert deaf.right.high < plain.right.low
    assert deaf.spoiled >= 9
    assert deaf.frechet > plain.frechet > 0


def test_the_figures_are_those_of_the_pictures(evaluated):
    pictures = [row for row in table(evaluated / "pictures.csv") if not row["scale"]]
    plain, guided = (
        np.array([r["right"] == "True" for r in pictures if r["method"] == m and r["right"]])
        for m in ("plain", "guided")
    )
    row, saved = (
        table(evaluated / "figures.csv")[1],
        json.loads((evaluated / "figures.json").read_text()),
    )
    assert float(row["right"]) == saved["rows"][1]["right"]["value"] == guided.mean()
    assert float(row["fixed"]) == (guided & ~plain).sum() > 0
    assert float(row["spoiled"]) == (plain & ~guided).sum()
    texts = [float(r["text"]) for r in pictures if r["method"] == "guided"]
    assert float(row["text"]) == pytest.approx(np.mean(texts))
    assert [r["scale"] for r in saved["rows"] if r["method"] == "plain"] == [None, *range(2, 11)]
    assert "'" + MARKUP in {r["prompt"] for r in pictures}
    assert not any(name in r["file"] for r in pictures for name in ("plain", "guided"))


def test_resuming(builtin, tmp_path):
    prompts = [tiny.PROMPT, "a green car and a white truck"]
    evaluate(builtin, prompts, tmp_path, **QUICK)
    lost, *kept = sorted((tmp_path / "pictures").iterdir())
    pixels, times = Image.open(lost).tobytes(), [file.stat().st_mtime_ns for file in kept]
    lost.unlink()
    evaluate(builtin, prompts, tmp_path, **QUICK)
    assert Image.open(lost).tobytes() == pixels
    assert [file.stat().st_mtime_ns for file in kept] == times
    others = {
        "sampling": {"guidance_scale": 5},
        "method": {"methods": ["paper"]},
        "detector": {"detector": "builtin"},
    }
    for word, change in others.items():
        with pytest.raises(BentwoodError, match=f"differs in {word}"):
            evaluate(builtin, prompts, tmp_path, **QUICK | change)
    with pytest.raises(BentwoodError, match="differs in prompts"):
        evaluate(builtin, prompts[::-1], tmp_path, **QUICK)


def test_a_run_that_drew_nothing_may_begin_anew(builtin, tmp_path):
    with pytest.raises(ValueError, match="divisible by 8"):
        evaluate(builtin, [tiny.PROMPT], tmp_path, height=30, **QUICK)
    assert evaluate(builtin, [tiny.PROMPT], tmp_path, **QUICK).report.exists()


def test_a_users_report_is_not_replaced(builtin, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(BentwoodError, match=r"report\.html is in the way"):
        evaluate(builtin, [tiny.PROMPT], tmp_path, **QUICK)


def test_sdxl_with_a_critic(clip, tmp_path, capsys):
    options = {"critic": clip, "num_inference_steps": 2, "height": 16, "width": 16}
    outcome = evaluate(tiny.sdxl(), [tiny.PROMPT], tmp_path, **options)
    assert [row.method for row in outcome.rows] == [m for m in METHODS if m != "attend-and-excite"]
    assert "so attend-and-excite is left out" in capsys.readouterr().err
    with pytest.raises(BentwoodError, match="leave the method attend-and-excite out"):
        evaluate(tiny.sdxl(), [tiny.PROMPT], tmp_path, methods=["attend-and-excite"])


def test_the_help_lists_the_methods(cli):
    text = "".join(line.strip() for line in cli("eval", "--help")[0])
    assert all(name in text for name in METHODS)


@pytest.mark.slow
def test_a_killed_run_goes_on_in_two_processes(tmp_path):
    args = ["eval", "--model=builtin", "--prompts=cc", "--limit=24", "--batch=2", "--steps=6"]
    args += ["--method=guided", "--critic=none"]
    launch(1, *args, f"--out={tmp_path}/whole")
    args.append(f"--out={tmp_path}/killed")
    with subprocess.Popen([sys.executable, "-m", "bentwood", *args], env=ONE) as process:
        while (
            len(done := list(tmp_path.glob("killed/pictures/*.png"))) < 5 and process.poll() is None
        ):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    times = [file.stat().st_mtime_ns for file in done]
    assert 5 <= len(done) < 48
    assert launch(2, *args).count("report.html") == 1
    assert [file.stat().st_mtime_ns for file in done] == times
    whole, killed = (
        [row | {"seconds": 0} for row in table(tmp_path / name / "pictures.csv")]
        for name in ("whole", "killed")
    )
    assert whole == killed


@pytest.mark.parametrize(
    "left", [["eval.json", "scores"], ["eval.json", "votes.sqlite"], ["votes.sqlite"]]
)
def test_old_scores_and_votes_never_meet_new_images(builtin, evaluated, tmp_path, left):
    Study(folder := shutil.copytree(evaluated, tmp_path / "eval")).begin()
    for path in (path for path in folder.iterdir() if path.name not in left):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with refused("differs in|in the way"):
        evaluate(builtin, ["a pear and a car"], folder, **QUICK)
    assert sorted(path.name for path in folder.iterdir()) == left
