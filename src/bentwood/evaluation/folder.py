"""An evaluation's folder. No file's name tells its method, so a study of it can be blind."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError
from bentwood.core.files import claimed, digest, save_json
from bentwood.core.runs import this_process
from bentwood.evaluation.cases import Case

VERSION = 1
INDEX, SUMMARY = "eval.json", "summary.md"
# What would be taken for the results of any other evaluation in the same folder.
OUTPUTS = ("report.html", "figures.csv", "figures.json", "pictures.csv", "votes.sqlite")
RESULTS = (*OUTPUTS, SUMMARY, "pictures/[!.]*", "scores/[0-9]*")


@dataclass(frozen=True)
class Arm:
    """A method at a guidance scale; None is the evaluation's own."""

    method: str
    scale: float | None = None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged; delete it and run the evaluation again.") from error


def _compared(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide an image or a score, each under its name for the user."""
    compared = {k: v for k, v in settings.items() if k not in ("source", "count", "methods")}
    for name, method in settings.get("methods", {}).items():
        compared[f"method {name}"] = {k: v for k, v in method.items() if k != "about"}
    return compared


@dataclass(frozen=True)
class Folder:
    path: Path
    settings: dict[str, Any]

    @classmethod
    def open(cls, path: str | Path) -> "Folder":
        if not (index := Path(path).expanduser() / INDEX).is_file():
            raise InputError(f"{path} holds no evaluation; name the --out of `bentwood eval`.")
        saved = read_json(index)
        if not isinstance(saved, dict) or saved.get("format") != "bentwood.eval":
            raise InputError(f"{index} is not bentwood's; choose another folder.")
        if saved["version"] > VERSION:
            raise InputError(f"{index} has format version {saved['version']}; upgrade bentwood.")
        return cls(index.parent, saved["settings"])

    @classmethod
    @contextmanager
    def claim(cls, path: Path, settings: Mapping[str, Any]) -> Iterator["Folder"]:
        """Begin an evaluation here, or go on with the same one. A launch's first process locks."""
        wanted, first = cls(path, json.loads(json.dumps(settings))), this_process().rank == 0
        with claimed(path / INDEX) if first else nullcontext():
            result = next((file for pattern in RESULTS for file in path.glob(pattern)), None)
            if not (path / INDEX).exists() and result:
                raise InputError(f"{result} is in the way; choose another folder.")
            found = _compared(cls.open(path).settings) if (path / INDEX).exists() else {}
            changed = [k for k, v in _compared(wanted.settings).items() if found.get(k) != v]
            if changed and found and (result or not first):
                raise InputError(
                    f"{path} holds an evaluation that differs in {', '.join(changed[:3])}; "
                    "repeat its settings, or choose another folder."
                )
            if changed:  # it is new, or failed before its first image
                for file in (wanted.memory, wanted.reference) if first else ():
                    file.unlink(missing_ok=True)
                wanted.save()
            yield wanted

    def save(self) -> None:
        content = {"format": "bentwood.eval", "version": VERSION, "settings": self.settings}
        save_json(self.path / INDEX, content)

    @property
    def memory(self) -> Path:
        return self.path / "scores" / "memory.json"

    @property
    def reference(self) -> Path:
        return self.path / "scores" / "reference.safetensors"

    def _stem(self, index: int, arm: Arm) -> str:
        return f"{index:05}-{digest({}, json.dumps([index, arm.method, arm.scale]))[:12]}"

    def image(self, index: int, arm: Arm) -> Path:
        return self.path / "pictures" / f"{self._stem(index, arm)}.png"

    def scores(self, index: int, arm: Arm) -> Path:
        return self.path / "scores" / f"{self._stem(index, arm)}.json"


def cases_digest(cases: list[Case]) -> str:
    running = ""
    for case in cases:
        running = digest({}, running + json.dumps(case.record()))
    return running
