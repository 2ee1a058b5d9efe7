import re
from pathlib import Path

from bentwood import parse

GUIDE = (Path(__file__).parents[1] / "docs/guiding.md").read_text()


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
