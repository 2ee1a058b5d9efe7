"""Hold a change to a video still on the things that it was made for.

A bend may give each frame another pattern, and a mean of those would be a blur. So one frame's
change is carried along the motion, and is renewed only where it has gone stale. What a pan brings
into view takes its change from a keyframe further on, which shows it whole.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.media.camera import WRONG, SmoothPath, View, is_cut, keyframes, next_view
from bentwood.media.flow import blurred, optical_flow, ramp, warped
from bentwood.media.images import resized

STALE = (0.015, 0.03)  # a window that differs this much from what its change was made for
MOVING = (0.02, 0.1)  # pixels a frame of a thing's own motion, whose resampling wears a change down
TORN = (0.1, 0.2)  # how fast that motion may vary from pixel to pixel, before it tears the change
RENEWAL, FADE = 0.5, 0.15  # seconds between renewals, and for the old to fade to about a third
PATCHES = 24  # along the longer side; whole ones are renewed, so that no slivers are left
SEAM = (0.04, 0.08)  # in longer sides from a frame's edge: where the next keyframe takes over
REACH, TAPER = 5, 1.8  # of the filter, in pixels
DETAIL, FORMS = 0.6, 0.4  # of the highest frequency: what moves without shimmer, and is no noise

# Of a frame and its pan; None if it has none to show.
ChangeOf = Callable[[Tensor, tuple[int, int]], Tensor | None]


def _nudged(maps: Tensor, part: Tensor, cutoff: float) -> Tensor:
    """Moved down and right by parts of a pixel, through a windowed sinc that hardly rings."""
    places = torch.arange(-REACH, REACH + 1) + part.view(2, 1)
    taps = (cutoff * places).sinc() * (-0.5 * (places / TAPER) ** 2).exp()
    down, right = (taps / taps.sum(1, keepdim=True))[:, None].expand(-1, 3, -1)
    maps = F.pad(maps, [REACH] * 4, "replicate")
    maps = F.conv2d(maps, down[:, None, :, None], groups=3)
    return F.conv2d(maps, right[:, None, None], groups=3)


def _difference(a: Tensor, b: Tensor, inside: Tensor) -> Tensor:
    return blurred(inside * (a - b).abs().mean(1, keepdim=True))


def _stretch(flow: Tensor) -> Tensor:
    """It is large along a moving thing's outline, where the flow drags the background."""
    return (F.max_pool2d(flow, 3, 1, 1) - flow).amax(1, keepdim=True)


def _depth(view: View, other: View) -> Tensor:
    """How far each of a view's pixels lies inside the other's edge, in longer sides."""
    size = view.pixels.shape[2:]
    y, x = (
        (side - 1) / 2 - (torch.arange(side) + pan - (side - 1) / 2).abs()
        for side, pan in zip(size, view.pan_from(other).flatten(), strict=True)
    )
    return y[:, None].minimum(x) / max(size)


def _patches(stale: Tensor) -> Tensor:
    """1 in and beside every patch that is a good part stale, with soft edges."""
    size = stale.shape[2:]
    rows, columns = (math.ceil(PATCHES * side / max(size)) for side in size)
    chosen = (F.adaptive_avg_pool2d(stale, (rows, columns)) > 0.25).float()
    return resized(F.max_pool2d(chosen, 3, 1, 1), size)


class _Bent:
    """A frame that is bent when it is first needed."""

    def __init__(self, view: View, change_of: ChangeOf, ends_shot: bool = False) -> None:
        self.view, self._change_of, self.ends_shot = view, change_of, ends_shot

    @cached_property
    def maps(self) -> Tensor | None:
        """Its change and its scene, (2, 3, height, width), less its pan's part of a pixel."""
        if (change := self._change_of(self.view.pixels, self.view.pan)) is None:
            return None
        back = -self.view.part
        return torch.cat([_nudged(change, back, 1), _nudged(self.view.pixels, back, FORMS)])


class Steadier:
    """`Steadier(change_of, frames)(frame, seconds)` gives each frame's change in turn.

    `frames` is a second stream of the same frames, which is read ahead and not kept. What is held
    moves with the camera by whole pixels, so a pan never wears it down.
    """

    def __init__(self, change_of: ChangeOf, frames: Iterable[Tensor]) -> None:
        self._change_of = change_of
        self._keyframes = (_Bent(view, change_of, last) for view, last in keyframes(frames))
        self._ahead: list[_Bent] = []
        self._view: View | None = None
        # The change that is shown, the one that it fades to, and the scene that this was made for.
        self._held: Tensor | None = None
        self._stale, self._age, self._path = torch.zeros(()), 0.0, SmoothPath()

    def _fresh(self, view: View, own: Tensor) -> tuple[Tensor, Tensor]:
        """A frame's maps, with the next two keyframes' along its edge; and its own share."""
        self._ahead = [key for key in self._ahead if key.view.number >= view.number]
        self._ahead += islice(self._keyframes, 2 - len(self._ahead))
        fresh, depth, own_share = own, _depth(view, view), torch.ones_like(own[:1, :1])
        for key in self._ahead:
            deeper = _depth(view, key.view)
            share = (deeper > depth) * (1 - ramp(depth, *SEAM))
            if share.any() and key.maps is not None:
                maps, inside = warped(key.maps.view(1, 6, *depth.shape), view.pan_from(key.view))
                share = share * (1 - ramp(_difference(maps[:, 3:], own[1:], inside), *WRONG))
                fresh, depth = (
                    fresh.lerp(maps.view_as(own), share),
                    depth.lerp(deeper, share[0, 0].ceil()),
                )
                own_share = own_share * (1 - share)
            if key.ends_shot:
                break
        return fresh, own_share

    def __call__(self, frame: Tensor, seconds: float) -> Tensor | None:
        """`seconds` is since the last frame."""
        before, self._view = self._view, (view := next_view(self._view, frame))
        if (own := _Bent(view, self._change_of).maps) is None:
            self._held = None
            return None
        fresh, own_share = self._fresh(view, own)
        if before is None or self._held is None:
            return self._begun(fresh, view)
        flow = optical_flow(before.pixels, frame, shift := view.shift_from(before))
        held = torch.cat([*self._held, self._stale[0]])[None]
        held, inside = warped(held, flow - shift + view.pan_from(before))
        difference = _difference(held[:, 6:9], own[1:], inside)
        if is_cut(wrong := ramp(difference, *WRONG).maximum(~inside)):
            return self._begun(fresh, view)
        wrong = wrong.maximum(ramp(_stretch(flow), *TORN))
        moving = ramp((flow - shift).abs().amax(1, keepdim=True), *MOVING)
        stale = held[:, 9:].maximum(moving).maximum(ramp(difference, *STALE)).clamp(0, 1)
        self._held = held[0, :9].unflatten(0, (3, 3)).lerp(fresh[[0, 0, 1]], wrong)
        self._stale, self._age = stale.lerp(own_share, wrong), self._age + seconds
        if self._age >= RENEWAL:
            self._held[1:] = self._held[1:].lerp(fresh, _patches(self._stale))
            self._stale, self._age = torch.zeros_like(stale), 0.0
        self._held[0] = self._held[1].lerp(self._held[0], math.exp(-seconds / FADE))
        return _nudged(self._held[:1], view.part + self._path.offset(-shift), DETAIL)

    def _begun(self, fresh: Tensor, view: View) -> Tensor:
        self._held, self._stale, self._age = fresh[[0, 0, 1]], torch.zeros_like(fresh[:1, :1]), 0.0
        self._path = SmoothPath()
        return _nudged(fresh[:1], view.part, DETAIL)
