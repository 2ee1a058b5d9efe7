"""A digest of what a user's function will do, the same in every process."""

import hashlib
import re
import sysconfig
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property, partial
from inspect import getmodule, unwrap
from numbers import Number
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bentwood.core.files import digest
from bentwood.evaluation.methods.bytecode import INCIDENTAL, imported_code, instructions

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
_PLAIN = (NoneType, str, bytes, Number, range, slice, PurePath, Enum, torch.dtype, np.generic)


def innermost(function: Any) -> Any:
    """What decorators and `partial` have wrapped."""
    function = unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


class _Walk:
    """Follows the user's code to all that it names. Of an installed library it takes names only."""

    def __init__(self, function: Any) -> None:
        self._package = str(getattr(innermost(function), "__module__", "")).partition(".")[0]

    def _is_users(self, module: str | None, file: str | None) -> bool:
        if str(module).partition(".")[0] == self._package != "bentwood":
            return True
        if not file or file.startswith(("<frozen", "frozen", "built-in")):
            return False
        installed = {"site-packages", "dist-packages"} & {*Path(file).parts}
        return not installed and not any(map(Path(file).is_relative_to, _LIBRARIES))

    def _owns(self, kind: type) -> bool:
        return self._is_users(kind.__module__, getattr(getmodule(kind), "__file__", None))

    def _named(self, space: Mapping[str, Any], names: list[str], above: tuple[Any, ...]) -> Any:
        """The values of these names, and of the same names in the user's modules among them."""
        found = {name: space[name] for name in names if name in space}
        for name, value in found.items():
            inside = vars(value) if isinstance(value, ModuleType) and value not in above else {}
            if inside and self._is_users(value.__name__, inside.get("__file__")):
                found[name] = self._named(inside, names, (*above, value))
        return found

    def _function(self, function: FunctionType) -> list[Any]:
        if not self._is_users(function.__globals__.get("__name__"), function.__code__.co_filename):
            return [function.__qualname__, getattr(function, "__wrapped__", None)]
        code = list(instructions(function.__code__))
        reads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
        names = sorted({name for op, name in code if op in reads and not name.startswith("__")})
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {
            name: cell.cell_contents for name, cell in cells if not repr(cell).endswith("empty>")
        }
        used = {name for op, name in code if op in reads[:2] and name in names}
        space = {name: value for name, value in function.__globals__.items() if name in used}
        return [
            code,
            function.__defaults__,
            function.__kwdefaults__,
            self._named(space | closure, sorted({*names, *closure}), ()),
            imported_code(code, Path(function.__code__.co_filename), self._is_users),
        ]

    def _object(self, value: Any) -> list[Any]:
        state = dict(getattr(value, "__dict__", {}))
        state |= {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        if isinstance(value, nn.Module):
            weights = ("_parameters", "_buffers", "_modules")
            return [type(value), {k: v for k, v in state.items() if k[0] != "_" or k in weights}]
        is_data = is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)
        if is_data or self._owns(type(value)):
            return [type(value), state]
        config = state.get("_internal_dict", {})  # of a scheduler or a pipeline
        options = {key: config[key] for key in sorted(config) if key[0] != "_"}
        return [type(value), state.get("__wrapped__"), options]

    def parts(self, value: Any) -> list[Any]:
        match value:
            case Tensor():
                held = None if value.is_meta else digest({"": value.detach()})
                return [tuple(value.shape), held]
            case np.ndarray():
                return [value.shape, value.tolist() if value.dtype == object else value.tobytes()]
            case Mapping() | list() | tuple() if self._owns(type(value)):
                items = dict(value) if isinstance(value, Mapping) else list(value)
                return [*self._object(value), items]
            case Mapping():
                return [part for item in value.items() for part in item]
            case list() | tuple():
                return list(value)
            case set() | frozenset():
                return sorted(value, key=repr)
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case re.Pattern():
                return [value.pattern, value.flags]
            case type() if self._owns(value):
                members = {k: v for k, v in vars(value).items() if k not in INCIDENTAL}
                return [value.__bases__, members]
            case type() | ModuleType() | BuiltinFunctionType():
                return [value.__name__]
        return self._object(value)


def fingerprint(function: Any) -> str:
    """Of its code, and of the user's functions, classes, values and tensors that it can reach."""
    walk, sha, left = _Walk(function), hashlib.sha256(), [function]
    seen: dict[int, tuple[int, Any]] = {}  # it keeps each value, so that no id is used again
    while left:
        if isinstance(value := left.pop(), _PLAIN):
            sha.update(f"{value!r}\0".encode(errors="backslashreplace"))
        elif id(value) in seen and not isinstance(value, tuple | frozenset):
            sha.update(f"again {seen[id(value)][0]}\0".encode())
        else:
            if not isinstance(value, tuple | frozenset):  # Python shares equal ones, or does not
                seen[id(value)] = len(seen), value
            left += (parts := walk.parts(value))
            sha.update(f"{type(value).__name__} {len(parts)}\0".encode())
    return sha.hexdigest()
