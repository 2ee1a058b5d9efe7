"""Apply the correction to a layer's attention, for the images that have regions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bentwood.detection.attention import Grid
from bentwood.detection.maps import resample
from bentwood.detection.regions import Regions, widen
from bentwood.guidance import correction
from bentwood.guidance.correction import TINY
from bentwood.guidance.plan import Plan
from bentwood.guidance.settings import Settings

MIN_COVER = 0.3  # how much of a coarse layer's pixel the regions must cover to edit it
BARRED = -30.0  # the logit of a placed object outside its region


def _reach(regions: Regions, margin: float) -> np.ndarray:
    """A found object may grow past its mask; a placed one keeps to its place."""
    closed = regions.placed[:, None, None] | regions.barred
    return np.where(closed, regions.masks, widen(regions.masks, margin))


def _by_grid(tensors: Any, sizes: list[int], device: torch.device) -> list[Any]:
    """A named tuple of them, or None, for each grid's run of pixels."""
    if tensors is None:
        return [None] * len(sizes)
    parts = (tensor.to(device).split_with_sizes(sizes, -2) for tensor in tensors)
    return [tensors._make(own) for own in zip(*parts, strict=True)]


class Masks(NamedTuple):
    """The regions on one layer's grid, each as (images, 1, pixels, tokens) or less."""

    rivals: Tensor
    s: Tensor
    handover: correction.Handover | None  # None before the correction begins
    room: correction.Room | None  # None if no object needs any


class Change(NamedTuple):
    """The new attention is the old one plus `amounts` on the objects' tokens, over `total`."""

    amounts: Tensor  # (images, heads, pixels, those tokens)
    total: Tensor | None = None  # (images, heads, pixels, 1)


class Editor:
    """One set of regions, as masks over pixels and tokens. It never reads from the device."""

    def __init__(
        self,
        plans: Sequence[Plan],
        regions: Mapping[int, Regions],
        words: Tensor,
        settings: Settings,
        strength: float,
        grids: Iterable[Grid] = (),
    ) -> None:
        """`words` is (images, objects, tokens). An image without regions is left as it is.

        The masks for the `grids` that the layers are known to have are made in one go.
        """
        self.grids = [*grids]
        self._settings, self._strength, self._words = settings, strength, words[:, None]
        (images, count, _), grid = words.shape, next(iter(regions.values())).masks.shape[1:]
        maps, live = np.zeros((images, 3, count, *grid)), np.zeros((images, 1, count, count))
        states = np.zeros((3, images, 1, 1, count))
        for image, found in regions.items():
            conflicts, objects = np.array(plans[image].conflicts), slice(len(found.masks))
            # An object with no region is suppressed nowhere.
            live[image, 0, objects, objects] = conflicts & found.found & settings.eliminate
            # One that conflicts with none keeps its region to itself, unedited.
            edited = (conflicts.any(1) | found.placed)[:, None, None]
            fade = correction.fade_copies(found.maps, found.masks, found.near, found.tied)
            maps[image, :, objects] = _reach(found, settings.margin) & edited, found.near, fade
            states[:2, image, 0, 0, objects] = found.placed, found.lift
            states[2, image] = bool(plans[image].boxes)
        self._maps, self._live, self._states = (
            torch.tensor(a).float() for a in (maps, live, states)
        )
        self._placing, self._lifting, self._boxed = map(np.any, states)
        self._masks: dict[tuple[Grid, float], Masks] = {}

    def _make(self, grids: list[Grid], involvement: float, device: torch.device) -> list[Masks]:
        words, (placed, lifts, boxed) = self._words, self._states
        # The user's boxes act in full from the first step, when the layout is still open.
        s = self._strength * boxed[..., :1].clamp(min=involvement)
        flat, sizes = self._maps.flatten(1, 2), [height * width for height, width in grids]
        maps = torch.cat([resample(flat, g).flatten(2) for g in grids], 2).unflatten(1, (3, -1)).mT
        cover = maps[:, :1]  # (images, 1, pixels, objects)
        covered = (cover.sum(-1, keepdim=True) >= MIN_COVER).float()
        owner = torch.zeros(cover.shape).scatter_(-1, cover.argmax(-1, keepdim=True), covered)
        near, fade = (maps[:, 1:] * owner).sum(-1, keepdim=True).split(1, 1)
        own, rivals = owner @ words > 0, owner @ self._live @ words > 0
        handover = room = None
        if begun := bool(involvement or self._boxed):
            handover = correction.handover(rivals, own, near * self._settings.enhance, fade, s)
        if self._lifting or (begun and self._placing):
            shown = [o.amax(-2, True).expand_as(o) for o in owner.split_with_sizes(sizes, -2)]
            placed = s * placed * torch.cat(shown, -2)  # unless too small for a grid
            amounts = torch.maximum(placed, self._strength * lifts)
            near = near.maximum((owner * lifts).sum(-1, keepdim=True))
            pools = torch.stack([own.float(), words.amax(2, keepdim=True).expand_as(own)])
            barred = (-placed @ words * ~own).log1p().clamp(min=BARRED)
            room = correction.Room(near, pools, owner * amounts @ words, barred)
        parts = rivals.to(device).split_with_sizes(sizes, -2), [s.to(device)] * len(grids)
        return [*map(Masks, *parts, *(_by_grid(m, sizes, device) for m in (handover, room)))]

    def _on(self, grid: Grid, involvement: float, like: Tensor) -> Masks:
        if (grid, involvement) not in self._masks:
            self.grids += [grid] * (grid not in self.grids)
            due = [g for g in self.grids if (g, involvement) not in self._masks]
            made = zip(due, self._make(due, involvement, like.device), strict=True)
            self._masks |= {(g, involvement): masks for g, masks in made}
        return self._masks[grid, involvement]

    def change(self, P: Tensor, grid: Grid, involvement: float) -> Change:
        """The default edit of the probabilities P of the objects' tokens."""
        _, _, handover, room = self._on(grid, involvement, P)
        if room is None:
            return Change(correction.hand_over(P, handover) if handover else torch.zeros_like(P))
        amounts = correction.make_room(P, room).expm1_().mul_(P)
        total = amounts.sum(-1, keepdim=True).add_(1)
        if handover:  # it does not mind that these probabilities are yet to be divided
            amounts += correction.hand_over((P + amounts).clamp_(min=TINY), handover)
        return Change(amounts, total)

    def paper_change(self, L0: Tensor, Lu: Tensor, grid: Grid, involvement: float) -> Tensor:
        """The paper's change to the probabilities of all tokens, from their logits L0."""
        (rivals, s, _, room), P0 = self._on(grid, involvement, L0), L0.softmax(-1)
        L = L0 + correction.make_room(P0, room) if room else L0
        L1 = correction.eliminate_conflicts(L, Lu, rivals)
        L2 = correction.enhance_target(L, L1) if self._settings.enhance else L1
        return correction.blend(L, L2, s).softmax(-1) - P0
