"""The correction of one cross-attention layer, as pure functions.

Logits `L` and probabilities `P` are (..., pixels, tokens). The masks broadcast against them:
`rivals[p, k]` is set where pixel p belongs to an object that token k conflicts with, and
`own[p, k]` where it belongs to the object that token k describes.
"""

import math

import torch
from torch import Tensor

# The paper's ramp takes four of its 50 steps, which are 20 timesteps apart.
RAMP_STAGES = 4
RAMP_STAGE_LENGTH = 20


def eliminate_conflicts(L0: Tensor, Lu: Tensor, rivals: Tensor) -> Tensor:
    """The paper's Conflict Elimination: a rival's logit becomes the empty prompt's."""
    return torch.where(rivals, Lu, L0)


def enhance_target(L0: Tensor, L1: Tensor) -> Tensor:
    """The paper's Target Enhancement: scale each pixel's logits back to their old maximum.

    The ratio means nothing unless both maxima are positive, so other pixels stay as they are.
    """
    before, after = L0.amax(-1, keepdim=True), L1.amax(-1, keepdim=True)
    return L1 * torch.where((before > 0) & (after > 1e-6), before / after, 1)


def involvement(noise: float, start: float) -> float:
    """The paper's Smooth Involvement: s = 0.25, 0.5, 0.75, 1 as the noise falls from `start`."""
    stage = math.floor((start - noise) / RAMP_STAGE_LENGTH) + 1
    return min(max(stage, 0), RAMP_STAGES) / RAMP_STAGES


def blend(original: Tensor, corrected: Tensor, s: Tensor | float) -> Tensor:
    """s * corrected + (1 - s) * original."""
    return torch.lerp(original, corrected, s)


def drop_rivals(L0: Tensor, rivals: Tensor) -> Tensor:
    """Conflict elimination alone, with no empty prompt: the other tokens share what is freed."""
    return L0.masked_fill(rivals, -torch.inf).softmax(-1)


def hand_over(L0: Tensor, rivals: Tensor, own: Tensor) -> Tensor:
    """Elimination and enhancement in one: the rivals' probability goes to the region's phrase.

    Every other token keeps its share, the start token above all.
    """
    P = L0.softmax(-1)
    lost = P * (rivals & own.any(-1, keepdim=True))
    heirs = L0.masked_fill(~own, torch.finfo(L0.dtype).min).softmax(-1)
    return P - lost + lost.sum(-1, keepdim=True) * heirs


def gather(L0: Tensor, owner: Tensor, words: Tensor) -> Tensor:
    """Move all the attention on an object's words into its region, so that it appears there.

    `owner` is (..., pixels, objects) and `words` is (..., objects, tokens), both 0 or 1. An object
    whose region is too small for this grid is left alone.
    """
    mass = L0.softmax(-1) @ words.mT
    inside = (mass * owner).sum(-2, keepdim=True)
    gain = (mass.sum(-2, keepdim=True) / inside.clamp(min=1e-20)).clamp(min=1).log()
    bias = torch.where(owner > 0, gain, -30.0) * (inside > 0)
    return L0 + bias @ words
