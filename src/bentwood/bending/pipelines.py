"""A stock pipeline as a generator: of its decoded samples, or of its one-step estimates."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from bentwood.attention.denoiser import denoiser_of
from bentwood.attention.families import transformer_blocks
from bentwood.attention.noise import clean_estimate, noised
from bentwood.bending.parts import DECODER, part_name, part_of
from bentwood.bending.samples import Sample, make_samples, sample_prompts
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.shadow import shadowed
from bentwood.models import BUILTIN
from bentwood.models.calling import denoiser_name, sampling
from bentwood.models.card import card_of
from bentwood.models.generator import Generator
from bentwood.models.identity import model_name
from bentwood.models.latents import decode, upcast

NOISE = (0.0, 500.0)  # by then the layout is settled
LEAD_IN = 3  # at most, passes with no gradient before the one that trains
HEAVY_PIXELS = 256**2
REDONE = ("ResnetBlock2D", "ResBlock", "EfficientViTBlock")


class _Drawing(nn.Module):
    """Its layers have the names that they have in the pipeline."""

    def __init__(self, pipe: Any, samples: list[Sample], noise: tuple[float, float] | None) -> None:
        super().__init__()
        self.vae, self._denoiser = pipe.vae, denoiser_of(pipe)
        self.add_module(denoiser_name(pipe), self._denoiser.module if noise else None)
        self._pipe, self._samples, self._noise = pipe, samples, noise

    def _estimate(self, sample: Sample, low: float, high: float) -> Tensor:
        """A bend acts on many steps in a row, so it must also see latents that it has bent."""
        pipe, clean = self._pipe, sample.latent.to(self._pipe._execution_device)
        denoiser, (channels, _, width) = self._denoiser, clean.shape[1:]
        conditions = tree_map_only(Tensor, lambda t: t.to(clean.device), sample.conditions)
        passes = int(torch.randint(LEAD_IN + 1, ()))
        levels = [
            high,
            *(low + (high - low) * torch.rand(passes).sort(descending=True)[0]).tolist(),
        ]
        static = torch.randn_like(clean)
        for index, level in enumerate(levels):
            noisy, timestep = noised(pipe.scheduler, clean, static, np.array([level]))
            with torch.set_grad_enabled(torch.is_grad_enabled() and index == passes):
                output = denoiser.module(**conditions | denoiser.inputs(noisy, timestep))[0].float()
                output = denoiser.unpacked(output, width)[:, :channels]  # PixArt adds a variance
                clean, static = clean_estimate(pipe.scheduler, noisy, output, float(timestep))
        return clean

    def forward(self, lots: Tensor) -> Tensor:
        samples = self._samples
        chosen = [samples[lot % len(samples)] for lot in lots.tolist()]
        latents = [self._estimate(s, *self._noise) if self._noise else s.latent for s in chosen]
        return decode(self._pipe, torch.cat(latents))


@dataclass(frozen=True)
class PipelineGenerator(Generator):
    pipe: Any = None
    prefix: str = DECODER
    noise: tuple[float, float] | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    usual_share: ClassVar[float] = 1

    def _like(self) -> Tensor:
        return torch.empty(0, device=self.pipe._execution_device)

    @property
    def part(self) -> nn.Module:
        return part_of(self.pipe, self.prefix)

    @property
    def settings(self) -> dict[str, Any]:
        return self.sampling | {"noise": self.noise and list(self.noise)}

    @property
    def heavy(self) -> bool:
        return bool(self.settings["height"] * self.settings["width"] > HEAVY_PIXELS)

    @property
    def _blocks(self) -> list[str]:
        return [f"{self.prefix}.{name}" for name in transformer_blocks(self.part)]

    def layer_for(self, name: str | None) -> str | None:
        """In the denoiser, one so late that nothing after it spreads a change everywhere."""
        if name not in (None, self.prefix):
            return name
        return [f"{self.prefix}.conv_act", *self._blocks][-1] if self.noise else None

    def offers(self, layer: str, output: Tensor) -> bool:
        if blocks := self._blocks:
            return layer in blocks
        return layer.startswith(f"{self.prefix}.") and output.ndim == 4

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """On large pictures, each block runs again in the backward pass, which saves memory."""
        blocks = transformer_blocks(self.part).values()
        with upcast(self.pipe.vae), super().frozen(), ExitStack() as stack:
            stack.enter_context(shadowed(self.pipe.vae, "use_tiling", False))
            for block in self.module.modules() if self.heavy else ():
                if type(block).__name__ in REDONE or block in blocks:
                    again = partial(checkpoint, block.forward, use_reentrant=False)
                    stack.enter_context(shadowed(block, "forward", again))
            yield


def _checked(noise: Any) -> tuple[float, float]:
    try:
        low, high = map(float, noise)
        if 0 <= low < high <= 1000:
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(f"noise is {noise!r}; give (low, high) from 0 to 1000, such as (0, 500).")


def pipeline_generator(
    pipe: Any,
    samples: Sequence[str] | None = None,
    layer: str | None = None,
    noise: tuple[float, float] | None = None,
    **options: Any,
) -> PipelineGenerator:
    """For the part that `layer` lies in; by default the decoder. `options` go to the pipeline."""
    part_of(pipe, layer or DECODER)
    prefix = part_name(layer or DECODER) or DECODER
    if noise is not None and prefix == DECODER:
        raise InputError(
            f"noise has no effect on the decoder; add layer={denoiser_name(pipe)!r}, or drop it."
        )
    levels = _checked(NOISE if noise is None else noise) if prefix != DECODER else None
    denoiser = denoiser_of(pipe).module
    moves = hasattr(denoiser, "_hf_hook") and pipe._execution_device.type != "cpu"
    if next(denoiser.parameters()).is_meta or (levels and moves):
        raise UnsupportedError(
            "Offload moves weights away before the backward pass; make the bend without it."
        )
    prompts, options = sample_prompts(pipe, samples), sampling(pipe, options)
    made = make_samples(pipe, prompts, options)
    return PipelineGenerator(
        _Drawing(pipe, made, levels),
        lambda count: torch.randint(2**30, (count,)),
        (0, 1),
        model_name(pipe),
        BUILTIN if card_of(pipe) else pipe.name_or_path,
        pipe,
        prefix,
        levels,
        {"samples": prompts, **options},
    )


def as_generator(model: Any, layer: str | None, **options: Any) -> Generator:
    """A generator as it is; or a pipeline's, whose seeds take its samples in turn."""
    if isinstance(model, Generator):
        return model
    generator = pipeline_generator(model, None, layer, **options)
    return replace(generator, latents=lambda count: torch.initial_seed() + torch.arange(count))
