"""`bentwood export` and `bentwood measure`."""

import glob
import json
import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from bentwood import evaluate
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.export import compbench_files, export, geneval_files
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.measure import measure
from bentwood.evaluation.methods.imported import Imported
from bentwood.evaluation.report.figures import pairs
from bentwood.evaluation.sets import SETS
from bentwood.prompts.files import read_prompts
from tests.fixtures import tiny
from tests.fixtures.inputs import ROOT
from tests.fixtures.object_detectors import checkout, definitions
from tests.fixtures.probes import refused

CAT = {"class": "cat", "count": 1}
LINES = [
    {
        "tag": "counting",
        "include": [CAT | {"count": 2}],
        "exclude": [CAT | {"count": 3}],
        "prompt": "two cats",
    },
    {
        "tag": "position",
        "include": [CAT, {"class": "dog", "count": 1, "position": ["above", 0]}],
        "prompt": "A dog above a cat.",
    },
]
METHOD, NAME = "guided:start=900", "guided-start=900"
IN_ROWS = [0, 2, 1, 3]  # the cases, with each prompt's together


@pytest.fixture(scope="module")
def folder(builtin, tmp_path_factory):
    (file := tmp_path_factory.mktemp("lines") / "l.jsonl").write_text(json.dumps(LINES))
    options = {"methods": [METHOD], "critic": None, "num_inference_steps": 2}
    evaluate(builtin, cases_for(file, count=2), file.with_name("eval"), **options)
    return Folder.open(file.with_name("eval"))


def contents(folder, method):
    return [folder.image(index, Arm(method)).read_bytes() for index in IN_ROWS]


def test_genevals_layout(folder, cli, tmp_path):
    assert cli("export", folder.path, "--layout=geneval", "--out=g")[0] == ["g/plain", f"g/{NAME}"]
    for name, method in (("plain", "plain"), (NAME, METHOD)):
        lines = sorted(tmp_path.glob(f"g/{name}/0000[01]/metadata.jsonl"))
        assert [json.loads(file.read_text()) for file in lines] == LINES
        images = sorted(tmp_path.glob(f"g/{name}/0000[01]/samples/0000[01].png"))
        assert [file.read_bytes() for file in images] == contents(folder, method)
    assert "is in the way" in cli("export", folder.path, "--layout=geneval", "--out=g", code=1)[1]


def test_classes_get_the_names_that_geneval_knows():
    case = {"prompt": "a sofa", "geneval": {"include": [{"class": "sofa", "count": 1}]}}
    _, line = next(geneval_files([case]))
    assert json.loads(line)["include"] == [{"class": "couch", "count": 1}]


def test_compbenchs_layout(folder, tmp_path):
    samples = export(folder.path, "compbench", tmp_path)[1] / "samples"
    names = [f"{LINES[number // 2]['prompt']}_00000{number}.png" for number in range(4)]
    assert sorted(file.name for file in samples.iterdir()) == sorted(names)
    assert [(samples / name).read_bytes() for name in names] == contents(folder, METHOD)


@pytest.mark.parametrize("layout", ["geneval", "compbench"])
def test_an_export_reads_back_as_a_method(layout, folder, tmp_path):
    cases = cases_for(folder.path.with_name("l.jsonl"), count=2)
    files = Imported.open(export(folder.path, layout, tmp_path)[0], cases).files
    assert [files[cases[index]].read_bytes() for index in IN_ROWS] == contents(folder, "plain")


@pytest.mark.parametrize("prompt", ["a cat_dog", "../../a cat", "a cat and " * 30])
def test_a_prompt_that_a_name_cannot_hold(prompt):
    with refused("reads a prompt from a file's name"):
        list(compbench_files([{"prompt": prompt}]))


