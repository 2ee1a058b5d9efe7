"""Apply the correction to a layer's attention, for the images that have regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Grid
from bentwood.detection.maps import resample, token_matrix
from bentwood.detection.regions import Regions, widen
from bentwood.guidance import correction
from bentwood.guidance.plan import Plan
from bentwood.guidance.settings import Settings

MIN_COVER = 0.3  # how much of a coarse layer's pixel the regions must cover to edit it


def _stacked(arrays: Sequence[np.ndarray], objects: int, axes: int = 1) -> Tensor:
    """Arrays whose first `axes` axes run over objects, padded to one size."""
    pads = ([(0, objects - len(a))] * axes + [(0, 0)] * (a.ndim - axes) for a in arrays)
    return torch.from_numpy(np.stack(list(map(np.pad, arrays, pads))).astype(np.float32))


def _reach(regions: Regions, margin: float) -> np.ndarray:
    """A found object may grow past its mask; a placed one keeps to its place."""
    closed = regions.placed[:, None, None] | regions.barred
    return np.where(closed, regions.masks, widen(regions.masks, margin))


class Pixels(NamedTuple):
    """The regions on one layer's grid, each as (images, 1, pixels, ...)."""

    owner: Tensor  # over objects
    own: Tensor  # over tokens
    rivals: Tensor  # over tokens
    near: Tensor
    tied: Tensor
    inside: Tensor  # the owner's mask, without its margin


class Change(NamedTuple):
    """What to add to the attention probabilities of some tokens."""

    tokens: Tensor | slice
    amounts: Tensor  # (images, heads, pixels, those tokens)


class Editor:
    """One set of regions, as masks over pixels and tokens. It never reads from the device."""

    def __init__(
        self,
        plans: Sequence[Plan],
        regions: Sequence[Regions],
        length: int,
        settings: Settings,
        strength: float,
        joint: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        """With `joint`, logits have a column for each of `tokens`, and one for all other keys."""
        self._settings, self._strength, self._device = settings, strength, device
        words = token_matrix([plan.tokens for plan in plans], length)
        positions = sorted({position for plan in plans for own in plan.tokens for position in own})
        self.tokens = torch.tensor(positions, device=device)
        self._columns: Tensor | slice = slice(-1) if joint else self.tokens
        words = F.pad(words[..., positions], (0, 1)) if joint else words
        count = words.shape[1]
        # An object with no region is suppressed nowhere.
        live = [np.array(p.conflicts) & r.found for p, r in zip(plans, regions, strict=True)]
        self._words, self._live = words, _stacked(live, count, axes=2)
        # One that conflicts with none keeps its region to itself, unedited.
        edited = [
            np.any(p.conflicts, axis=1) | r.placed for p, r in zip(plans, regions, strict=True)
        ]
        reach = _stacked([_reach(r, settings.margin) for r in regions], count)
        self._maps = [
            reach * _stacked(edited, count)[..., None, None],
            _stacked([r.near for r in regions], count),
            _stacked([r.tied for r in regions], count),
            _stacked([r.masks for r in regions], count),
        ]
        placed = _stacked([r.placed for r in regions], count)
        self._placing = None
        if any(r.placed.any() for r in regions):
            self._placing = words[:, None].to(device), placed[:, None, None].to(device)
        self._lifting = None
        if any(r.lift.any() for r in regions):
            lifts = _stacked([r.lift for r in regions], count)
            self._lifting = words[:, None].to(device), lifts[:, None, None].to(device)
        self._boxed = torch.tensor([float(bool(plan.boxes)) for plan in plans]).to(device)
        self._by_grid: dict[Grid, Pixels] = {}

    def _pixels(self, grid: Grid) -> Pixels:
        if grid not in self._by_grid:
            cover, *maps = (resample(m, grid).flatten(2).mT[:, None] for m in self._maps)
            most = torch.arange(cover.shape[-1]) == cover.argmax(-1, keepdim=True)
            owner = (most & (cover.sum(-1, keepdim=True) >= MIN_COVER)).float()
            own, rivals = (
                o @ self._words[:, None] > 0 for o in (owner, owner @ self._live[:, None])
            )
            parts = owner, own, rivals, *((m * owner).sum(-1, keepdim=True) for m in maps)
            self._by_grid[grid] = Pixels(*(part.to(self._device) for part in parts))
        return self._by_grid[grid]

    def change(self, L0: Tensor, Lu: Tensor | None, grid: Grid, involvement: float) -> Change:
        """The change to the attention of logits L0. With `Lu`, it is the paper's."""
        if self._lifting is None:
            return self._corrected(L0, Lu, grid, involvement)
        L = correction.lift(L0, self._pixels(grid).owner, *self._lifting)
        tokens, amounts = self._corrected(L, Lu, grid, involvement)
        total = self._strength * (L.softmax(-1) - L0.softmax(-1))
        total[..., tokens] += amounts
        return Change(slice(None), total)

    def _corrected(self, L0: Tensor, Lu: Tensor | None, grid: Grid, involvement: float) -> Change:
        owner, own, rivals, near, tied, inside = self._pixels(grid)
        settings, P0 = self._settings, L0.softmax(-1)
        # The user's boxes act in full from the first step, when the layout is still open.
        s = self._strength * self._boxed.clamp(min=involvement)[:, None, None, None]
        L = L0 if self._placing is None else correction.gather(L0, owner, near, *self._placing)
        if Lu is not None:
            L1 = correction.eliminate_conflicts(L, Lu, rivals) if settings.eliminate else L
            L2 = correction.enhance_target(L, L1) if settings.enhance else L1
            return Change(slice(None), correction.blend(L0, L2, s).softmax(-1) - P0)

        # Unless an object is being placed, only the objects' own few tokens change.
        tokens = self._columns if L is L0 else slice(None)
        P0, own, rivals = P0[..., tokens], own[..., tokens], rivals[..., tokens]
        P = P0 if L is L0 else L.softmax(-1)
        if settings.eliminate:
            P = correction.hand_over(P, rivals, own, near if settings.enhance else 0)
        return Change(tokens, s * (correction.fade_copies(P0, P, own, near, tied, inside) - P0))
