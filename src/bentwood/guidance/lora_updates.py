"""What a LoRA or DoRA adds to each layer's output, apart from the model that it was loaded into."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import Hook, named_layers

Delta = Callable[[Tensor, Tensor], Tensor]  # from a layer's input and output, to what is added


@dataclass(frozen=True)
class Update:
    """The layer's weight W becomes W + scale * up @ down, and with DoRA, of these `magnitudes`."""

    down: Tensor
    up: Tensor
    scale: float
    bias: Tensor | None = None
    magnitudes: Tensor | None = None  # (outputs, 1), or (1, inputs) in older Kohya files
    weight: float = 1.0  # of the whole change
    dense: Callable[[Any], Tensor] = attrgetter("weight")  # gives a layer's W, however it is stored

    def _gains(self, layer: Any) -> Tensor:
        """DoRA's factor on each output or input channel."""
        assert self.magnitudes is not None
        if (weight := self.dense(layer).detach()).is_meta:
            raise UnsupportedError("Sequential offload hides what a DoRA needs; offload by model.")
        up, down = (x.flatten(1).to(weight.device, torch.float32) for x in (self.up, self.down))
        merged = (weight.float() + self.scale * (up @ down).view_as(weight)).movedim(self._axis, 0)
        return self.magnitudes.flatten().to(merged) / merged.flatten(1).norm(dim=1)

    @property
    def _axis(self) -> int:
        return int(self.magnitudes is not None and len(self.magnitudes) != len(self.up))

    @property
    def is_plain(self) -> bool:
        return self.down.ndim == 2 and self.bias is None and self.magnitudes is None

    def factors(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """`down` and `up`, with every scale in `up`."""
        return self.down.to(like), (self.up.float() * self.scale * self.weight).to(like)

    def delta(self, layer: Any, like: Tensor) -> Delta:
        """For this linear layer or convolution, whose outputs are `like` this."""
        base = layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer
        first, second, channels = F.linear, F.linear, (-1,)
        if self.down.ndim == 4:
            geometry = {name: getattr(base, name) for name in ("stride", "padding", "dilation")}
            first, second, channels = partial(F.conv2d, **geometry), F.conv2d, (-1, 1, 1)  # type: ignore[assignment]
        down, up = self.factors(like)
        bias = None if self.bias is None else (self.bias * self.scale * self.weight).to(like)

        def low_rank(x: Tensor, y: Tensor) -> Tensor:
            return second(first(x if x.dtype == y.dtype else x.to(y), down), up, bias)

        if self.magnitudes is None:
            return low_rank
        gains = self._gains(base).view(channels)
        excess, gains = (self.weight * (gains - 1)).to(like), gains.to(like)
        shift = 0 if base.bias is None else base.bias.detach().view(channels).to(like)
        if self._axis:
            return lambda x, y: low_rank(x * gains, y) + base.forward(x * excess) - shift
        return lambda x, y: gains * low_rank(x, y) + excess * (y - shift)


class _Layer:
    """The updates of one layer, each added under its mask."""

    def __init__(
        self, mask: Callable[[str, Tensor], Tensor | None], last: dict[str, Tensor] | None
    ) -> None:
        self.updates: dict[str, Update] = {}  # by object
        self._mask, self._last = mask, last
        self._deltas: dict[tuple[object, ...], Delta] = {}
        self._stacks: dict[tuple[object, ...], tuple[Tensor, Tensor, list[int]]] = {}

    def _add_together(self, x: Tensor, output: Tensor, masks: dict[str, Tensor]) -> Tensor:
        """Plain LoRAs are one of the summed rank, whose few inner channels take the masks."""
        if (kind := (*masks, output.device, output.dtype)) not in self._stacks:
            downs, ups = zip(*(self.updates[key].factors(output) for key in masks), strict=True)
            self._stacks[kind] = torch.cat(downs), torch.cat(ups, 1).T, [*map(len, downs)]
        down, up, ranks = self._stacks[kind]
        inner = F.linear(x.to(output.dtype), down)
        for channels, mask in zip(inner.split(ranks, -1), masks.values(), strict=True):
            channels.mul_(mask)
        output.view(-1, up.shape[1]).addmm_(inner.flatten(0, -2), up)
        return output

    def __call__(self, layer: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
        masks = {k: mask for k in self.updates if (mask := self._mask(k, output)) is not None}
        in_place = self._last is None and output.is_contiguous() and not torch.is_grad_enabled()
        if masks and in_place and all(self.updates[key].is_plain for key in masks):
            return self._add_together(args[0], output, masks)
        result = output
        for key, mask in masks.items():
            if (kind := (key, output.device, output.dtype)) not in self._deltas:
                self._deltas[kind] = self.updates[key].delta(layer, output)
            result = torch.addcmul(result, delta := self._deltas[kind](args[0], output), mask)
            if self._last is not None:
                self._last[key] = delta
        return result


@contextmanager
def adding(
    model: nn.Module,
    updates: Mapping[str, Mapping[str, Update]],
    mask: Callable[[str, str, Tensor], Tensor | None],
    deltas: Mapping[str, dict[str, Tensor]] | None = None,
) -> Iterator[None]:
    """`updates` are by object and layer; `mask` takes a layer's name, the object and the output.

    The layers that `deltas` names leave each object's whole, unmasked change there.
    """
    layers: dict[str, _Layer] = {}
    for key, own in updates.items():
        for name, update in own.items():
            layer = _Layer(partial(mask, name), (deltas or {}).get(name))
            layers.setdefault(name, layer).updates[key] = update
    modules = named_layers(model) if layers else {}
    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(modules[name].register_forward_hook(Hook(layer)))
        yield


def cannot_confine(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is not a plain LoRA or DoRA, and cannot be kept to one object; "
        "load it as usual, for the whole image."
    )
