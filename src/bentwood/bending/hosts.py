"""What a bend attaches to. A plain module is served here, and other models by their hosts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

from torch import nn

from bentwood.bending import HOSTS
from bentwood.bending.layers import editing
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.core.hooks import eager
from bentwood.models.image_model import ImageModel


class Host:
    def __init__(self, model: nn.Module | ImageModel) -> None:
        self._model = model

    def part(self, layer: str) -> nn.Module:
        """The network that a bend after this layer belongs to."""
        return self._model.part if isinstance(self._model, ImageModel) else self._model

    @contextmanager
    def attach(self, stages: Sequence[Stage]) -> Iterator[bool]:
        """Yields whether compiled code is made to run eagerly."""
        model = self._model
        module, grids = (
            (model.module, model.grids) if isinstance(model, ImageModel) else (model, {})
        )
        with eager(module) as compiled, ExitStack() as hooks:
            for stage in stages:
                hooks.enter_context(editing(module, stage.layer.name, stage, grids))
            yield compiled


def host_of(model: Any) -> Host:
    if isinstance(model, nn.Module | ImageModel):
        return Host(model)
    for name in HOSTS:
        if host := resolve_name(name)(model):
            return host
    raise InputError(f"{type(model).__name__} is not a torch.nn.Module or a pipeline; pass one.")
