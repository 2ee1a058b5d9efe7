"""Check the `prompt_embeds` that a pipeline is given against their text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.prompts.alignment import assumed_layout, checked_layout
from bentwood.prompts.tokens import Layout, Segment

SKIPPED = 3  # the most layers that "clip skip" is expected to leave out


@torch.no_grad()
def _layers(encoder: Any, clip: bool, ids: Tensor) -> Tensor:
    """The outputs that are in use: the last layer's, and CLIP's earlier ones, normalised or not."""
    from diffusers.models.modeling_utils import get_parameter_device

    device = get_parameter_device(encoder)  # under accelerate's offload, a hook moves the ids
    output = encoder(ids if device.type == "meta" else ids.to(device), output_hidden_states=clip)
    layers = [output.last_hidden_state]
    if clip:
        norm = next(m for name, m in encoder.named_modules() if name.endswith("final_layer_norm"))
        earlier = output.hidden_states[-1 - SKIPPED : -1]
        layers += [*earlier, *map(norm, earlier)]
    return torch.stack([layer.float() for layer in layers])


def _layout(segment: Segment, prompt: str, embeddings: Tensor) -> Layout:
    embeddings = embeddings[segment.start :][: segment.length]
    if segment.encoder is None:
        return assumed_layout(segment, prompt, embeddings)
    if not segment.windows and embeddings.any():  # T5 did not see the zeros that pad its output
        length = 1 + int(embeddings.any(-1).nonzero().max())
        segment, embeddings = replace(segment, length=length), embeddings[:length]
    encode = partial(_layers, segment.encoder, segment.windows)
    return checked_layout(segment, prompt, embeddings, encode)


def aligned(segment: Segment, prompts: Sequence[str], embeddings: Tensor) -> Segment:
    """The segment, with each prompt's layout in these (images, tokens, channels) embeddings."""
    layouts: dict[str, Layout] = {}
    for row, prompt in enumerate(prompts):
        if prompt in layouts and torch.equal(embeddings[row], embeddings[prompts.index(prompt)]):
            continue
        layout = _layout(segment, prompt, embeddings[row].detach())
        first = layouts.setdefault(prompt, layout)
        if [token.span for token in first.tokens] != [token.span for token in layout.tokens]:
            raise InputError(
                f"Two embeddings of {prompt[:60]!r} are laid out differently; make a call for each."
            )
    return replace(segment, layouts=layouts)
