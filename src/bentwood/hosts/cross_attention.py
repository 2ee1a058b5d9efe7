"""Plain cross-attention in few calls, which pays for most of guidance beside a fast GPU.

It is for a module with `heads`, `to_q`, `to_k` and `to_v`, as diffusers' and ComfyUI's are. The
text is the same at every step, so its keys and values are projected once.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from bentwood.detection.attention import split_heads


def is_bare(module: nn.Module) -> bool:
    """Whether nothing waits for its call, or stands in for it."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


class _Known(dict[Any, Any]):
    """One text's version, key and value, by module. A plain dict takes no weak reference."""


class Projections:
    def __init__(self, is_fixed: Callable[[Any], bool]) -> None:
        """`is_fixed` tells whether a layer's weights stay as they are while a text is in use."""
        self._is_fixed = is_fixed
        self._texts: Any = WeakTensorKeyDictionary()  # too slow to ask in every layer
        self._text: Callable[[], Tensor | None] = lambda: None  # the last, and what is known of it
        self._known: Any = None

    def of(self, module: Any, pixels: Tensor, text: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The query, key and value, by head. A text that was changed in place is a new one."""
        query = split_heads(module.to_q(pixels), module.heads)
        if self._text() is not text:
            self._text = weakref.ref(text)
            self._known = weakref.proxy(self._texts.setdefault(text, _Known()))
        version = 0 if text.is_inference() else text._version
        seen, key, value = self._known.get(module, (None, None, None))
        if seen != version:
            layers = module.to_k, module.to_v
            key, value = (split_heads(layer(text), module.heads) for layer in layers)
            fixed = all(is_bare(layer) and self._is_fixed(layer) for layer in layers)
            if fixed and not torch.is_grad_enabled():
                self._known[module] = version, key, value
        return query, key, value
