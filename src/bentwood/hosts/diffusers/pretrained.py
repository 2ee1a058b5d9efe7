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


def _variant(source: str, parts: Collection[str], dtype: torch.dtype) -> str | None:
    """The best weights that are on the disk; else the smallest download."""
    local = Path(source).is_dir()
    folder = Path(source) if local else Path(hf_hub_download(source, "model_index.json")).parent
    files = [file.relative_to(folder).as_posix() for file in folder.glob("*/*")]
    here = _variants(files, parts)
    with suppress(Exception):  # with no connection, the cache is all there is
        files += [] if local else list_repo_files(source)
    offered = _variants(files, parts)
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
    weightless = all(name.startswith(("tokenizer", "scheduler", "feature_")) for name in parts)
    if weightless and not Path(source).is_dir():  # diffusers would still fetch SDXL's spare VAE
        patterns = ["model_index.json", *(f"{name}/*" for name in parts)]
        source = snapshot_download(source, allow_patterns=patterns)
    variant = _variant(source, parts, dtype)
    return from_pretrained(diffusers.DiffusionPipeline, source, dtype, variant=variant, **given)
