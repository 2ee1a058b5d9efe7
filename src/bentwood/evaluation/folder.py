"""An evaluation's folder. No file's name tells its method, so a study of it can be blind."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError
from bentwood.core.files import digest, save_json
from bentwood.evaluation.cases import Case

VERSION = 1
INDEX = "eval.json"
OUTPUTS = ("report.html", "figures.csv", "figures.json", "pictures.csv")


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
    def claim(cls, path: Path, settings: Mapping[str, Any]) -> "Folder":
        """Begin an evaluation here, or go on with the same one."""
        content = {"format": "bentwood.eval", "version": VERSION, "settings": settings}
        taken = [name for name in (*OUTPUTS, "pictures", "scores") if (path / name).exists()]
        if not (path / INDEX).exists():
            if taken:
                raise InputError(f"{path / taken[0]} is in the way; choose another folder.")
            save_json(path / INDEX, content)
        folder, wanted = cls.open(path), json.loads(json.dumps(settings))
        if changed := [key for key in wanted if folder.settings.get(key) != wanted[key]]:
            if not (path / "pictures").exists():  # it failed before its first image
                for file in (folder.memory, folder.reference):
                    file.unlink(missing_ok=True)
                save_json(path / INDEX, content)
                return cls.open(path)
            raise InputError(
                f"{path} holds an evaluation that differs in {', '.join(changed[:3])}; "
                "repeat its settings, or choose another folder."
            )
        return folder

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
        running = digest({}, running + json.dumps(asdict(case)))
    return running
