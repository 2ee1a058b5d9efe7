import re
from pathlib import Path

from bentwood import load_bend, parse
from bentwood.bending.recipe import PRESETS, Recipe

GUIDE = (Path(__file__).parents[1] / "docs/guiding.md").read_text()
BENDING = (Path(__file__).parents[1] / "docs/bending.md").read_text()


def test_the_first_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], names)
    assert names["report"].guided
    assert all(names["report"].boxes)


def test_the_table_of_prompts_is_true():
    table = GUIDE.split("| Prompt | Objects |\n|---|---|\n")[1].split("\n\n")[0]
    rows = [row.strip("| ").split(" | ") for row in table.splitlines()]
    assert rows
    for prompt, objects in rows:
        assert "; ".join(obj.text for obj in parse(prompt)) == objects


def test_the_bending_examples_run(clip, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "default", Recipe(critic=clip, steps=2))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", BENDING, re.DOTALL):
        exec(example, names)
    assert len(names["images"]) == 8
    assert len(load_bend("chain.safetensors").stages) == 2
