"""See, and replace, the attention inside diffusers' attention modules.

A module keeps its own processor, so LoRA, IP-Adapter and fused projections work as they did: its
`scaled_dot_product_attention` call is met. A processor that makes no such call has a twin that
does, for the calls that are listened to. Plain cross-attention takes a shorter way.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import shadowed, wrapped
from bentwood.detection.attention import Attention
from bentwood.hosts.diffusers.plain import PlainAttention
from bentwood.hosts.diffusers.twins import twin_of

_SPLITTING = {Tensor.view, Tensor.unflatten, Tensor.reshape}  # as into heads

Listener = Callable[[Attention], Tensor]


def _arguments(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *_: Any, **options: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, float | None]:
    return query, key, value, attn_mask, options.get("scale")


def _hear(listener: Listener, *args: Any, **kwargs: Any) -> Tensor:
    """Give the listener a call of `scaled_dot_product_attention` with these arguments."""
    run: Any = partial(F.scaled_dot_product_attention, *args, **kwargs)
    query, key, value, bias, scale = _arguments(*args, **kwargs)
    scale, device = scale or query.shape[-1] ** -0.5, query.device.type
    if not torch.is_autocast_enabled(device):
        return listener(Attention(query, key, value, bias, scale, run))
    dtype = torch.get_autocast_dtype(device)  # the stock call keeps it, and the listener does not
    query, key, value = (x.to(dtype) for x in (query, key, value))
    run = torch.autocast(device, dtype)(run)
    with torch.autocast(device, enabled=False):
        return listener(Attention(query, key, value, bias, scale, run))


class _FirstCall(TorchFunctionMode):
    """Meets the first attention call. Later ones, such as IP-Adapter's, are not about the text."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener, self.met, self.ran = listener, False, False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.scaled_dot_product_attention and not self.met:
            self.met = True
            return _hear(self.listener, *args, **(kwargs or {}))
        self.ran = self.ran or func in _SPLITTING
        return func(*args, **(kwargs or {}))


def _watch(module: Any, listener: Listener, run: Callable[[], Any]) -> Any:
    twin = twin_of(module.processor)
    swap = shadowed(module, "processor", twin) if twin else nullcontext()
    with swap, _FirstCall(listener) as mode:
        output = run()
    if mode.ran and not mode.met:  # a step cache runs no attention at all
        raise UnsupportedError(
            f"Guidance cannot see into {type(module.processor).__name__}, which does not call "
            "scaled_dot_product_attention; use one of diffusers' own attention processors."
        )
    return output


@contextmanager
def tap(modules: Mapping[str, Any], listen: Callable[[str], Listener | None]) -> Iterator[None]:
    """Before each call of a module, `listen(name)` may give a listener for it.

    Of two taps on one module, the earlier one's listener hears first.
    """
    plain = PlainAttention()

    def forward(name: str, module: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        # Another library may have wrapped this wrapper, which then outlives the block.
        if not (attached and (listener := listen(name))):
            return original(*args, **kwargs)
        if plain.takes(module, original, args, kwargs):
            return plain.run(module, partial(_hear, listener), *args, **kwargs)
        return _watch(module, listener, partial(original, *args, **kwargs))

    attached = True
    try:
        with ExitStack() as stack:
            for name, module in modules.items():
                stack.enter_context(wrapped(module, "forward", partial(forward, name, module)))
            yield
    finally:
        attached = False
