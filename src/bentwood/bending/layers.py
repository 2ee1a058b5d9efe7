"""See and edit any layer of any module, through hooks.

with editing(module, "main.8", lambda x: -x):
    pictures = module(z)
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from bentwood.attention.denoiser import Denoiser
from bentwood.attention.families import Grid, family_of, transformer_blocks
from bentwood.core.devices import is_compiled
from bentwood.core.errors import InputError, UnsupportedError, check_choice
from bentwood.models.generator import Generator, first_tensor


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    shape: tuple[int, int, int]  # channels, height, width


class _View:
    """Finds the feature maps in the outputs of a module's layers, while `hooks` last."""

    def __init__(self, module: nn.Module, hooks: ExitStack) -> None:
        self._grids: dict[nn.Module, Grid] = {}  # of the blocks of a diffusion transformer
        for part in module.modules():
            if (family := family_of(part)) and transformer_blocks(part):
                note = partial(self._note, Denoiser(part, family))
                hooks.enter_context(part.register_forward_pre_hook(note, with_kwargs=True))

    def _note(self, denoiser: Denoiser, part: nn.Module, args: Any, kwargs: Any) -> None:
        grid = denoiser.grid(denoiser.arguments(args, kwargs))
        self._grids |= dict.fromkeys(transformer_blocks(part).values(), grid)

    def tensor(self, layer: nn.Module, output: Any) -> Tensor | None:
        """A joint block returns the text's tokens, and then the picture's."""
        x = tree_leaves(output)[-1] if layer in self._grids else first_tensor(output)
        return x if x is not None and x.is_floating_point() and x.ndim in (2, 3, 4) else None

    def maps(self, layer: nn.Module, x: Tensor) -> Tensor:
        """(n, channels, height, width). A vector is one pixel; other tokens, a square or a row."""
        if x.ndim != 3:
            return x if x.ndim == 4 else x[:, :, None, None]
        side = math.isqrt(count := x.shape[1])
        height, width = self._grids.get(layer, (side, side) if side**2 == count else (1, count))
        return x[:, : height * width].mT.unflatten(2, (height, width))


def _parts(module: nn.Module) -> dict[str, nn.Module]:
    if is_compiled(module) or any(isinstance(m, torch.jit.ScriptModule) for m in module.modules()):
        raise UnsupportedError(
            "The generator is compiled or scripted, which skips a bend's hooks; pass the plain one."
        )
    return {name: part for name, part in module.named_modules() if name}


@contextmanager
def editing(module: nn.Module, layer: str, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Pass the layer's output, as maps, through `edit`. A call that skips the layer raises."""
    parts, ran = _parts(module), False
    check_choice("layer", layer, parts)

    def after_layer(part: nn.Module, _: Any, output: Any) -> Any:
        nonlocal ran
        ran, x = True, view.tensor(part, output)
        if x is None:
            raise UnsupportedError(f"The layer {layer!r} gives no feature maps; name another.")
        y = edit(view.maps(part, x))
        if x.ndim == 3:  # a reference picture's tokens may follow
            y = torch.cat([y.flatten(2).mT, x[:, y[0, 0].numel() :]], 1)
        y = y.view(x.shape)
        return tree_map(lambda leaf: y if leaf is x else leaf, output)

    def after_module(*_: Any) -> None:
        nonlocal ran
        if not ran:
            raise InputError(
                f"The generator never calls the layer {layer!r}; name one of those that "
                "`bentwood bend layers` lists."
            )
        ran = False

    with ExitStack() as hooks:
        view = _View(module, hooks)
        hooks.enter_context(parts[layer].register_forward_hook(after_layer))
        hooks.enter_context(module.register_forward_hook(after_module))
        yield


def list_layers(
    generator: Generator, see: Callable[[str, Tensor], None] | None = None
) -> list[Layer]:
    """The layers that can be bent, in the order that they finish. `see` gets each one's maps."""
    seen: dict[str, set[Layer]] = {}

    def note(name: str, part: nn.Module, _: Any, output: Any) -> None:
        x = view.tensor(part, output)
        if x is not None and len(x) == 1 and generator.offers(name, x):
            channels, height, width = (maps := view.maps(part, x)[0]).shape
            if see:
                see(name, maps)
            layer = Layer(name, type(part).__name__, (channels, height, width))
            seen.setdefault(name, set()).add(layer)

    with ExitStack() as hooks:
        view = _View(generator.module, hooks)
        for name, part in _parts(generator.module).items():
            hooks.enter_context(part.register_forward_hook(partial(note, name)))
        generator.pictures([0])
    return [layers.pop() for layers in seen.values() if len(layers) == 1]


def _nearest(generator: Generator, share: float, most: float = math.inf) -> list[Layer]:
    """The feature layers whose side is nearest to a share of the picture's, or to `most` pixels."""
    side = min(share * max(generator.pictures([0]).shape[2:]), most)

    def distance(layer: Layer) -> tuple[bool, float]:
        channels, *size = layer.shape
        return channels <= 4, abs(math.log(max(size) / side))

    if not (layers := list_layers(generator)):
        raise UnsupportedError("The generator has no inner layer; wrap it in nn.Sequential.")
    least = min(map(distance, layers))
    return [layer for layer in layers if distance(layer) == least]


def first_convolution(generator: Generator, share: float) -> Layer:
    """The kind of layer that the paper bends, at this share of the picture's side."""
    return min(_nearest(generator, share), key=lambda layer: "Conv" not in layer.kind)


def find_layer(generator: Generator, name: str | None) -> Layer:
    """The named layer; or the last one at the usual share of the side, and at most 64 pixels."""
    if (name := generator.layer_for(name)) is None:
        return _nearest(generator, generator.usual_share, 64)[-1]
    layers = {layer.name: layer for layer in list_layers(generator)}
    if name not in layers and name in _parts(generator.module):
        raise InputError(
            f"The layer {name!r} is never called, or gives no feature maps of one shape; name one "
            "of those that `bentwood bend layers` lists."
        )
    check_choice("layer", name, layers)
    return layers[name]


def feature_maps(generator: Generator, layer: str, seed: int) -> Tensor:
    """The layer's output (channels, height, width) for one seed."""
    kept = []

    def keep(x: Tensor) -> Tensor:
        kept.append(x[0].to(torch.float32, copy=True))
        return x

    with editing(generator.module, layer, keep):
        generator.pictures([seed])
    return kept[0]