def test_a_failed_export_leaves_nothing(folder, tmp_path):
    with refused("GenEval has no rules for"):
        export(stored := ROOT / "tests/data/stored/evaluation-1", "geneval", tmp_path / "out")
    copy = Folder.open(shutil.copytree(folder.path, tmp_path / "copy"))
    copy.image(3, Arm(METHOD)).unlink()
    with refused("lacks images of guided"):
        export(copy.path, "geneval", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
    assert len(export(stored, "compbench", tmp_path / "out")) == 2


def test_genevals_own_reader_takes_the_export(folder, tmp_path):
    script, read = checkout("GENEVAL", "djghosh13/geneval") / "evaluation/evaluate_images.py", []
    pandas = pytest.importorskip("pandas")
    theirs = definitions(script, os=os, re=re, json=json, pd=pandas, torch=torch, Image=Image)
    theirs["evaluate_image"] = lambda file, line: read.append((file, line)) or {"file": file}
    exported = export(folder.path, "geneval", tmp_path / "out")[1]
    theirs["main"](SimpleNamespace(imagedir=str(exported), outfile=str(tmp_path / "r.jsonl")))
    files, lines = zip(*sorted(read), strict=True)
    assert list(lines) == [LINES[0]] * 2 + [LINES[1]] * 2
    assert [(exported / file).read_bytes() for file in files] == contents(folder, METHOD)


def test_compbenchs_own_readers_take_the_export(folder, tmp_path):
    root = checkout("T2I_COMPBENCH", "Karine-Huang/T2I-CompBench")
    exported = export(folder.path, "compbench", tmp_path / "out")[1]
    libraries = {"os": os, "json": json, "glob": glob, "np": np, "torch": torch, "Image": Image}
    # In spaCy's place, the whole prompt is one phrase.
    whole = SimpleNamespace(
        load=lambda _: lambda text: SimpleNamespace(noun_chunks=[SimpleNamespace(text=text)])
    )
    blip = definitions(root / "BLIPvqa_eval/BLIP_vqa.py", spacy=whole, **libraries)
    blip["Create_annotation_for_BLIP"](f"{exported}/samples/", tmp_path, 0)
    asked = json.loads((tmp_path / "vqa_test.json").read_text())
    assert [item["question"] for item in asked] == [f"{LINES[n // 2]['prompt']}?" for n in range(4)]
    assert [(exported / item["image"]).read_bytes() for item in asked] == contents(folder, METHOD)

    script = root / "UniDet_eval/experts/obj_detection/generate_dataset.py"
    unidet = definitions(script, Dataset=object, **libraries)["Dataset"](exported, lambda x: x)
    assert [unidet[n]["image_path"] for n in range(len(unidet))] == [i["image"] for i in asked]


@pytest.mark.slow
def test_compbenchs_prompts_keep_their_text_and_order():
    files = list(
        checkout("T2I_COMPBENCH", "Karine-Huang/T2I-CompBench").glob("examples/*/*_val.txt")
    )
    assert len(files) == 8
    for file in files:
        named = compbench_files([{"prompt": entry.prompt} for entry in read_prompts(file)] * 10)
        prompts = [name.removeprefix("samples/").split("_")[0] for name, _ in named]
        lines = [" ".join(line.split()) for line in file.read_text().splitlines()]
        assert sorted(prompts) == sorted(lines * 10), file
        assert "complex" not in file.name or prompts[::10] == lines


@pytest.fixture
def short_sets(monkeypatch):
    monkeypatch.setitem(SETS, "mro", (6, 1))


@pytest.mark.slow
def test_measure_stops_in_time_and_goes_on(cli, short_sets, tmp_path):
    args = "measure", "--model=builtin", "--critic=none", "--steps=4", "--batch=3", "--minutes=1e-9"
    cli(*args)
    assert Folder.open(tmp_path / "measure").settings["count"] == 3
    text = "\n".join(cli(*args)[0])
    assert text.startswith((tmp_path / "measure/summary.md").read_text())
    scores = list(pairs(Folder.open(tmp_path / "measure"), Arm("guided")))
    plain, guided = (np.mean([row[side]["right"] for row in scores]) for side in (1, 2))
    assert len(scores) == 6
    assert re.search(rf"Right \| {plain:.1%} .* \| {guided:.1%} ", text)
    assert re.search(rf"Gain.* \| {guided - plain:.1%} ", text)
    assert f"{np.mean([row[2]['seconds'] for row in scores]):.2f} |\n| Peak MB" in text
    assert f"torch {torch.__version__}" in text
    assert "minutes is 0" in cli(*args, "--minutes=0", code=1)[1]


@pytest.mark.slow
def test_the_summary_names_no_folder(clip, short_sets, tmp_path):
    (pipe := tiny.sdxl()).register_to_config(_name_or_path=str(tmp_path / "my-model"))
    options = {"critic": clip, "num_inference_steps": 2, "height": 16, "width": 16, "batch": 1}
    text = measure(pipe, tmp_path / "m", minutes=1e-9, **options).read_text()
    assert "my-model (StableDiffusionXLPipeline" in text
    assert "/" not in text
