"""The correction of one cross-attention layer, as pure functions.

Logits `L` and probabilities `P` are (..., pixels, tokens). The masks broadcast against them:
`rivals[p, k]` is set where pixel p belongs to an object that token k conflicts with, and
`own[p, k]` where it belongs to the object that token k describes. The default edit needs only the
objects' own tokens. It runs in every layer, so what depends on the masks alone is worked out apart.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bentwood.detection.boxes import Map, Mask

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


class Handover(NamedTuple):
    """The masks' part of `hand_over`."""

    pools: Tensor  # (2, ...): the tokens whose probability is freed, and those that share it
    kept: Tensor  # the change of each token's own probability, as a fraction of it
    heirs: Tensor


def handover(rivals: Tensor, own: Tensor, near: Tensor, fade: Tensor, s: Tensor) -> Handover:
    """Only the fraction `near` of what is freed is handed over; the rest attends to nothing.

    The region's own phrase is then multiplied by `fade`, and the whole change by s.
    """
    heirs = own * fade
    pools = torch.stack([rivals * near, own | ~own.any(-1, keepdim=True)])  # no sum of heirs is 0
    return Handover(pools, s * (heirs - own.float() - rivals.float()), s * heirs)


def hand_over(P: Tensor, masks: Handover) -> Tensor:
    """Elimination and enhancement in one: the rivals' probability goes to the region's phrase.

    It returns the change to P, which must be positive. Every other token keeps its share, the
    start token above all.
    """
    freed, held = (P * masks.pools).sum(-1, keepdim=True).unbind()
    return torch.addcmul(masks.kept, masks.heirs, freed / held).mul_(P)


def fade_copies(maps: Map, masks: Mask, near: Map, tied: Map) -> Map:
    """The factor on a single object's words: half far from its centre, none where a copy forms.

    What that leaves them short of their stock attention in the mask goes back to the body. All are
    (objects, height, width), and `maps` is each object's attention.
    """
    fade = tied * (1 + near) / 2
    stock, left = ((m * masks).sum((1, 2), keepdims=True) for m in (maps, maps * fade))
    return fade * (stock / left.clip(min=TINY)).clip(1, MOST_GAIN)


class Room(NamedTuple):
    """The masks' part of `make_room`."""

    near: Tensor
    pools: Tensor  # (2, ...): the tokens of each pixel's object, and those of all objects
    amounts: Tensor  # how much of its shortfall is made up to each token
    barred: Tensor  # the logit that a placed object's tokens lose outside its region


def make_room(P: Tensor, masks: Room) -> Tensor:
    """What to add to the logits so that a faint or a placed object appears in its region.

    Its shortfall there is how far it is below `near` of what each head gives to any object
    anywhere.
    """
    held, total = (P * masks.pools).sum(-1, keepdim=True).unbind()
    shortfall = (masks.near * total.amax(-2, keepdim=True)).logit_(1e-6).sub_(held.logit(1e-6))
    return torch.addcmul(masks.barred, shortfall.relu_(), masks.amounts)
