"""An evaluation's images in the folders that the official scorers read."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bentwood.core.errors import InputError, check_choice
from bentwood.evaluation.cases import by_prompt
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.geneval import read_rules
from bentwood.evaluation.metrics.geneval_check import renamed
from bentwood.media.images import image_settings
from bentwood.prompts.weights import without_markup

LONGEST_NAME = 255  # bytes, on the usual file systems
UNNAMEABLE = re.compile(r'[_/\0\\<>:"|?*]' if os.name == "nt" else r"[_/\0]")

Told = dict[str, Any]  # an image's settings
Files = Iterator[tuple[str, int | str]]  # each name, with a case's index or a text


def geneval_files(cases: Sequence[Told]) -> Files:
    """A numbered folder for each line, with the line and its images."""
    lines = []
    for case in cases:
        if not case.get("geneval"):
            raise InputError(
                f"GenEval has no rules for {case['prompt'][:60]!r}; evaluate on its "
                "evaluation_metadata.jsonl, or on lines with an include."
            )
        rules = renamed(read_rules(json.dumps(case["geneval"])))
        lines.append(json.dumps(rules.as_json() | {"prompt": case["prompt"]}))
    for number, group in enumerate(by_prompt(lines)):
        yield f"{number:05}/metadata.jsonl", lines[group[0]]
        for sample, index in enumerate(group):
            yield f"{number:05}/samples/{sample:05}.png", index


def compbench_files(cases: Sequence[Told]) -> Files:
    """T2I-CompBench reads the prompt from the name. Its 3-in-1 needs a prompt's images in a row."""
    prompts = [without_markup(case["prompt"]) for case in cases]
    for number, index in enumerate(index for group in by_prompt(prompts) for index in group):
        name = f"{prompts[index]}_{number:06}.png"
        if (mark := UNNAMEABLE.search(prompts[index])) or len(name.encode()) > LONGEST_NAME:
            raise InputError(
                f"T2I-CompBench reads a prompt from a file's name, and {prompts[index][:60]!r} "
                f"{f'has a {mark[0]!r}' if mark else 'is too long'}; evaluate without that prompt."
            )
        yield f"samples/{name}", index


LAYOUTS: dict[str, Callable[[Sequence[Told]], Files]] = {
    "geneval": geneval_files,
    "compbench": compbench_files,
}


def _cases(folder: Folder, method: str) -> list[Told]:
    told = [image_settings(folder.image(i, Arm(method))) for i in range(folder.settings["count"])]
    if None in told:
        raise InputError(f"{folder.path} lacks images of {method}; run the evaluation again.")
    return [settings for settings in told if settings]


def _folder_names(methods: Sequence[str]) -> list[str]:
    names = [re.sub(r"[^\w+=,-]", "-", method)[:100] for method in methods]
    clash = len({name.casefold() for name in names}) < len(names)
    return [f"{number}-{name}" for number, name in enumerate(names)] if clash else names


def _write(folder: Folder, method: str, files: Files, target: Path) -> None:
    for name, content in files:
        (file := target / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_text(content)
        else:
            shutil.copyfile(folder.image(content, Arm(method)), file)


def export(evaluation: str | Path, layout: str, out: str | Path) -> list[Path]:
    """`export("eval", "geneval", "out")` writes a folder for each method, and returns them.

    Args:
        evaluation: the folder of a finished evaluation.
        layout: "geneval" or "compbench".
        out: a new or empty folder. Each method's appears in it whole or not at all.
    """
    check_choice("layout", layout, LAYOUTS)
    folder, out = Folder.open(evaluation), Path(out).expanduser()
    names = _folder_names(methods := folder.settings["method_order"])
    try:
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{out} is in the way; choose a new folder.")
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", out) as scratch:
            for name, method in zip(names, methods, strict=True):
                _write(folder, method, LAYOUTS[layout](_cases(folder, method)), Path(scratch, name))
            return [Path(scratch, name).rename(out / name) for name in names]
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}; choose another folder.") from error
