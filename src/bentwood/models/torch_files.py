"""Read what `torch.save` wrote, and run nothing that it names.

Before version 1.6 it wrote five pickles in a row and then the values, as it still does for a tensor
inside another pickle. Torch 2.16 opens that format only with no restriction, so it is read here.
"""

import io
import math
import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

MAGIC, ZIP = 0x1950A86A20F9469CFC6C, b"PK\x03\x04"
CALLBACK = "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"
STORAGES = {
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.BoolStorage": torch.bool,
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.ShortStorage": torch.int16,
}


class CodeError(pickle.UnpicklingError):
    """A file names code that has no stand-in."""

    def __init__(self, name: str) -> None:
        self.name = repr(name[:80])
        super().__init__(f"it names {self.name}, which is never run; save its weights alone")


class _Callback:
    """Stands in for the trainer's object that Stable Diffusion's own .ckpt files hold."""


def _tensor(values: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    if math.prod(shape) > len(values):
        raise ValueError("a tensor is larger than its data")
    return values.as_strided(shape, strides, offset)


TENSORS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
}


def stand_in(name: str, functions: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """Each is new, since a pickle can set attributes of whatever it is given."""
    if name not in functions:
        raise CodeError(name)
    return lambda *arguments: functions[name](*arguments)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BufferedIOBase, storage: Callable[..., Tensor]) -> None:
        super().__init__(file, encoding="utf-8")
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        if (known := f"{module}.{name}") in STORAGES:
            return STORAGES[known]
        if known == CALLBACK:
            return type(name, (), {})
        return stand_in(known, TENSORS | {"collections.OrderedDict": OrderedDict})

    def persistent_load(self, pid: Any) -> Tensor:
        kind, dtype, key, _, count, view = pid
        if kind != "storage" or view:
            raise ValueError("it holds more than plain weights; save those alone")
        return self._storage(key, dtype, count)


def read_legacy(file: io.BufferedIOBase) -> Any:
    """What a file of the format before 1.6 holds. A storage comes as a flat tensor."""
    storages: dict[str, Tensor] = {}
    room = file.seek(0, io.SEEK_END)

    def storage(key: str, dtype: torch.dtype, count: int) -> Tensor:
        nonlocal room
        if key not in storages:
            if (room := room - count * dtype.itemsize) < 0:
                raise ValueError("it is cut short")
            storages[key] = torch.empty(count, dtype=dtype)
        return storages[key]

    file.seek(0)
    pickles = (_Reader(file, storage).load() for _ in range(5))
    if next(pickles) != MAGIC:
        raise ValueError("torch did not write it")
    _, _, content, keys = pickles
    if sorted(keys) != sorted(storages):
        raise ValueError("it lacks a tensor's values")
    for values in map(storages.__getitem__, keys):
        count, target = int.from_bytes(file.read(8), "little"), values.view(torch.uint8).numpy()
        if count != len(values) or file.readinto(target.data) != values.nbytes:
            raise ValueError("it is cut short")
    return content


def read_torch(path: Path, mmap: bool = False) -> Any:
    """Containers and tensors, on the CPU. With `mmap`, they are mapped if the format allows it."""
    with path.open("rb") as file:
        if file.read(len(ZIP)) != ZIP:
            return read_legacy(file)
    with torch.serialization.safe_globals([(_Callback, CALLBACK)]):
        try:
            return torch.load(path, "cpu", weights_only=True, mmap=mmap)
        except pickle.UnpicklingError as error:  # its text advises running the file
            if names := torch.serialization.get_unsafe_globals_in_checkpoint(path):
                raise CodeError(min(names)) from error
            raise ValueError("it holds more than plain weights; save those alone") from error
