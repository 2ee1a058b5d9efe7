"""Load a pipeline from a diffusers folder or the hub, with no more weights than it needs."""

import re
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import diffusers
import torch
from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download

from bentwood.core.devices import DTYPES
from bentwood.core.errors import UnsupportedError

_WEIGHTS = re.compile(
    r"(?P<part>\w+)/\w*model\w*(\.(?P<variant>\w+))?(-\d+-of-\d+)?\.(safetensors|bin)"
)


def part_classes(source: str) -> dict[str, Any]:
    """Each part's class, or None. diffusers imports the libraries named here, so check them."""
    index = diffusers.DiffusionPipeline.load_config(source)
    parts = {name: part for name, part in index.items() if isinstance(part, list) and part}
    for library, *_ in parts.values():
        if library not in (None, "diffusers", "transformers", "stable_diffusion"):
            raise UnsupportedError(
                f"{source} asks to import {library!r}; load it in Python and pass it to guide()."
            )
    return {name: part[-1] for name, part in parts.items()}


def _variants(files: Iterable[str], parts: Collection[str]) -> dict[str | None, set[str]]:
    """The parts that have weights of each variant; None stands for the full weights."""
    found: dict[str | None, set[str]] = {}
    for match in map(_WEIGHTS.fullmatch, files):
        if match and match["part"] in parts:
            found.setdefault(match["variant"], set()).add(match["part"])
    return found


def _located(source: str) -> tuple[Path, list[str]]:
    """Its folder, or the cache's; and the hub's files, if the hub answers."""
    if Path(source).is_dir():
        return Path(source), []
    folder = Path(hf_hub_download(source, "model_index.json")).parent
    with suppress(Exception):  # each of the hub's HTTP libraries has errors of its own
        return folder, list_repo_files(source)
    return folder, []


def _variant(
    folder: Path, remote: list[str], parts: Collection[str], dtype: torch.dtype
) -> str | None:
    """The best weights that are on the disk; else the smallest download."""
    files = [file.relative_to(folder).as_posix() for file in folder.glob("*/*")]
    here, offered = _variants(files, parts), _variants(files + remote, parts)
    own = next(name for name, value in DTYPES.items() if value == dtype)
    needed = set().union(*offered.values())
    whole = [name for name in (own, None, "fp16") if here.get(name) == needed]
    return [*whole, *(name for name in (own, "fp16", None, "bf16") if name in offered), None][0]


def from_pretrained(kind: Any, source: str, dtype: torch.dtype, **options: Any) -> Any:
    """diffusers 0.39 ignores `dtype` in silence, and later ones warn of `torch_dtype`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch_dtype", FutureWarning)
        return kind.from_pretrained(source, torch_dtype=dtype, **options)


def load_pretrained(source: str, dtype: torch.dtype, **given: Any) -> Any:
    """The `given` parts stand in for the source's, which are not downloaded."""
    classes = part_classes(source)
    given = {name: None for name, kind in classes.items() if not kind} | given  # as SD 3's T5
    parts = classes.keys() - given
    folder, remote = _located(source)
    if remote and not _variants(remote, parts):  # diffusers would still fetch SDXL's spare VAE
        patterns = ["model_index.json", *(f"{name}/*" for name in parts)]
        folder, remote = Path(snapshot_download(source, allow_patterns=patterns)), []
    given["variant"] = _variant(folder, remote, parts, dtype)
    where = source if remote else str(folder)  # offline, diffusers 0.39 wants every file cached
    pipe = from_pretrained(diffusers.DiffusionPipeline, where, dtype, **given)
    pipe.register_to_config(_name_or_path=source)
    return pipe
