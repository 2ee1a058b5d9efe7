"""The parser's mistakes on the public prompt sets: `python -m tests.parser_scores`."""

import json
import re
from pathlib import Path

from bentwood import parse

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[2] / "shared" / "data"


def bag(text):
    return sorted(set(re.findall(r"\w+", text.lower())) - {"and"})


def found(prompt):
    return [(obj.noun.lower().split()[-1], bag(obj.text)) for obj in parse(prompt)]


def labelled(label):
    """A label's head noun, which is starred or last, and its words."""
    starred = re.search(r"(\w+)\*", label)
    return (starred[1] if starred else label.split()[-1], bag(label))


def geneval():
    for line in (SHARED / "prompts/geneval_evaluation_metadata.jsonl").read_text().splitlines():
        case = json.loads(line)
        # The gold classes are singular, and a position prompt lists them out of order.
        labels = []
        for thing in case["include"]:
            stem = thing["class"].removesuffix("fe") if thing["count"] > 1 else thing["class"]
            ending = r"\w*" if thing["count"] > 1 else ""
            typed = re.search(rf"\b{thing.get('color', '')} ?{stem}{ending}\b", case["prompt"])
            labels.append((typed.start(), typed[0].strip()))
        yield case["prompt"], [labelled(label) for _, label in sorted(labels)]


def cc500():
    for line in (SHARED / "prompts/CC-500.txt").read_text().splitlines()[:432]:
        yield line, [labelled(half.split(maxsplit=1)[1]) for half in line.split(" and ")]


def coco(labels="coco_objects.txt"):
    notes = json.loads((SHARED / "coco/captions_val2017.json").read_text())["annotations"]
    captions = {note["id"]: note["caption"] for note in notes}
    for line in (DATA / labels).read_text().splitlines():
        if not line.startswith("#"):
            key, _, objects = line.partition(":")
            yield captions[int(key)], [labelled(o) for o in objects.split(";") if o.strip()]


def mistakes(cases):
    cases = list(cases)
    return [prompt for prompt, expected in cases if found(prompt) != expected], len(cases)


def tag_mistakes():
    prompts = (DATA / "tag_prompts.txt").read_text().splitlines()
    return [prompt for prompt in prompts if len(parse(prompt)) != 1], len(prompts)


if __name__ == "__main__":
    scores = {
        "GenEval": mistakes(geneval()),
        "CC-500": mistakes(cc500()),
        "COCO": mistakes(coco()),
        "COCO, unseen": mistakes(coco("coco_objects_unseen.txt")),
        "Tags": tag_mistakes(),
    }
    for name, (wrong, total) in scores.items():
        print(f"{name}: {total - len(wrong)} of {total}")
        for prompt in wrong:
            print("   ", prompt.strip(), "->", [obj.text for obj in parse(prompt)])
