"""What a bend trains on and is shown on: a model that gives an image for each seed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bentwood.core.devices import seeded
from bentwood.core.errors import InputError, memory_errors
from bentwood.core.hooks import eager
from bentwood.media.images import to_images

HEAVY_PIXELS = 256**2  # past this, a decoder trains on one image at a time


class TokenGrid(NamedTuple):
    """Where an image lies among a layer's tokens."""

    height: int
    width: int
    start: int = 0


def first_tensor(output: Any) -> Tensor | None:
    """A module's main output: the tensor itself, or the first in a tuple, dict or output class."""
    return next((leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)), None)


def check_seed(seed: int) -> None:
    if not (isinstance(seed, int) and 0 <= seed < 2**63):
        raise InputError(f"The seed is {seed!r}; give a whole number from 0 to 2**63 - 1.")


def check_finite(images: Tensor, parts: Mapping[str, Any]) -> None:
    """Raise if the images hold NaN or infinity, and name a weight of these parts that does."""
    if images.isfinite().all():
        return
    for prefix, part in parts.items():
        weights = (
            part.state_dict(prefix=prefix and f"{prefix}.") if isinstance(part, nn.Module) else {}
        )
        for name, weight in weights.items():
            if not (weight.is_meta or weight.isfinite().all()):
                raise InputError(
                    f"The weight {name} holds NaN or infinity; get a sound checkpoint."
                )
    raise InputError(
        "The model's output holds NaN or infinity, as when half precision overflows; "
        "try fp32, or a weaker bend."
    )


class ImageModel(ABC):
    module: nn.Module  # it holds the layers, under the names that bends use
    name: str | None
    source: str | None  # what loads it again
    usual_share: ClassVar[float] = 1 / 2  # of the image's side, for the default layer
    any_size: ClassVar[bool] = False  # its bends will meet other sizes, tiles and single objects
    suits_materials = False  # it is a decoder of images with room for a material's grain
    heavy = False  # memory holds the activations of one image only
    noise: tuple[float, float] | None = None  # in a denoiser: the levels at which a bend acts
    settings: Mapping[str, Any] = MappingProxyType({})  # what else decides its images
    grids: Mapping[nn.Module, TokenGrid] = MappingProxyType({})  # of layers that give tokens

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def _sample(self, count: int) -> Tensor:
        """A batch of images, from torch's random state."""

    @property
    def part(self) -> nn.Module:
        """What a bend belongs to."""
        return self.module

    def layer_for(self, name: str | None) -> str | None:
        """The layer that a user's choice stands for; None leaves it to be found."""
        return name

    def offers(self, layer: str, output: Tensor) -> bool:
        """Whether a layer with this output may be bent."""
        return True

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Evaluation mode and no weight gradients; then modes, flags and buffers as they were."""
        modes = [(part, part.training) for part in self.module.modules()]
        flags = [(weight, weight.requires_grad) for weight in self.module.parameters()]
        buffers = [
            (part, name, buffer, buffer.clone())
            for part, _ in modes
            for name, buffer in part.named_buffers(recurse=False)
        ]
        try:
            with eager(self.module.eval().requires_grad_(False)):
                yield
        finally:
            for part, mode in modes:
                part.training = mode
            for weight, flag in flags:
                weight.requires_grad_(flag)
            for part, name, buffer, value in buffers:
                if not torch.equal(buffer, value):
                    buffer.data.copy_(value)
                setattr(part, name, buffer)

    def sample(self, seed: int, count: int = 1) -> Tensor:
        """RGB images, with black at 0 and white at 1, not clamped. Call it while `frozen`."""
        check_seed(seed)
        with seeded(seed, self.device):
            return self._sample(count)

    def pictures(self, seeds: Sequence[int]) -> Tensor:
        """An image in [0, 1] for each seed. Each is sampled alone, so no batch can change it."""
        with memory_errors(), self.frozen(), torch.no_grad():
            images = torch.cat([self.sample(seed) for seed in seeds])
        check_finite(images, {"": self.module})
        return images.clamp(0, 1)

    def images(self, seeds: Sequence[int]) -> list[Image.Image]:
        return to_images(self.pictures(seeds))
