"""Any network that turns latents into images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from bentwood.core.errors import BentwoodError, InputError, first_line, memory_errors
from bentwood.models.image_model import ImageModel, first_tensor


@dataclass(frozen=True)
class Generator(ImageModel):
    """A module, a way to sample its input, and the range of its output.

        Generator(module, latents=lambda n: torch.randn(n, 100, 1, 1), output_range=(-1, 1))

    `latents` may also return a tuple of arguments or a dict of keywords.
    """

    module: nn.Module
    latents: Callable[[int], Any]
    output_range: tuple[float, float] = (-1, 1)
    name: str | None = None
    source: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{type(self.module).__name__} is not a torch.nn.Module; pass one.")
        if not callable(self.latents):
            raise InputError("latents must be a function; try lambda n: torch.randn(n, 100).")
        if len(self.output_range) != 2 or not self.output_range[0] < self.output_range[1]:
            raise InputError(f"output_range is {self.output_range}; give (black, white).")

    def _like(self) -> Tensor:
        tensors = chain(self.module.parameters(), self.module.buffers())
        return next((t for t in tensors if t.is_floating_point()), torch.empty(0))

    @property
    def device(self) -> torch.device:
        return self._like().device

    def _call(self, count: int) -> Any:
        like = self._like()
        inputs = tree_map_only(
            Tensor,
            lambda t: t.detach().to(like if t.is_floating_point() else like.device),
            self.latents(count),
        )
        if isinstance(inputs, dict):
            return self.module(**inputs)
        return self.module(*inputs) if isinstance(inputs, tuple | list) else self.module(inputs)

    def _sample(self, count: int) -> Tensor:
        try:
            with memory_errors():
                images = first_tensor(self._call(count))
        except BentwoodError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"The generator failed ({first_line(error)[:200]}); check that module(latents(n)) "
                "runs."
            ) from error
        shape = () if images is None else tuple(images.shape)
        if images is None or len(shape) != 4 or shape[0] != count or shape[1] not in (1, 3, 4):
            raise InputError(
                f"For {count} latents the generator returned the shape {shape}; it must return "
                "images (n, channels, height, width), with 1, 3 or 4 channels."
            )
        black, white = self.output_range
        images = (images.float() - black) / (white - black)
        if shape[1] == 4:
            return 1 + (images[:, :3] - 1) * images[:, 3:].clamp(0, 1)
        return images.expand(-1, 3, -1, -1)
