"""Keep each named object's LoRA to its region and its words."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import shadowed
from bentwood.detection.attention import Attention
from bentwood.guidance.lora_updates import adding
from bentwood.guidance.object_masks import ObjectMasks, Stream
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.lora_files import read_lora
from bentwood.hosts.diffusers.lora_updates import Updates, adapted_layers, updates_of
from bentwood.models import lora_file

Source = str | Path
Loras = Mapping[str, Source | tuple[Source, float]]


def _checked(key: str, lora: Any) -> tuple[Source, float]:
    source, weight = lora if isinstance(lora, tuple | list) and len(lora) == 2 else (lora, 1.0)
    if not (isinstance(source, Source) and isinstance(weight, Real) and math.isfinite(weight)):
        raise InputError(f"The LoRA for {key!r} is not valid; give a file, or (file, weight).")
    return source, float(weight)


def _unmasked(_: str, __: str, output: Tensor) -> Tensor:
    return output.new_ones(())


class ObjectLoras:
    def __init__(self, family: Family, loras: Loras) -> None:
        self._family = family
        self._loras = {key: _checked(key, lora) for key, lora in loras.items()}
        self._updates = {key: self._read(*lora) for key, lora in self._loras.items()}
        # Each object's last change to the text's keys and values, by layer and projection.
        names = () if family.joint else family.modules
        self._deltas: dict[str, dict[str, Tensor]] = {
            f"{n}.to_{p}": {} for n in names for p in "kv"
        }
        self.rereads: set[str] = set()  # the cross-attentions whose keys or values a LoRA changes

    def _is_loaded(self, source: Source) -> bool:
        parts = self._family.pipe.components.values()
        return any(source in getattr(part, "peft_config", {}) for part in parts)

    def _read(self, source: Source, weight: float) -> Updates:
        if self._is_loaded(source):
            updates = updates_of(self._family.pipe, str(source), f"The adapter {source!r}")
        elif (path := lora_file(source)).exists():
            updates = read_lora(self._family, path)
        else:
            raise InputError(
                f"{str(source)!r} is neither a file nor an adapter of this pipeline; give a "
                "LoRA's path, or the adapter_name that it was loaded under."
            )
        return {
            part: {name: replace(update, weight=weight) for name, update in layers.items()}
            for part, layers in updates.items()
        }

    @property
    def on_text(self) -> list[str]:
        """The objects whose LoRA has a part for a text encoder."""
        return [key for key, parts in self._updates.items() if parts.keys() - {self._family.part}]

    @contextmanager
    def everywhere(self, key: str, denoiser: bool) -> Iterator[None]:
        """Give one LoRA to the text encoders, and perhaps the denoiser, with no mask."""
        with ExitStack() as stack:
            for part, layers in self._updates[key].items():
                if denoiser or part != self._family.part:
                    model = getattr(self._family.pipe, part)
                    stack.enter_context(adding(model, {key: layers}, _unmasked))
            yield

    def _switch_off(self, adapter: str, stack: ExitStack) -> None:
        """A loaded adapter no longer acts on the whole image."""
        for model in self._family.pipe.components.values():
            layers = adapted_layers(model, adapter) if isinstance(model, nn.Module) else {}
            for layer in layers.values():
                others = [name for name in layer.active_adapters if name != adapter]
                stack.enter_context(shadowed(layer, "_active_adapter", others))

    @contextmanager
    def attach(self, current: Callable[[], ObjectMasks | None]) -> Iterator[None]:
        """`current` gives the masks of the pass that is running, if it is this pipeline's."""
        family, streams = self._family, dict[str, Stream]()
        if self._loras and any(
            getattr(m, "fused_projections", 0) for m in family.denoiser.modules()
        ):
            raise UnsupportedError(
                "Fused projections would skip the LoRAs' layers; call unfuse_qkv_projections()."
            )

        def mask(name: str, key: str, output: Tensor) -> Tensor | None:
            return masks.of(key, streams[name], output) if (masks := current()) else None

        with ExitStack() as stack:
            for key, (source, weight) in self._loras.items():
                if self._is_loaded(source):
                    self._updates[key] = self._read(source, weight)  # at its scale of now
                    self._switch_off(str(source), stack)
            updates = {key: parts.get(family.part, {}) for key, parts in self._updates.items()}
            streams |= {name: family.stream(name) for own in updates.values() for name in own}
            self.rereads = {name.rpartition(".")[0] for name in streams if name in self._deltas}
            stack.enter_context(adding(family.denoiser, updates, mask, self._deltas))
            yield

    def reread(self, name: str, attention: Attention, output: Tensor, masks: ObjectMasks) -> None:
        keys, values = (self._deltas.get(f"{name}.to_{p}", {}) for p in "kv")
        normed = getattr(self._family.modules[name], "norm_k", None) is not None  # no longer a sum
        for key in keys | values:
            deltas = keys.pop(key, None), values.pop(key, None)
            masks.reread(key, attention, output, (None, deltas[1]) if normed else deltas)


@contextmanager
def whole_loras(family: Family, loras: Iterable[tuple[Source, float]]) -> Iterator[None]:
    """LoRAs for the whole image, for the length of a `with` block."""
    named = {str(source): (source, weight) for source, weight in loras}
    read = ObjectLoras(family, named)
    with ExitStack() as stack:
        for key in named:
            stack.enter_context(read.everywhere(key, denoiser=True))
        yield
