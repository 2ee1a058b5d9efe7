"""See, and replace, the result of an attention module's `scaled_dot_product_attention` call.

The module keeps its own processor, so LoRA, IP-Adapter and fused projections work as they did.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bentwood.core.errors import UnsupportedError

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")
ALIGNMENT = 8  # the fused kernels need one width for all three, and a multiple of this


@dataclass(frozen=True)
class Attention:
    """One attention call that is yet to run, as (rows, heads, positions, channels) tensors."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    scale: float
    output: Callable[[], Tensor]  # runs it as it was called
    pixels: slice = field(default_factory=lambda: slice(None))  # among the queries
    text: slice = field(default_factory=lambda: slice(None))  # among the keys

    @property
    def joint(self) -> bool:
        return self.pixels != slice(None)

    def split(self, projected: Tensor) -> Tensor:
        """Other keys (rows, tokens, channels), divided among this call's heads."""
        return projected.unflatten(-1, (self.key.shape[1], -1)).transpose(1, 2)

    def _bias(self, rows: slice | Tensor) -> Tensor | None:
        return None if self.bias is None else self.bias.expand(len(self.query), -1, -1, -1)[rows]

    def logits(self, rows: slice | Tensor, key: Tensor | None = None) -> Tensor:
        """(rows, heads, pixels, tokens) in float32. The mask is for the text's own keys only."""
        bias = self._bias(rows) if key is None else None
        key = self.key[:, :, self.text][rows] if key is None else key
        logits = self.query[:, :, self.pixels][rows].float() @ (key.float() * self.scale).mT
        if bias is None:
            return logits
        bias = bias.expand(-1, -1, self.query.shape[2], -1)[:, :, self.pixels, self.text]
        return logits.where(bias, -torch.inf) if bias.dtype == torch.bool else logits + bias

    def of_rows(self, rows: Tensor) -> Tensor:
        """The stock output of some rows."""
        parts = self.query[rows], self.key[rows], self.value[rows]
        return F.scaled_dot_product_attention(*parts, self._bias(rows), scale=self.scale)

    def at(self, queries: Tensor) -> "Attention":
        """This call, for some of its queries."""
        bias = self._bias(slice(None))
        bias = bias if bias is None or bias.shape[2] == 1 else bias[:, :, queries]
        return replace(self, query=self.query[:, :, queries], bias=bias)

    def widened(self, rows: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
        """Some rows' output, and that for `more` channels of values."""
        width, added = self.query.shape[-1], -(-more.shape[-1] // ALIGNMENT) * ALIGNMENT
        query, key, value = (F.pad(x[rows], (0, added)) for x in (self.query, self.key, self.value))
        value[..., width : width + more.shape[-1]] = more
        output = F.scaled_dot_product_attention(
            query, key, value, self._bias(rows), scale=self.scale
        )
        return output[..., :width], output[..., width : width + more.shape[-1]]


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


class Tap:
    """Hooks on attention modules. Before each call, `listen(name)` may give a listener for it."""

    def __init__(
        self, modules: Mapping[str, nn.Module], listen: Callable[[str], Listener | None]
    ) -> None:
        self._names = {module: name for name, module in modules.items()}
        self._listen = listen
        self._mode: _FirstCall | None = None
        self._hooks = ExitStack()

    def __enter__(self) -> None:
        for module in self._names:
            self._hooks.enter_context(module.register_forward_pre_hook(self._before))
            self._hooks.enter_context(module.register_forward_hook(self._after, always_call=True))

    def __exit__(self, *_: object) -> None:
        self._leave()
        self._hooks.close()

    def _leave(self) -> None:
        if self._mode is not None:
            self._mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            self._mode = None

    def _before(self, module: nn.Module, _: Any) -> None:
        self._leave()  # Ctrl-C skips even the hooks that are always called
        if listener := self._listen(self._names[module]):
            self._mode = _FirstCall(listener)
            self._mode.__enter__()  # type: ignore[no-untyped-call]

    def _after(self, module: nn.Module, _: Any, output: Any) -> None:
        missed = self._mode is not None and not self._mode.met
        self._leave()
        if missed and output is not None:
            raise UnsupportedError(
                f"Guidance cannot see into {type(module.processor).__name__}; turn attention "
                "slicing and xformers off, and keep diffusers' native attention backend."
            )
