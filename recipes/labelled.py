"""Read labelled prompts. `recipes/labels/README.md` gives the format.

python -m recipes.labelled FILE ...    # names each line that does not fit its prompt
"""

import json
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bentwood.prompts.words import Word, words_of

SHARED = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Subject:
    head: Word
    words: frozenset[Word]
    plural: bool
    main: bool  # else it is a real thing that a parser may leave out


@cache
def _public(name: str) -> list[str] | dict[int, str]:
    if name == "coco":
        notes = json.loads((SHARED / "coco/captions_val2017.json").read_text())["annotations"]
        return {note["id"]: note["caption"] for note in notes}
    files = {"parti": "PartiPrompts.tsv", "dpg": "dpg_bench.jsonl", "pick": "pick_a_pic_sample.txt"}
    lines = (SHARED / "prompts" / files.get(name, f"{name}_val.txt")).read_text().splitlines()
    return [json.loads(x)["prompt"] if name == "dpg" else x.split("\t")[0] for x in lines]


def prompt_of(key: str) -> str:
    """`@parti:12` is a public prompt, read in place; anything else is the prompt itself."""
    public = re.fullmatch(r"@(\w+):(\d+)", key)
    return _public(public[1])[int(public[2])] if public else key.replace("\\n", "\n")


def _subject(label: str, words: list[Word], taken: set[Word]) -> Subject:
    found, head, plural, after = [], None, False, 0
    for part in label.removeprefix("?").split(" + "):
        part, _, nth = part.partition(" #")
        texts = [word for word in words_of(part) if not word.is_mark]
        runs = [words[i : i + len(texts)] for i in range(len(words))]
        runs = [run for run in runs if [w.text for w in run] == [t.text for t in texts]]
        runs = runs[int(nth) - 1 : int(nth)] if nth else runs
        runs = [run for run in runs if taken.isdisjoint(run)]
        if not (texts and runs):
            raise ValueError(f"{part!r} is not in the prompt, or is already taken")
        run = next((run for run in runs if run[0].start >= after), runs[-1])
        for text, word in zip(texts, run, strict=True):
            if part[text.end :].startswith("*"):
                head, plural = head or word, plural or part[text.end :].startswith("**")
        found, after = found + run, run[-1].end
        taken.update(run)
    if head is None:
        raise ValueError(f"{label!r} has no * on its head noun")
    return Subject(head, frozenset(found), plural, not label.startswith("?"))


def read_line(line: str) -> tuple[str, list[Subject]]:
    key, labels = line.rsplit("=>", 1)
    prompt, taken = prompt_of(key.strip()), set()
    words = [word for word in words_of(prompt) if not word.is_mark]
    return prompt, [_subject(x.strip(), words, taken) for x in labels.split(";") if x.strip()]


def lines_of(file: Path) -> list[str]:
    return [x for x in file.read_text().splitlines() if x.strip() and not x.startswith("#")]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for line in lines_of(Path(name)):
            try:
                read_line(line)
            except (ValueError, LookupError) as error:
                print(f"{name}: {line[:60]}: {error}")
