"""See, and replace, the result of an attention module's `scaled_dot_product_attention` call.

The module keeps its own processor, so LoRA, IP-Adapter and fused projections work as they did.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import Hook
from bentwood.detection.attention import Attention

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")


Listener = Callable[[Attention], Tensor]


class _FirstCall(TorchFunctionMode):
    """Meets the first attention call. Later ones, such as IP-Adapter's, are not about the text."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener = listener
        self.met = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.met or func is not F.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        self.met, run = True, partial(func, *args, **(kwargs or {}))
        given = dict(zip(_PARAMETERS, args, strict=False)) | (kwargs or {})
        query, key, value = given["query"], given["key"], given["value"]
        scale, device = given.get("scale") or query.shape[-1] ** -0.5, query.device.type
        if torch.is_autocast_enabled(device):  # the stock call keeps it, and the listener does not
            dtype = torch.get_autocast_dtype(device)
            query, key, value = (x.to(dtype) for x in (query, key, value))
            run = torch.autocast(device, dtype)(run)
        with torch.autocast(device, enabled=False):
            return self.listener(Attention(query, key, value, given.get("attn_mask"), scale, run))


@contextmanager
def tap(modules: Mapping[str, Any], listen: Callable[[str], Listener | None]) -> Iterator[None]:
    """Hook attention modules. Before each call, `listen(name)` may give a listener for it."""
    modes: dict[int, _FirstCall] = {}  # by thread, as torch keeps them

    def leave() -> bool:
        """Whether a listener was waiting in vain."""
        if mode := modes.pop(threading.get_ident(), None):
            mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        return bool(mode and not mode.met)

    def before(name: str, *_: Any) -> None:
        leave()  # Ctrl-C skips even the hooks that are always called
        if listener := listen(name):
            modes[threading.get_ident()] = mode = _FirstCall(listener)
            mode.__enter__()  # type: ignore[no-untyped-call]

    def after(module: Any, _: Any, output: Any) -> None:
        if leave() and output is not None:
            raise UnsupportedError(
                f"Guidance cannot see into {type(module.processor).__name__}; turn attention "
                "slicing and xformers off, and keep diffusers' native attention backend."
            )

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_pre_hook(Hook(before, name)))
            hooks.enter_context(module.register_forward_hook(Hook(after), always_call=True))
        hooks.callback(leave)
        yield
