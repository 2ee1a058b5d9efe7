"""Atomic writes, and versioned weight files."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from bentwood.core.errors import InputError, first_line

MOST_BYTES = 4 * 2**30  # of a weights file


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}; choose another folder.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes `path`'s place only once it is whole."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Be the only run that works toward `path`. The lock ends with the process, however it ends."""
    path = path.resolve()
    file = path.with_name(f".{path.name}.lock")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file, blocking=False))
        except Timeout as error:
            raise InputError(
                f"Another run is writing {path}; wait for it, or choose another name."
            ) from error
        except OSError as error:
            raise _unwritable(path, error) from error
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, the lock removes it
                file.unlink()


def save_json(path: Path, content: Any, indent: int | None = None) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=indent))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """The SHA-256 of the text, and then of each key and its tensor's bytes, in key order."""
    sha = hashlib.sha256(text.encode())
    for key in sorted(tensors):
        sha.update(key.encode())
        sha.update(tensors[key].cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()


def save_weights(
    path: Path, kind: str, version: int, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> None:
    """Write a bentwood file of this kind and format version."""
    header = {"format": f"bentwood.{kind}", "version": str(version), **metadata}
    content = save({key: tensor.contiguous() for key, tensor in tensors.items()}, header)
    with atomic(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def unpacking(
    path: Path, kind: str, version: int, fields: Sequence[str]
) -> Iterator[tuple[dict[str, Tensor], list[Any]]]:
    """A file's tensors and JSON fields. Whatever fails in putting them together is damage."""
    tensors, metadata = load_weights(path, kind, version)
    try:
        if metadata["checksum"] != digest(tensors, "".join(metadata[name] for name in fields)):
            raise ValueError("its checksum is wrong")
        yield tensors, [json.loads(metadata[name]) for name in fields]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)[:100]}); get a fresh copy."
        ) from error


def _check_header(path: Path, metadata: Mapping[str, str], kind: str, version: int) -> None:
    if metadata.get("format") != f"bentwood.{kind}" or not metadata.get("version", "").isdecimal():
        raise InputError(f"{path} is not a bentwood {kind} file; name one that is.")
    if int(metadata["version"]) > version:
        raise InputError(f"{path} has format version {metadata['version']}; upgrade bentwood.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 2**30} GB; name a smaller {kind}.")


def load_weights(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of a bentwood file of this kind, up to this format version."""
    if not path.is_file():
        raise InputError(f"There is no file {path}; check the path.")
    try:
        with safe_open(path, "pt") as file:
            _check_header(path, metadata := file.metadata() or {}, kind, version)
            return {key: file.get_tensor(key) for key in file.keys()}, metadata  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read {path}: it is not a whole safetensors file ({first_line(error)}); "
            f"name a {kind}'s own file, or get a fresh copy."
        ) from error
