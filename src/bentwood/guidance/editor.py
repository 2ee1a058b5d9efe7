"""Apply the correction to a layer's attention, for the images that have regions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bentwood.attention.families import Grid
from bentwood.attention.maps import resample
from bentwood.detection.regions import Regions, widen
from bentwood.guidance import correction
from bentwood.guidance.plan import Plan
from bentwood.guidance.settings import Settings


def token_matrix(positions: Sequence[Sequence[Sequence[int]]], length: int) -> Tensor:
    """(images, objects, tokens), 1 at each object's positions. Missing objects are all 0."""
    matrix = torch.zeros(len(positions), max(map(len, positions)), length)
    for image, objects in enumerate(positions):
        for index, own in enumerate(objects):
            matrix[image, index, own] = 1
    return matrix


def _stacked(arrays: Sequence[np.ndarray], objects: int, axes: int = 1) -> Tensor:
    """Arrays whose first `axes` axes run over objects, padded to one size."""
    pads = ([(0, objects - len(a))] * axes + [(0, 0)] * (a.ndim - axes) for a in arrays)
    return torch.from_numpy(np.stack(list(map(np.pad, arrays, pads))).astype(np.float32))


def _reach(regions: Regions, margin: float) -> np.ndarray:
    """A found object may grow past its mask; a placed one keeps to its place."""
    return np.where(regions.placed[:, None, None], regions.masks, widen(regions.masks, margin))


class Editor:
    """One set of regions, as masks over pixels and tokens. It never reads from the device."""

    def __init__(
        self,
        plans: Sequence[Plan],
        regions: Sequence[Regions],
        like: Tensor,
        settings: Settings,
        strength: float,
    ) -> None:
        words = token_matrix([plan.tokens for plan in plans], like.shape[1])
        count = words.shape[1]
        # An object with no region is suppressed nowhere.
        live = [np.array(p.conflicts) & r.found for p, r in zip(plans, regions, strict=True)]
        self._settings, self._strength = settings, strength
        self.has_boxes = any(plan.boxes for plan in plans)
        self._boxed = torch.tensor([float(bool(plan.boxes)) for plan in plans]).to(like.device)
        self._words = words.to(like.device)
        self._rival_words = (_stacked(live, count, axes=2) @ words).to(like.device)
        self._masks = _stacked([_reach(r, settings.margin) for r in regions], count)
        self._placed = _stacked([r.placed for r in regions], count).to(like.device)
        self._any_placed = any(r.placed.any() for r in regions)
        self._by_grid: dict[Grid, tuple[Tensor, Tensor, Tensor]] = {}

    def _masks_at(self, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
        """Each pixel's object, its own tokens and its rivals', as (images, 1, pixels, ...)."""
        if grid not in self._by_grid:
            cover = resample(self._masks, grid).flatten(2).mT[:, None]
            owner = torch.arange(cover.shape[-1]) == cover.argmax(-1, keepdim=True)
            owner = (owner & (cover.sum(-1, keepdim=True) >= 0.3)).float().to(self._words.device)
            own, rivals = (owner @ words[:, None] > 0 for words in (self._words, self._rival_words))
            self._by_grid[grid] = owner, own, rivals
        return self._by_grid[grid]

    def change(self, L0: Tensor, Lu: Tensor | None, grid: Grid, involvement: float) -> Tensor:
        """What to add to the attention probabilities of logits L0, at this involvement."""
        owner, own, rivals = self._masks_at(grid)
        settings, P0 = self._settings, L0.softmax(-1)
        # The user's boxes act in full from the first step, when the layout is still open.
        s = self._strength * self._boxed.clamp(min=involvement)[:, None, None, None]
        if self._any_placed:
            words = self._words * self._placed[..., None]
            L = correction.gather(L0, owner, words[:, None])
        else:
            L = L0
        if Lu is not None:
            L1 = correction.eliminate_conflicts(L, Lu, rivals) if settings.eliminate else L
            L2 = correction.enhance_target(L, L1) if settings.enhance else L1
            return correction.blend(L0, L2, s).softmax(-1) - P0
        if not settings.eliminate:
            P = L.softmax(-1)
        elif settings.enhance:
            P = correction.hand_over(L, rivals, own)
        else:
            P = correction.drop_rivals(L, rivals)
        return correction.blend(P0, P, s) - P0
