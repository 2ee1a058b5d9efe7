"""Files that earlier releases wrote open whole. `data/stored/README.md` tells of each."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from safetensors import safe_open

from bentwood import guide, load_bend, load_detector, load_generator, train_bend
from bentwood.detection.files import checksum
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.metrics.frechet import Moments
from bentwood.evaluation.report.figures import row_of
from bentwood.evaluation.study.study import Study
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import tiny
from tests.fixtures.inputs import ROOT, pixels
from tests.fixtures.small import redness

STORED = ROOT / "tests/data/stored"


def header(file):
    with safe_open(file, "pt") as opened:
        return opened.metadata()


@pytest.mark.parametrize(("version", "name"), [("1", "bend-1"), ("2", "bend-2")])
def test_a_bend_gives_the_image_that_it_gave(version, name, builtin):
    bend = load_bend(file := STORED / f"{name}.safetensors")
    assert (header(file)["version"], header(file)["checksum"]) == (version, bend.checksum)
    if bend.part:
        with bend.attach(builtin):
            image = generate_image(
                builtin, GenerationSettings("a red cat", model="builtin", steps=4)
            )[0]
    else:
        with bend.attach(generator := load_generator("builtin", device="cpu")):
            (image,) = generator.images([0])
    assert np.abs(np.asarray(image, int) - pixels(STORED / f"{name}.png")).max() <= 2


@pytest.mark.parametrize("version", ["3", "4"])
def test_a_material_gives_the_image_that_it_gave(version):
    bend = load_bend(file := STORED / f"bend-{version}.safetensors")
    assert (header(file)["version"], header(file)["checksum"]) == (version, bend.checksum)
    with bend.attach(generator := load_generator("builtin", device="cpu")):
        (image,) = generator.images([0])
    # Rounding may move a pixel into the next cell.
    assert np.abs(np.asarray(image, int) - pixels(file.with_suffix(".png"))).mean() < 0.5


def test_an_unfinished_bend_resumes(tmp_path):
    file, steps = shutil.copy(STORED / "unfinished.safetensors", tmp_path), []
    options = {"steps": 3, "hidden": 2, "layer": "layers.4.0", "on_step": steps.append}
    train_bend(load_generator("builtin", device="cpu"), redness, checkpoint=file, **options)
    assert [progress.done for progress in steps] == [2, 3]


def test_a_detector_guides(builtin):
    detector = load_detector(file := STORED / "detector-1.safetensors")
    assert (header(file)["version"], header(file)["checksum"]) == ("1", checksum(detector))
    with guide(builtin, detector=detector) as guidance:
        tiny.run(builtin, height=64, width=64, num_inference_steps=8, guidance_scale=3)
    assert guidance.reports[0].guided
    assert all(guidance.reports[0].boxes)


def test_an_evaluation_and_its_votes_open(tmp_path):
    study = Study(path := shutil.copytree(STORED / "evaluation-1", tmp_path / "evaluation"))
    assert study.begin() == 0
    assert (study.tally().votes, study.view("one")) == (2, {"number": 2, "done": 2, "total": 2})
    assert [study.view("one", number)["choice"] for number in (0, 1)] == ["left", "tie"]
    assert study.tally().rates["tie"].value == 0.5
    row = row_of(Folder.open(path), Arm("guided"), Moments())
    stored = json.loads((path / "figures.json").read_text())["rows"][1]
    assert asdict(row) == stored | {"tasks": {}, "overall": None}
