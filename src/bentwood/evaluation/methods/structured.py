"""Structured Diffusion (Feng et al., arXiv 2212.05032), attached to a stock pipeline.

Each noun phrase is encoded alone and put back at its place in the prompt's sequence. The values
are then the mean over the prompt's sequence and those. In the variant for conjunctions, the
attention maps are that mean instead, over values in which every phrase is replaced.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.detection.attention import Attention
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.tap import tap
from bentwood.hosts.diffusers.weighting import Weighting
from bentwood.prompts.listing import listing
from bentwood.prompts.parser import parse
from bentwood.prompts.tokens import Segment, token_positions


@torch.no_grad()
def realigned(pipe: Any, prompt: str, length: int = 0) -> Tensor:
    """(1 + phrases, tokens, channels): the prompt's sequence, then it with each phrase replaced."""
    objects, clip = parse(prompt), Segment(pipe.tokenizer, pipe.tokenizer.model_max_length)
    phrases = [listing([obj.text]) for obj in objects]
    encoded = pipe.encode_prompt(
        prompt=[prompt, *(text for text, _ in phrases)],
        device=pipe._execution_device,
        num_images_per_prompt=1,
        do_classifier_free_guidance=False,
    )[0]
    weighting, whole = Weighting(family_of(pipe)), encoded[:1]
    if length > weighting.window or weighting.changes(prompt):
        whole = weighting.encode([prompt], length or weighting.length(prompt))[0]
    sequences, layout = whole.repeat(len(encoded), 1, 1), weighting.layout(prompt)
    places = [layout.positions(obj.spans) for obj in objects]
    for row, (place, (text, spans)) in enumerate(zip(places, phrases, strict=True), 1):
        (tokens,) = token_positions(clip, text, [spans])
        sequences[row, place[: len(tokens)]] = encoded[row, tokens[: len(place)]]
    return weighting.weigh([prompt] * len(sequences), sequences)


@dataclass(frozen=True)
class Structured:
    conjunction: bool = False
    weight: float = 1.0  # how far the values move; 1 is as published

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 10:
            raise InputError(f"weight is {self.weight}; give a number from 0 to 10.")

    def _values(self, sequences: Tensor) -> Tensor:
        changes = (sequences - sequences[0]).sum(0)
        return sequences[0] + self.weight * changes / (1 if self.conjunction else len(sequences))

    @contextmanager
    def attach(self, pipe: Any, prompts: Sequence[str], length: int = 0) -> Iterator[None]:
        """For one text-to-image call with these prompts, whose rows end the batch.

        `length` is the call's tokens, if a negative prompt makes them more than the prompts'.
        """
        modules = family_of(pipe).modules
        sequences, count = [realigned(pipe, prompt, length) for prompt in prompts], len(prompts)
        values = torch.stack([self._values(variants) for variants in sequences])

        def replace_text(_: Any, args: tuple[Tensor]) -> tuple[Tensor]:
            return (torch.cat([args[0][:-count], values.to(args[0])]),)

        def mean_of_maps(name: str, attention: Attention) -> Tensor:
            output = attention.output().clone()
            for row, variants in enumerate(sequences, len(output) - count):
                keys = attention.split(modules[name].to_k(variants))
                maps = attention.logits(slice(row, row + 1), keys).softmax(-1).mean(0)
                output[row] = maps @ attention.value[row].float()
            return output

        with ExitStack() as stack:
            for module in modules.values():
                stack.enter_context(module.to_v.register_forward_pre_hook(replace_text))
            if self.conjunction:
                stack.enter_context(tap(modules, lambda name: partial(mean_of_maps, name)))
            yield
