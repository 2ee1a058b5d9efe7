"""The images that a pipeline's bend trains on, as latents. They are made once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from bentwood.core.errors import InputError
from bentwood.core.runs import paced
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.identity import card_of
from bentwood.hosts.diffusers.sampling import batch_size, batches, generate
from bentwood.prompts.listing import listing
from bentwood.prompts.parser import check_length

MOST_SAMPLES = 256
FIRST_SEED = 2**32  # far from the seeds that people generate with
USUAL = (
    "a portrait of a woman",
    "a dog in a garden",
    "a street with a car",
    "a bowl of fruit",
    "a lake below mountains",
    "a bird on a branch",
    "a living room",
    "a horse on a beach",
)


@dataclass(frozen=True)
class Sample:
    latent: Tensor  # (1, channels, height, width)
    conditions: dict[str, Any]  # the denoiser's arguments, for the prompt


def sample_prompts(pipe: Any, samples: Sequence[str] | str | None) -> list[str]:
    if samples is None and (card := card_of(pipe)):
        phrases = [f"{colour} {thing}" for thing in card.things for colour in card.colours]
        return [listing([a, b])[0] for a, b in zip(phrases[::2], phrases[::-2], strict=False)]
    prompts = [samples] if isinstance(samples, str) else list(USUAL if samples is None else samples)
    if not (0 < len(prompts) <= MOST_SAMPLES and all(isinstance(p, str) for p in prompts)):
        raise InputError(f"samples must be 1 to {MOST_SAMPLES} prompts; write ['a tiger', ...].")
    for prompt in prompts:
        check_length(prompt)
    return prompts


def make_samples(
    family: Family, prompts: Sequence[str], options: Mapping[str, Any]
) -> list[Sample]:
    """Each prompt once, or in turns until two calls' worth are made."""
    size, made = (options["height"], options["width"]), list[Sample]()
    given: dict[str, Any] = {}
    work = list(
        enumerate(islice(cycle(prompts), max(len(prompts), 2 * batch_size(size))), FIRST_SEED)
    )
    groups = list(batches(work, size))

    def note(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not given:
            given.update(family.arguments(args, kwargs))

    width = size[1] // family.pipe.vae_scale_factor
    with family.eager(), family.denoiser.register_forward_pre_hook(note, with_kwargs=True):
        for group in paced(groups, len(groups), f"Generating {len(work)} samples", shared=False):
            given.clear()
            seeds, texts = zip(*group, strict=True)
            output = generate(
                family.pipe, texts, seeds, literal=True, output_type="latent", **options
            )
            latents = family.final(output.images, width).float().cpu()
            rows = tree_map_only(Tensor, Tensor.cpu, family.conditions(given, len(group)))
            made += map(Sample, latents.split(1), rows)
    return made
