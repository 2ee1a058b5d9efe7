"""Hold a change to a video still on the things that it was made for."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.media.flow import camera_motion, mismatch, optical_flow, warped

MISMATCH = 0.06  # frames that differ this much after alignment show different things
MEMORY = 0.25  # seconds for an earlier frame's change to fade to about a third
REACH = 6  # of the filter, in pixels
# Of the highest frequency. Finer detail shimmers as it moves, and video has colour at half size.
LUMA_CUTOFF, CHROMA_CUTOFF = 0.7, 0.35
LUMA = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)


def _nudged(maps: Tensor, part: Tensor, cutoff: float) -> Tensor:
    """Moved down and right by parts of a pixel, through a Lanczos low-pass filter."""
    places = torch.arange(-REACH, REACH + 1) + part.view(2, 1)
    taps = (cutoff * places).sinc() * (places / REACH).sinc() * (places.abs() < REACH)
    down, right = taps / taps.sum(1, keepdim=True)
    planes = F.pad(maps.transpose(0, 1), [REACH] * 4, "replicate")
    return F.conv2d(F.conv2d(planes, down.view(1, 1, -1, 1)), right.view(1, 1, 1, -1)).transpose(
        0, 1
    )


class Steadier:
    """For each frame in turn: `follow` it, work out its change, and have that `steadied`.

    The remembered change moves with the camera by whole pixels, so resampling never wears it down.
    The part of a pixel that is left over is added on the way out.
    """

    def __init__(self) -> None:
        self._pan, self._part = torch.zeros(1, 2, 1, 1, dtype=torch.long), torch.zeros(1, 2, 1, 1)
        self._frame: Tensor | None = None
        self._change: Tensor | None = None
        self._trust = torch.zeros(())

    def follow(self, frame: Tensor, seconds: float) -> tuple[int, int]:
        """How far the scene has moved in all, down and right. `seconds` is since the last frame."""
        before, self._frame = self._frame, frame
        if before is not None and self._change is not None:
            flow = optical_flow(before, frame, shift := camera_motion(before, frame))
            whole = (self._part - shift).round()
            self._pan, self._part = self._pan + whole.long(), self._part - shift - whole
            self._change, inside = warped(self._change, flow - shift - whole)
            trust = inside * torch.exp(-((mismatch(before, frame, flow) / MISMATCH) ** 2))
            is_cut = trust.mean() < 0.5
            self._trust = ~is_cut * trust * math.exp(-seconds / MEMORY)
        down, right = self._pan.flatten().tolist()
        return down, right

    def steadied(self, change: Tensor) -> Tensor:
        """Blended with the earlier frames' changes, where these show the same thing."""
        self._change = change if self._change is None else change.lerp(self._change, self._trust)
        luma = (LUMA * self._change).sum(1, keepdim=True)
        chroma = _nudged(self._change - luma, self._part, CHROMA_CUTOFF)
        return _nudged(luma, self._part, LUMA_CUTOFF) + chroma
