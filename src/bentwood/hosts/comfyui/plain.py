"""The short way through a UNet's cross-attention. Its result is the stock one, bit for bit.

It is taken with ComfyUI's PyTorch attention, until another node has a hand in these layers. From
then on the run keeps ComfyUI's own code, under `CrossTap`'s hooks.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import comfy.ops
import torch
from comfy.ldm.modules import attention
from comfy.patcher_extension import WrappersMP, get_all_wrappers
from torch import Tensor

from bentwood.core.hooks import shadowed
from bentwood.detection.attention import Attention, join_heads
from bentwood.hosts.comfyui.taps import OVERRIDE, CrossTap, Listener
from bentwood.hosts.cross_attention import Projections, is_bare


def _is_stock(module: Any) -> bool:
    """Whether its `forward` is ComfyUI's own, and calls torch's kernel."""
    own = getattr(module.forward, "__globals__", None) is vars(attention)
    return own and attention.optimized_attention is attention.attention_pytorch


def _is_fixed(layer: Any) -> bool:
    return type(layer).__module__ == comfy.ops.__name__ and not layer.weight_function


class PlainTap(CrossTap):
    def __init__(self, listen: Callable[[str], Listener | None], model: Any) -> None:
        super().__init__(listen)
        self._model, self._projections = model, Projections(_is_fixed)
        self._hook: Callable[[], Any] | None = None  # puts the hooks on, if they are not yet
        self._last: tuple[Tensor, Tensor, Any] | None = None  # as given, as cast, and its stamp

    @contextmanager
    def attached(self, modules: Mapping[str, Any]) -> Iterator[None]:
        with ExitStack() as stack:
            self._hook = partial(stack.enter_context, super().attached(modules))
            if all(map(_is_stock, modules.values())):
                for name, module in modules.items():
                    forward = partial(self._forward, name, module, module.forward)
                    stack.enter_context(shadowed(module, "forward", forward))
            else:
                self._give_way()
            try:
                yield
            finally:
                self._hook = self._last = None

    def _give_way(self) -> None:
        if self._hook:
            self._hook()
            self._hook = self._last = None

    def begin_pass(self, options: dict[str, Any]) -> dict[str, Any]:
        """A wrapper around the denoiser may still add patches."""
        options = super().begin_pass(options)
        if self._patched or get_all_wrappers(WrappersMP.DIFFUSION_MODEL, options):
            self._give_way()
        return options

    def text_for(self, text: Tensor, device: torch.device) -> Tensor:
        """ComfyUI joins and casts the text anew for each pass. This gives the last one again.

        The two are compared on the CPU, where ComfyUI keeps them unless it runs with `--gpu-only`.
        """
        model = self._model
        if not (self._hook and text.is_cpu and model.current_patcher.current_hooks is None):
            return text  # hooks change the weights from pass to pass
        weights = model.current_weight_patches_uuid
        if self._last:
            given, cast, stamp = self._last
            if stamp == (weights, cast._version) and torch.equal(text, given):
                return cast
        with torch.inference_mode(False):  # so that it counts the changes made to it in place
            cast = text.to(device, model.manual_cast_dtype or model.get_dtype(), copy=True)
        self._last = text.clone(), cast, (weights, cast._version)
        return cast

    def _forward(
        self, name: str, module: Any, stock: Any, pixels: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        text, options = kwargs.get("context"), kwargs.get("transformer_options")
        usual = not args and len(kwargs) == 3 and kwargs.get("value", pixels) is None
        if not (self._hook and usual and options and text is not None) or OVERRIDE in options:
            self._give_way()
            return stock(pixels, *args, **kwargs)
        query, key, value = self._projections.of(module, pixels, text)
        run = partial(comfy.ops.scaled_dot_product_attention, query, key, value)
        if listener := self._listen(name):
            output = listener(Attention(query, key, value, None, key.shape[-1] ** -0.5, run))
        else:
            output = run()
        last = module.to_out  # a projection, and a dropout that does nothing
        return (last[0] if is_bare(last) else last)(join_heads(output))
