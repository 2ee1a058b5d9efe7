"""The docs' examples run. A block marked `sh` or `python` needs no download."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import typer
from PIL import Image

import bentwood
from bentwood import load_bend, parse
from bentwood.cli.app import app
from bentwood.core.devices import seeded
from bentwood.models.card import FOLDER
from bentwood.training.bends import presets
from bentwood.training.bends.default import DefaultRecipe
from bentwood.training.bends.material import MaterialRecipe
from bentwood.training.detectors import recipe as detector_recipe
from recipes.detector import write_coco
from tests.fixtures.inputs import ROOT, write_sound

PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
OUTCOMES = {
    "README": "guidance.reports[0].guided and glass.part == 'vae.decoder'",
    "guiding": "report.guided and all(report.boxes)",
    "bending": "len(load_bend('chain.safetensors').stages) == len(guidance.reports[0].bent) == 2",
    "photographs": "bent.size == (64, 64)",
    "loras": "len(guidance.reports[0].adapted) == 2",
    "detectors": "guidance.reports[0].guided",
    "evaluation": "outcome.report.exists()",
}


def blocks(page, kind):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return [block for own, block in found if own == kind]


def commands(page, kind):
    text = "".join(blocks(page, kind)).replace("\\\n", "").replace("$CLIP", "--critic clip")
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return [words[1:] for words in lines if words[:1] == ["bentwood"]]


@pytest.fixture
def desk(clip, monkeypatch, tmp_path):
    """The files that the examples name, and trainings of a few steps with a small critic."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(presets.PRESETS, "default", DefaultRecipe(critic=clip, steps=2))
    monkeypatch.setitem(presets.PRESETS, "material", MaterialRecipe(critic=clip, steps=2))
    monkeypatch.setitem(detector_recipe.PRESETS, "default", detector_recipe.Recipe(steps=16))
    shutil.copytree(FOLDER, "my-model")
    Path("prompts.txt").write_text("a red cat and a blue dog\na green pear and a white car")
    Path("prompts.csv").write_text("prompt,seed\na red cat and a blue dog,3")
    write_coco(Path("train2017"), 6, seed=0).rename("instances_train2017.json")
    for name in ("holiday.jpg", "sky.png", "left.png"):
        Image.linear_gradient("L").resize((64, 64)).save(name)
    write_sound(Path("song.mp3"), 2)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
@pytest.mark.slow
def test_the_python_runs(page, desk):
    names = {"load_bend": load_bend}
    with seeded(0, torch.device("cpu")):
        for example in blocks(page, "python"):
            exec(example, names)
    assert eval(OUTCOMES[page], names)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_the_commands_run(page, desk, cli):
    for words in commands(page, "sh"):
        printed, _ = cli(*words)
        assert printed, words
        assert words[0] in ("parse", "study") or Path(printed[-1]).is_file()


def test_the_other_commands_are_understood():
    others = [words for page in PAGES for words in commands(page, "")]
    assert len(others) > 10
    for words in others:
        command, rest = typer.main.get_command(app), words
        while hasattr(command, "commands"):
            command, rest = command.commands[rest[0]], rest[1:]
        command.make_context("bentwood", rest)


def test_the_table_of_prompts_is_true():
    table = PAGES["guiding"].read_text().split("| Prompt | Objects |\n|---|---|\n")[1]
    rows = [row.strip("| ").split(" | ") for row in table.split("\n\n")[0].splitlines()]
    assert rows
    for prompt, objects in rows:
        assert "; ".join(obj.text for obj in parse(prompt)) == objects


def test_the_papers_steps_name_real_functions():
    rows = re.findall(
        r"^\| (?:Guidance|Bending) \|.*\|(.*)\|$", PAGES["architecture"].read_text(), re.M
    )
    assert len(rows) > 10
    for file, name in re.findall(r"`(?:(\S+\.py): )?(\w+)`", "".join(rows)):
        if file:
            tree = ast.parse((Path(bentwood.__file__).parent / file).read_text())
        assert name in [getattr(node, "name", None) for node in tree.body]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        if target.startswith("https://arxiv.org/abs/"):
            continue
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists()
        titles = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
