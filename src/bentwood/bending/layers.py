"""See and edit any layer of any module, through hooks.

with editing(module, "main.8", lambda x: -x):
    images = module(z)
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from bentwood.core.errors import InputError, UnsupportedError, check_choice
from bentwood.core.hooks import Hook, named_layers
from bentwood.models.image_model import ImageModel, TokenGrid, first_tensor


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    shape: tuple[int, int, int]  # channels, height, width


def _tensor(output: Any, grid: TokenGrid | None) -> Tensor | None:
    """A layer's main output. A joint block returns the text's tokens, and then the image's."""
    x = tree_leaves(output)[-1] if grid else first_tensor(output)
    if x is None or not x.is_floating_point():
        return None
    return x if x.ndim in (2, 3, 4) or (x.ndim == 5 and x.shape[2] == 1) else None  # or one frame


def _maps(x: Tensor, grid: TokenGrid | None) -> Tensor:
    """(n, channels, height, width). A vector is one pixel; other tokens, a square or a row."""
    if x.ndim != 3:
        return x.flatten(1, -3) if x.ndim > 3 else x[:, :, None, None]
    side = math.isqrt(count := x.shape[1])
    height, width, start = grid or ((side, side, 0) if side**2 == count else (1, count, 0))
    return x[:, start : start + height * width].mT.unflatten(2, (height, width))


def _parts(module: nn.Module) -> dict[str, nn.Module]:
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise UnsupportedError(
            "The generator is scripted, which skips a bend's hooks; pass the plain one."
        )
    return named_layers(module)


@contextmanager
def editing(
    module: nn.Module,
    layer: str,
    edit: Callable[[Tensor], Tensor],
    grids: Mapping[nn.Module, TokenGrid] = ImageModel.grids,
) -> Iterator[None]:
    """Pass the layer's output, as maps, through `edit`. A call that skips the layer raises."""
    parts, ran = _parts(module), set[int]()  # the threads in which it ran
    check_choice("layer", layer, parts)

    def after_layer(part: nn.Module, _: Any, output: Any) -> Any:
        ran.add(threading.get_ident())
        x = _tensor(output, grid := grids.get(part))
        if x is None:
            raise UnsupportedError(f"The layer {layer!r} gives no feature maps; name another.")
        y, start = edit(_maps(x, grid)), grid.start if grid else 0
        if x.ndim == 3:  # the text's tokens or a reference image's may lie around the image's
            y = torch.cat([x[:, :start], y.flatten(2).mT, x[:, start + y[0, 0].numel() :]], 1)
        y = y.view(x.shape)
        return tree_map(lambda leaf: y if leaf is x else leaf, output)

    def after_module(*_: Any) -> None:
        if threading.get_ident() not in ran:
            raise InputError(
                f"The generator never calls the layer {layer!r}; name one of those that "
                "`bentwood bend layers` lists."
            )
        ran.remove(threading.get_ident())

    with (
        parts[layer].register_forward_hook(Hook(after_layer)),
        module.register_forward_hook(Hook(after_module)),
    ):
        yield


def list_layers(model: ImageModel, see: Callable[[str, Tensor], None] | None = None) -> list[Layer]:
    """The layers that can be bent, in the order that they finish. `see` gets each one's maps."""
    seen: dict[str, set[Layer]] = {}

    def note(name: str, part: nn.Module, _: Any, output: Any) -> None:
        x = _tensor(output, grid := model.grids.get(part))
        if x is not None and len(x) == 1 and model.offers(name, x):
            channels, height, width = (maps := _maps(x, grid)[0]).shape
            if see:
                see(name, maps)
            layer = Layer(name, type(part).__name__, (channels, height, width))
            seen.setdefault(name, set()).add(layer)

    with ExitStack() as hooks:
        for name, part in _parts(model.module).items():
            hooks.enter_context(part.register_forward_hook(partial(note, name)))
        model.pictures([0])
    return [layers.pop() for layers in seen.values() if len(layers) == 1]


def _inner_layers(model: ImageModel) -> list[Layer]:
    if not (layers := list_layers(model)):
        raise UnsupportedError("The generator has no inner layer; wrap it in nn.Sequential.")
    return layers


def _nearest(model: ImageModel, share: float, most: float = math.inf) -> list[Layer]:
    """The feature layers whose side is nearest to a share of the image's, or to `most` pixels."""
    side = min(share * max(model.pictures([0]).shape[2:]), most)

    def distance(layer: Layer) -> tuple[bool, float]:
        channels, *size = layer.shape
        return channels <= 4, abs(math.log(max(size) / side))

    layers = _inner_layers(model)
    least = min(map(distance, layers))
    return [layer for layer in layers if distance(layer) == least]


def first_convolution(model: ImageModel, share: float) -> Layer:
    """The kind of layer that the paper bends, at this share of the image's side."""
    return min(_nearest(model, share), key=lambda layer: "Conv" not in layer.kind)


def _last_whole(model: ImageModel, layers: list[Layer]) -> Layer:
    """A bend meets only a layer's first output. A second, as of an RGB skip path, would pass it."""
    parts, forks = _parts(model.module), set[Layer]()

    def note(layer: Layer, _: nn.Module, __: Any, output: Any) -> None:
        if sum(isinstance(x, Tensor) and x.ndim == 4 for x in tree_leaves(output)) > 1:
            forks.add(layer)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(parts[layer.name].register_forward_hook(partial(note, layer)))
        model.pictures([0])
    return min(reversed(layers), key=forks.__contains__)


def find_layer(model: ImageModel, name: str | None) -> Layer:
    """The named layer; or the last one at the usual share of the side, and at most 64 pixels."""
    if (name := model.layer_for(name)) is None:
        return _last_whole(model, _nearest(model, model.usual_share, 64))
    layers = {layer.name: layer for layer in list_layers(model)}
    if name not in layers and name in _parts(model.module):
        raise InputError(
            f"The layer {name!r} is never called, or gives no feature maps of one shape; name one "
            "of those that `bentwood bend layers` lists."
        )
    check_choice("layer", name, layers)
    return layers[name]


def last_layer(model: ImageModel) -> Layer:
    """The one that gives the image's colours."""
    return _inner_layers(model)[-1]


def feature_maps(model: ImageModel, layer: str, seed: int) -> Tensor:
    """The layer's output (channels, height, width) for one seed."""
    outputs = []

    def keep(x: Tensor) -> Tensor:
        outputs.append(x[0].to(torch.float32, copy=True))
        return x

    with editing(model.module, layer, keep, model.grids):
        model.pictures([seed])
    return outputs[0]
