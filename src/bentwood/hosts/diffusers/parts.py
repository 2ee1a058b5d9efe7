"""A pipeline's decoder and its denoiser, each as a model that gives an image for each seed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from bentwood.bending.grains import SIDE
from bentwood.bending.material import FINEST
from bentwood.bending.stage import DECODER
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.files import digest
from bentwood.core.hooks import shadowed
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.hosts.diffusers.identity import card_of, model_name
from bentwood.hosts.diffusers.noise import clean_estimate, noised
from bentwood.hosts.diffusers.offload import is_offloaded
from bentwood.hosts.diffusers.samples import Sample, make_samples, sample_prompts
from bentwood.hosts.diffusers.sampling import with_defaults
from bentwood.hosts.diffusers.vae import upcast
from bentwood.media.images import to_images
from bentwood.models import BUILTIN
from bentwood.models.image_model import HEAVY_PIXELS, ImageModel, check_finite
from bentwood.models.origin import adapter_parts, added_weights

NOISE = (0.0, 500.0)  # by then the layout is settled
LEAD_IN = 3  # at most, passes with no gradient before the one that trains


class PipelineDecoder(ImageModel):
    """It decodes the pipeline's samples: at random, or with `in_turn` one for each seed."""

    usual_share, any_size = 1, True

    def __init__(
        self, family: Family, prompts: list[str], options: Arguments, in_turn: bool
    ) -> None:
        self.family, self.prefix, self._in_turn = family, DECODER, in_turn
        self.samples = make_samples(family, prompts, options)
        check_finite(torch.cat([sample.latent for sample in self.samples]), family.pipe.components)
        self.module, self.name = nn.ModuleDict({"vae": family.pipe.vae}), model_name(family.pipe)
        self.source = BUILTIN if card_of(family.pipe) else family.pipe.name_or_path
        self.settings = {"samples": prompts, **options, "noise": self.noise and list(self.noise)}
        self.heavy = options["height"] * options["width"] > HEAVY_PIXELS
        side = (options["height"] * options["width"]) ** 0.5
        self.suits_materials = not self.noise and side >= SIDE / FINEST

    @property
    def device(self) -> torch.device:
        return self.family.device

    @property
    def part(self) -> nn.Module:
        return self.family.network(self.prefix)

    def layer_for(self, name: str | None) -> str | None:
        return None if name == self.prefix else name

    def offers(self, layer: str, output: Tensor) -> bool:
        return layer.startswith(f"{self.prefix}.") and output.ndim >= 4

    def _latent(self, sample: Sample) -> Tensor:
        return sample.latent

    def _sample(self, count: int) -> Tensor:
        first = torch.initial_seed()
        picks = range(first, first + count) if self._in_turn else torch.randint(2**30, (count,))
        latents = [self._latent(self.samples[int(pick) % len(self.samples)]) for pick in picks]
        return self.family.decode(torch.cat(latents))

    def images(self, seeds: Sequence[int]) -> list[Image.Image]:
        """Always in turn, so that a training's preview shows a seed as any other sheet does."""
        with shadowed(self, "_in_turn", True):
            return to_images(self.family.filtered(self.pictures(seeds)))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """On large images, each block runs again in the backward pass, which saves memory."""
        vae, denoiser = self.family.pipe.vae, self.family.denoiser
        with upcast(vae), super().frozen(), ExitStack() as stack:
            stack.enter_context(shadowed(vae, "use_tiling", False))
            for block in vae.decoder.modules() if self.heavy else ():
                if forward := self.family.repeatable(block):
                    again = partial(checkpoint, forward, use_reentrant=False)
                    stack.enter_context(shadowed(block, "forward", again))
            if self.heavy and self.noise and not denoiser.is_gradient_checkpointing:
                denoiser.enable_gradient_checkpointing()
                stack.callback(denoiser.disable_gradient_checkpointing)
            yield


