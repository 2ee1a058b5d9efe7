"""What belongs to one browser tab: its folder, its bends, its boxes and its training."""

import operator
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from gradio.utils import get_upload_folder

from bentwood.bending.bend import Bend, load_bend
from bentwood.core.errors import InputError
from bentwood.core.files import atomic
from bentwood.core.runs import result_name
from bentwood.detection import Box
from bentwood.models import BUILTIN, SCENE_BENDS, SHIPPED_BENDS
from bentwood.studio.bench import Bench
from bentwood.workflows.background import BackgroundTraining


def served(file: Path) -> str:
    """A copy in the one folder that the server gives files from, under a name none can guess."""
    (folder := Path(get_upload_folder()) / secrets.token_hex()).mkdir(parents=True)
    return str(shutil.copy(file, folder))


class Tab:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.folder = bench.out / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self.bends: dict[str, tuple[str, Bend]] = {}  # by file: its subject, and itself
        self.boxes: dict[str, Box] = {}
        self.corner: tuple[float, float] | None = None  # of a box that is half placed
        self.image: Path | None = None  # the last guided one
        self.photo: Path | None = None
        self.training: BackgroundTraining | None = None
        for name in (*SHIPPED_BENDS, *SCENE_BENDS):
            with suppress(InputError):  # they fit the built-in models only
                self.add(f"{BUILTIN}:{name}")

    def add(self, file: str | Path) -> str:
        """Offer a bend, and return its subject."""
        subject = self._bench.subject_of(bend := load_bend(file))
        self.bends[str(file)] = subject, bend
        return subject

    def choices(self, subject: str) -> list[tuple[str, str]]:
        return [(Path(f).stem, f) for f, (kind, _) in self.bends.items() if kind == subject]

    def chain(self, files: Sequence[str]) -> Bend:
        if not files or not self.bends.keys() >= set(files):
            raise InputError("No bend is chosen; choose, load or train one.")
        return reduce(operator.add, (self.bends[file][1] for file in files))

    def saved(self, files: Sequence[str], strength: float) -> Path:
        """The chain as one file."""
        bend = self.chain(files).adjusted(strength)
        title = " ".join(Path(file).stem for file in files)
        bend.save(file := self.folder / f"{result_name(title, {'of': bend.checksum})}.safetensors")
        return file

    def keep(self, upload: str, check: Callable[[Path], Any]) -> Path:
        """Copy an upload that passes the check into the folder, so that a command can name it."""
        source = Path(upload)
        try:
            check(source)
        except InputError as error:
            raise InputError(str(error).replace(upload, source.name)) from error
        name = result_name(source.stem, {"upload": source.parent.name})  # a digest of its bytes
        with atomic(file := self.folder / f"{name}{source.suffix[:16]}") as scratch:
            shutil.copyfile(source, scratch)
        return file
