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
TINY = 1e-30
MOST_GAIN = 4  # of a body's attention, from its faded copies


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


def hand_over(P: Tensor, rivals: Tensor, own: Tensor, near: Tensor | float = 1) -> Tensor:
    """Elimination and enhancement in one: the rivals' probability goes to the region's phrase.

    Every other token keeps its share, the start token above all. Only the fraction `near` of
    each pixel's freed probability is handed over; the rest attends to nothing.
    """
    lost = P * rivals
    heirs = (P + TINY) * own
    heirs = heirs / heirs.sum(-1, keepdim=True).clamp(min=TINY)
    return P - lost + near * lost.sum(-1, keepdim=True) * heirs


def fade_copies(
    P0: Tensor, P: Tensor, own: Tensor, near: Tensor, tied: Tensor, inside: Tensor
) -> Tensor:
    """Fade a single object's words: by half far from its centre, wholly where a copy forms.

    What that leaves them short of their stock attention P0 `inside` the mask goes back to the body.
    """
    faded = P * tied * (1 + near) / 2
    stock, left = ((shares * own * inside).sum(-2, keepdim=True) for shares in (P0, faded))
    gain = (stock / left.clamp(min=TINY)).clamp(1, MOST_GAIN)
    return torch.where(own, (faded * gain).clamp(max=1), P)


def _shortfall(L0: Tensor, words: Tensor, near: Tensor | float = 1) -> Tensor:
    """In logits, how far each object is below what each head gives to any object anywhere."""
    shares = L0.softmax(-1) @ words.mT
    peak = near * shares.sum(-1, keepdim=True).amax(-2, keepdim=True)
    return (peak.logit(1e-6) - shares.logit(1e-6)).clamp(min=0)


def lift(L0: Tensor, owner: Tensor, words: Tensor, amounts: Tensor) -> Tensor:
    """Make up `amounts` of each faint object's shortfall, in its region. Shapes as in `gather`."""
    return L0 + (_shortfall(L0, words) * owner * amounts) @ words


def gather(L0: Tensor, owner: Tensor, near: Tensor, words: Tensor, placed: Tensor) -> Tensor:
    """Make each placed object appear in its region, and nowhere else.

    There, its words get as much attention as each head gives to any object anywhere. `owner` is
    (..., pixels, objects), `words` is (..., objects, tokens) and `placed` is (..., 1, objects),
    all 0 or 1. An object whose region is too small for this grid is left alone.
    """
    bias = torch.where(owner > 0, _shortfall(L0, words, near), -30.0)
    bias = bias * placed * owner.amax(-2, keepdim=True)
    return L0 + bias @ words
