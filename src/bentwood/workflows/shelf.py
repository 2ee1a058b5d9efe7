"""The bends, LoRAs and photographs that a studio offers. They lie in its folder, so they last."""

import hashlib
import operator
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.stage import Stage
from bentwood.core.errors import BentwoodError, InputError
from bentwood.core.files import atomic
from bentwood.core.runs import result_name

ENDING = ".safetensors"
NO_BEND = "No bend is chosen; choose, load or train one."


def readable(file: str | Path) -> str:
    """A kept file's name, without its digest."""
    return Path(file).stem.rpartition("-")[0].replace("-", " ")


def _stage_name(stage: Stage) -> str:
    targets = [target for target in stage.recipe.get("targets", ()) if target["weight"] > 0]
    name = ", ".join(str(target["text"]) for target in targets if "text" in target)
    name = name or getattr(stage.edit, "settings", {}).get("operation", "")
    return name if stage.strength == 1 or not name else f"{name} at {stage.strength:.2g}"


@dataclass(frozen=True)
class Shelved:
    file: str  # as a command names it
    bend: Bend
    checksum: str
    subjects: tuple[str, ...]  # the models that it fits

    @property
    def name(self) -> str:
        return " + ".join(_stage_name(stage) or readable(self.file) for stage in self.bend.stages)

    @property
    def recipe(self) -> dict[str, Any]:
        """Empty for a chain, and for a bend that was not trained."""
        return dict(self.bend.stages[0].recipe) if len(self.bend.stages) == 1 else {}

    @property
    def is_unfinished(self) -> bool:
        return self.recipe.get("done", 0) < self.recipe.get("steps", 0)

    @property
    def detail(self) -> str:
        """What tells it from another of the same name."""
        layers = ", ".join(dict.fromkeys(stage.layer.name for stage in self.bend.stages))
        if "done" not in self.recipe:
            return f"after {layers}"
        of = f" of {self.recipe['steps']}" * self.is_unfinished
        return f"{self.recipe['done']}{of} steps, after {layers}"


def _check_lora(file: Path) -> None:
    try:
        safe_open(file, "pt")
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file} is not a safetensors file; choose a LoRA's own.") from error


class Shelf:
    """`subjects_of` gives the models that a bend fits, and raises if there are none."""

    def __init__(
        self, folder: Path, shipped: Iterable[str], subjects_of: Callable[[Bend], tuple[str, ...]]
    ) -> None:
        self._folder, self._subjects_of = folder, subjects_of
        self.bends: dict[str, Shelved] = {}
        for file in [*shipped, *map(str, self._files("bends"))]:
            with suppress(BentwoodError):  # it may be for another model
                self.add(file)

    def _files(self, kind: str) -> list[Path]:
        files = filter(Path.is_file, (self._folder / kind).glob(f"[!.]*{ENDING}"))
        return sorted(files, key=lambda file: file.stat().st_mtime)

    @property
    def loras(self) -> dict[str, str]:
        """Each file's name."""
        return {str(file): readable(file) or file.stem for file in self._files("loras")}

    def bend_file(self, stem: str) -> Path:
        return self._folder / "bends" / f"{stem}{ENDING}"

    def thumbnail(self, shelved: Shelved) -> Path:
        return self._folder / "thumbnails" / f"{shelved.checksum[:16]}.png"

    def add(self, file: str | Path) -> Shelved:
        bend = load_bend(file)
        shelved = Shelved(str(file), bend, bend.checksum, self._subjects_of(bend))
        self.bends = self.bends | {shelved.file: shelved}  # other threads may be reading it
        return shelved

    def chosen(self, files: Iterable[str], *subjects: str) -> list[Shelved]:
        """Those of the files that are bends of these subjects, in order."""
        found = (self.bends[file] for file in files if file in self.bends)
        return [shelved for shelved in found if set(subjects) & set(shelved.subjects)]

    def save_chain(self, chain: Sequence[Shelved], strength: float) -> Shelved:
        bend = chained(chain).adjusted(strength)
        file = self.bend_file(result_name(chain_name(chain), {"checksum": bend.checksum}))
        if not file.exists():
            bend.save(file)
        return self.add(file)

    def take_bend(self, source: Path) -> Shelved:
        """A bend that is here already is not added again."""
        self._subjects_of(bend := load_bend(source))
        same = {shelved.checksum: shelved for shelved in self.bends.values()}.get(bend.checksum)
        return same or self.add(self.take("bends", source, ENDING))

    def take_lora(self, source: Path) -> Path:
        _check_lora(source)
        return self.take("loras", source, ENDING)

    def take(self, kind: str, source: Path, ending: str) -> Path:
        """Keep a copy, so that a command can name it."""
        with source.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
        file = self._folder / kind / f"{result_name(source.stem, {'content': content})}{ending}"
        with atomic(file) as scratch:
            shutil.copyfile(source, scratch)
        return file


def chained(chain: Sequence[Shelved]) -> Bend:
    if not chain:
        raise InputError(NO_BEND)
    return reduce(operator.add, (shelved.bend for shelved in chain))


def chain_name(chain: Sequence[Shelved]) -> str:
    return " + ".join(shelved.name for shelved in chain) or "no bend"
