"""See, and replace, the attention of ComfyUI's modules, beside other nodes' patches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Attention, join_heads, split_heads

OVERRIDE = "optimized_attention_override"
_PARAMETERS = "q k v heads mask attn_precision skip_reshape skip_output_reshape".split()

Listener = Callable[[Attention], Tensor]


class Tap(ABC):
    def __init__(self, listen: Callable[[str], Listener | None]) -> None:
        """Before each call of a layer, `listen(name)` may give a listener for it."""
        self._listen = listen
        self._patched = False  # whether another node has a hand in this pass's attention

    @abstractmethod
    def _hooks(self, name: str, module: Any) -> Iterator[Any]: ...

    @abstractmethod
    def begin_pass(self, options: dict[str, Any]) -> dict[str, Any]:
        """The transformer options to run it with."""

    def text_for(self, text: Tensor, device: torch.device) -> Tensor:
        """The text to run a pass of the prompt with."""
        return text

    @contextmanager
    def attached(self, modules: Mapping[str, Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for name, module in modules.items():
                for hook in self._hooks(name, module):
                    stack.enter_context(hook)
            yield

    def _heard(self, listener: Listener, call: Attention) -> Tensor:
        """The correction is for plain attention, so its change is added to a patch's result."""
        if not self._patched:
            return listener(call)
        parts = call.query, call.key, call.value, call.bias
        plain = F.scaled_dot_product_attention(*parts, scale=call.scale)
        return call.output() + (listener(replace(call, output=plain.clone)) - plain)


class CrossTap(Tap):
    """Reads the projections, and edits the input of the last one.

    That works whatever runs in between. A patch such as IP-Adapter's bypasses both the module's
    forward and ComfyUI's attention override, and PixArt never reaches the override.
    """

    _projected: tuple[Tensor, ...] = ()

    def begin_pass(self, options: dict[str, Any]) -> dict[str, Any]:
        self._patched = OVERRIDE in options or "attn2" in options.get("patches_replace", ())
        return options

    def _hooks(self, name: str, module: Any) -> Iterator[Any]:
        if hasattr(module, "kv_linear"):
            heads, *inputs, last = module.num_heads, module.q_linear, module.kv_linear, module.proj
        else:
            heads, *inputs, last = (
                module.heads,
                module.to_q,
                module.to_k,
                module.to_v,
                module.to_out,
            )
        for index, layer in enumerate(inputs):
            yield layer.register_forward_hook(partial(self._note, index))
        yield last.register_forward_pre_hook(partial(self._edit, name, heads))

    def _note(self, index: int, _: Any, __: Any, output: Tensor) -> None:
        self._projected = (*self._projected[:index], output)

    def _edit(self, name: str, heads: int, _: Any, args: tuple[Tensor]) -> Tensor | None:
        projected, self._projected = self._projected, ()
        if not projected or (listener := self._listen(name)) is None:
            return None
        rows = len(projected[0])
        query, *text = (x.view(rows, -1, x.shape[-1]) for x in projected)  # PixArt's text is flat
        key, value = text if len(text) > 1 else text[0].chunk(2, -1)
        query, key, value = (split_heads(x, heads) for x in (query, key, value))
        call = Attention(
            query, key, value, None, key.shape[-1] ** -0.5, partial(split_heads, *args, heads)
        )
        return join_heads(self._heard(listener, call))


class JointTap(Tap):
    """Meets each block's first attention call. SD 3.5's second one is not about the text."""

    _block: str | None = None

    def begin_pass(self, options: dict[str, Any]) -> dict[str, Any]:
        self._patched = options.get(OVERRIDE) is not None
        return options | {OVERRIDE: partial(self._override, options.get(OVERRIDE))}

    def _hooks(self, name: str, module: Any) -> Iterator[Any]:
        yield module.register_forward_pre_hook(lambda *_: setattr(self, "_block", name))

    def _override(self, other: Any, kernel: Any, *args: Any, **kwargs: Any) -> Tensor:
        run = partial(partial(other, kernel) if other else kernel, *args, **kwargs)
        name, self._block = self._block, None
        if name is None or (listener := self._listen(name)) is None:
            return run()
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        heads, mask, by_head = given["heads"], given.get("mask"), given.get("skip_output_reshape")
        query, key, value = parts = [given[part] for part in "qkv"]
        if not given.get("skip_reshape"):  # SD 3's values come with a dimension of heads even so
            query, key, value = (split_heads(part.flatten(2), heads) for part in parts)
        if mask is not None and mask.ndim < 4:
            mask = mask[None, None] if mask.ndim == 2 else mask[:, None]
        scale = given.get("scale") or key.shape[-1] ** -0.5
        stock = run if by_head else lambda: split_heads(run(), heads)
        output = self._heard(listener, Attention(query, key, value, mask, scale, stock))
        return output if by_head else join_heads(output)
