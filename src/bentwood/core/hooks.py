"""Attach to a model for the length of a `with` block: stand-ins, hooks, and eager execution."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import nn

EAGER = "The model is compiled, which would skip the hooks, so it runs eagerly inside the block."


@contextmanager
def shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Stand in for one object's attribute."""
    had, before = name in vars(owner), vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        vars(owner).pop(name, None)
        if had:
            vars(owner)[name] = before


class Hook(partial[Any]):
    """A function of ours on a user's model. A deep copy of the model is the stock model."""

    __wrapped__: Callable[..., Any] = staticmethod(lambda *_: None)  # what it stands in for
    inherited = True  # whether that is the class's method

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return deepcopy(self.__wrapped__, memo)


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Stand in for one object's method with `wrapper(method, ...)`. Blocks may end in any order."""
    hook = Hook(lambda *args, **kwargs: wrapper(hook.__wrapped__, *args, **kwargs))
    hook.__wrapped__, hook.inherited = getattr(owner, name), name not in vars(owner)
    vars(owner)[name] = hook
    try:
        yield
    finally:
        above = vars(owner).get(name)
        while isinstance(above, Hook) and hook not in (above, above.__wrapped__):
            above = above.__wrapped__
        if above is hook and hook.inherited:
            del vars(owner)[name]
        elif above is hook:
            vars(owner)[name] = hook.__wrapped__
        elif isinstance(above, Hook):
            above.__wrapped__, above.inherited = hook.__wrapped__, hook.inherited


def named_layers(module: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """Its submodules, under the names that they have without `torch.compile`'s wrappers."""
    named = module.named_modules(prefix=prefix)
    return {n.replace("_orig_mod.", ""): m for n, m in named if n and not n.endswith("_orig_mod")}


class _Eager(Hook):
    """What was compiled, as it was written."""


@contextmanager
def eager(model: nn.Module) -> Iterator[bool]:
    """Run the model's compiled parts as they were written. Yields whether it has any."""
    attributes = [
        (part, name, value)
        for part in model.modules()
        for name, value in vars(part).items()
        if callable(value)
    ]
    compiled = any(isinstance(value, _Eager) for _, _, value in attributes)
    with ExitStack() as stack:
        for part, name, value in attributes:
            if isinstance(value, FunctionType) and hasattr(value, "_torchdynamo_orig_callable"):
                hook = _Eager(torch._dynamo.eval_frame.innermost_fn(value))
                hook.__wrapped__, compiled = value, True
                stack.enter_context(shadowed(part, name, hook))
        yield compiled
