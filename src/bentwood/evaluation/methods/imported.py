"""A folder of images that were made elsewhere, as a method."""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError
from bentwood.evaluation.cases import Case, by_prompt
from bentwood.evaluation.metrics.frechet import image_files
from bentwood.hosts.diffusers.sampling import Output
from bentwood.media.images import flattened, image_settings, open_image

MOST_PIXELS = 64e6


def _in_number_order(file: Path) -> list[str | int]:
    parts = re.split("([0-9]+)", file.as_posix())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _key(prompt: object) -> str:
    """File names lose a prompt's punctuation, have underscores for spaces, or split its accents."""
    text = unicodedata.normalize("NFC", str(prompt))
    return " ".join(re.findall(r"[^\W_]+", text.casefold())) or text


def _claims(file: Path) -> list[object]:
    """What may be its prompt: GenEval's metadata, its own settings, its name or its folder's."""
    if file.parent.name == "samples" and (line := file.parents[1] / "metadata.jsonl").is_file():
        try:
            return [json.loads(line.read_bytes())["prompt"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{line} has no prompt; write one line of GenEval's.") from error
    if prompt := (image_settings(file) or {}).get("prompt"):
        return [prompt]
    return [file.stem.rpartition("_")[0], file.stem, file.parent.name]


def _by_name(folder: Path, files: list[Path], cases: Sequence[Case]) -> dict[Case, Path]:
    """A prompt's cases take its images in order, unless an image tells its seed."""
    keys, named = {_key(case.prompt) for case in cases}, defaultdict(list)
    claims = {file: [_key(claim) for claim in _claims(file)] for file in files}
    for file, texts in claims.items():
        if key := next((text for text in texts if text in keys), None):
            named[key].append(file)
    if not named and all(len(texts) > 1 for texts in claims.values()):
        return {}
    seeds = {file: (image_settings(file) or {}).get("seed") for file in files}
    chosen = {}
    for case in cases:
        if own := [file for file in named[_key(case.prompt)] if seeds[file] == case.seed]:
            named[_key(case.prompt)].remove(own[0])
            chosen[case] = own[0]
    for case in (case for case in cases if case not in chosen):
        if not (left := named[_key(case.prompt)]):
            raise InputError(
                f"{folder} has too few images of {case.prompt[:80]!r}; add one, or use the "
                "prompts and the --count that they were made with."
            )
        chosen[case] = left.pop(0)
    return chosen


def _by_order(folder: Path, files: list[Path], cases: Sequence[Case]) -> dict[Case, Path]:
    if len(files) != len(cases):
        raise InputError(
            f"{folder} has {len(files):,} images for {len(cases):,} cases, and none names a "
            "prompt; give one for each case, or name them PROMPT_0.png."
        )
    order = (cases[i] for group in by_prompt([case.prompt for case in cases]) for i in group)
    return dict(zip(order, files, strict=True))


@dataclass(frozen=True)
class Imported:
    name: str
    files: Mapping[Case, Path]
    fingerprint: str

    @classmethod
    def open(cls, folder: Path, cases: Sequence[Case]) -> "Imported":
        """Every image is read here, so that a damaged one is met before any work is done."""
        if not (folder := folder.expanduser()).is_dir():
            raise InputError(f"There is no folder {folder}; check the path.")
        found = sorted(image_files(folder), key=_in_number_order)
        files = _by_name(folder, found, cases) or _by_order(folder, found, cases)
        sha = hashlib.sha256()
        for case in cases:
            open_image(files[case], most_pixels=MOST_PIXELS)
            sha.update(hashlib.sha256(files[case].read_bytes()).digest())
        return cls(folder.resolve().name, files, sha.hexdigest())

    def record(self) -> dict[str, Any]:
        about = f"Images made elsewhere, from the folder {self.name}."
        return {"about": about, "fingerprint": self.fingerprint}

    def generate(self, pipe: Any, cases: Sequence[Case], *_: Any, **__: Any) -> Output:
        images = [flattened(open_image(self.files[case]), "white") for case in cases]
        return Output(images, [False] * len(images), [])
