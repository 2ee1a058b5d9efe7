"""Read one of NVIDIA's pickles as data.

Nothing that the file names is imported. Each name that such files use has a stand-in here, and any
other is refused. The source text that they carry for their classes stays a string.
"""

import io
import math
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.core.files import MOST_BYTES

_NUMBERS = ("b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")


class Record(dict[Any, Any]):
    """In place of an object: its items, and the arguments and state that would have built it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _refusal(code: str) -> InputError:
    return InputError(
        f"This pickle names {code}, which is no part of NVIDIA's StyleGAN2 files, so it was not "
        "run; if you trust it, load it with its own code in a factory."
    )


def _storage(content: bytes) -> Tensor:
    """Each storage is a pickle of its own, which torch would open with no restriction."""
    try:
        with warnings.catch_warnings(action="ignore"):
            storage = torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise _refusal("other code inside a tensor") from error
    return torch.empty(0, dtype=storage.dtype).set_(storage)


def _tensor(values: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    if math.prod(shape) > len(values):
        raise ValueError("a tensor is larger than its data")
    return values.as_strided(shape, strides, offset)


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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray.scalar": lambda dtype, content: _numbers(dtype, content).item(),
    "numpy.core.numeric._frombuffer": _buffer,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.storage._load_from_bytes": _storage,
    "torch_utils.persistence._reconstruct_persistent_obj": lambda description: description["state"],
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Each stand-in is new, since a pickle can set attributes of whatever it is given."""
        known = f"{module.replace('numpy._core.', 'numpy.core.')}.{name}"
        if known in _CLASSES:
            return type(name, (Record,), {})
        if known in _FUNCTIONS:
            return lambda *arguments: _FUNCTIONS[known](*arguments)
        raise _refusal(repr(f"{module}.{name}"[:100]))


def read_pickle(path: Path) -> Any:
    """Plain containers and tensors. A module is its `__dict__`, and another object a `Record`."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 2**30} GB; name a smaller file.")
    with path.open("rb") as file:
        return _Reader(file).load()
