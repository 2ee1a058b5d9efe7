"""Read one of NVIDIA's pickles as data.

Nothing that the file names is imported. Each name that such files use has a stand-in here, and any
other is refused. The source text that they carry for their classes stays a string.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.core.files import MOST_BYTES
from bentwood.models.torch_files import TENSORS, CodeError, read_legacy, stand_in

_NUMBERS = ("b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")


class Record(dict[Any, Any]):
    """In place of an object: its items, and the arguments and state that would have built it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _numbers(dtype: Record, content: bytes) -> Any:
    if (kind := dtype.arguments[0]) not in _NUMBERS:
        raise ValueError("an array holds something other than numbers")
    return np.frombuffer(content, np.dtype(kind).newbyteorder(dtype.state[1]))


def _buffer(content: bytes, dtype: Record, shape: Any, order: str) -> Record:
    """Protocol 5's form of an array, as the earlier ones have it."""
    record = Record()
    record.state = 1, shape, dtype, order == "F", content
    return record


def array(record: Record) -> Tensor:
    """The values of a pickled NumPy array."""
    _, shape, dtype, fortran, content = record.state
    values = _numbers(dtype, content).reshape(shape, order="F" if fortran else "C")
    return torch.from_numpy(values.astype(np.float32))


_CLASSES = {
    "builtins.set",
    "collections.OrderedDict",
    "dnnlib.tflib.network.Network",
    "dnnlib.util.EasyDict",
    "numpy.core.multiarray._reconstruct",
    "numpy.dtype",
    "numpy.ndarray",
}
_FUNCTIONS: dict[str, Callable[..., Any]] = TENSORS | {
    "numpy.core.multiarray.scalar": lambda dtype, content: _numbers(dtype, content).item(),
    "numpy.core.numeric._frombuffer": _buffer,
    "torch.storage._load_from_bytes": lambda content: read_legacy(io.BytesIO(content)),
    "torch_utils.persistence._reconstruct_persistent_obj": lambda description: description["state"],
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module.replace('numpy._core.', 'numpy.core.')}.{name}"
        return type(name, (Record,), {}) if known in _CLASSES else stand_in(known, _FUNCTIONS)


def read_pickle(path: Path) -> Any:
    """Plain containers and tensors. A module is its `__dict__`, and another object a `Record`."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 2**30} GB; name a smaller file.")
    try:
        with path.open("rb") as file:
            return _Reader(file).load()
    except CodeError as error:
        raise InputError(
            f"This pickle names {error.name}, which is no part of NVIDIA's StyleGAN2 files, so it "
            "was not run; if you trust it, load it with its own code in a factory."
        ) from error