class PipelineDenoiser(PipelineDecoder):
    """It decodes the denoiser's one-step estimates of the samples."""

    noise: tuple[float, float]

    def __init__(self, family: Family, *args: Any, noise: tuple[float, float]) -> None:
        self.noise = noise
        super().__init__(family, *args)
        self.prefix, (height, width) = family.part, self.samples[0].latent.shape[2:]
        self.module.add_module(family.part, family.denoiser)
        grid = height // family.patch, width // family.patch
        self.grids = family.token_grids(self.samples[0].conditions, grid)
        self._blocks = [f"{self.prefix}.{name}" for name in family.blocks]
        self._adapters = adapter_parts(self.module)
        if added := added_weights(family.denoiser):  # they decide its images, and not its origin
            self.settings = {**self.settings, "adapters": digest(added)}

    def layer_for(self, name: str | None) -> str | None:
        """By default, one so late that nothing after it spreads a change everywhere."""
        return super().layer_for(name) or [f"{self.prefix}.conv_act", *self._blocks][-1]

    def offers(self, layer: str, output: Tensor) -> bool:
        if self._blocks:
            return layer in self._blocks
        return super().offers(layer, output) and not layer.startswith(self._adapters)

    def _latent(self, sample: Sample) -> Tensor:
        """A bend acts on many steps in a row, so it must also see latents that it has bent."""
        family, scheduler, (low, high) = self.family, self.family.pipe.scheduler, self.noise
        clean, (channels, _, width) = sample.latent.to(self.device), sample.latent.shape[1:]
        conditions = tree_map_only(Tensor, lambda t: t.to(clean.device), sample.conditions)
        passes = int(torch.randint(LEAD_IN + 1, ()))
        lower = low + (high - low) * torch.rand(passes).sort(descending=True)[0]
        noise = torch.randn_like(clean)
        for index, level in enumerate([high, *lower.tolist()]):
            noisy, timestep = noised(scheduler, clean, noise, np.array([level]))
            with torch.set_grad_enabled(torch.is_grad_enabled() and index == passes):
                output = family.denoiser(**conditions | family.inputs(noisy, timestep))[0]
                output = family.prediction(output, width)[:, :channels]  # PixArt adds a variance
                clean, noise = clean_estimate(scheduler, noisy, output, float(timestep))
        return clean


def _checked(noise: Any) -> tuple[float, float]:
    try:
        low, high = map(float, noise)
        if 0 <= low < high <= 1000:
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(f"noise is {noise!r}; give (low, high) from 0 to 1000, such as (0, 500).")


def pipeline_part(
    pipe: Any,
    samples: Sequence[str] | None = None,
    layer: str | None = None,
    noise: tuple[float, float] | None = None,
    in_turn: bool = False,
    **options: Any,
) -> PipelineDecoder:
    """The part that `layer` lies in; by default the decoder. `options` go to the pipeline."""
    family = family_of(pipe)
    in_denoiser = family.network(layer or DECODER) is family.denoiser
    if noise is not None and not in_denoiser:
        raise InputError(
            f"noise has no effect on the decoder; add layer={family.part!r}, or drop it."
        )
    levels = _checked(NOISE if noise is None else noise)
    moves = is_offloaded(family.denoiser) and pipe._execution_device.type != "cpu"
    if next(family.denoiser.parameters()).is_meta or (in_denoiser and moves):
        raise UnsupportedError(
            "Offload moves weights away before the backward pass; make the bend without it."
        )
    given = family, sample_prompts(pipe, samples), with_defaults(pipe, options), in_turn
    return PipelineDenoiser(*given, noise=levels) if in_denoiser else PipelineDecoder(*given)


def image_model(model: Any, layer: str | None, **options: Any) -> ImageModel:
    """A generator as it is; or a pipeline's part, whose seeds take its samples in turn."""
    if isinstance(model, ImageModel):
        return model
    return pipeline_part(model, None, layer, in_turn=True, **options)
