"""Follow a video's camera, and choose keyframes that show what it is about to see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bentwood.media.flow import camera_motion, mismatch, ramp

WRONG = (0.03, 0.07)  # windows whose mean difference is this much show different things
TRAVEL, LONGEST_GAP = 1 / 3, 50  # between keyframes: in sides, and in frames
JITTER = 0.15  # pixels; video codecs round motion to quarters of one
GAIN = 0.2  # of the filter that takes that out


@dataclass(frozen=True, eq=False)
class View:
    """A frame (1, 3, height, width), and where its camera stands."""

    pixels: Tensor
    number: int = 0
    # How far the scene has moved in all, down and right.
    moved: Tensor = field(default_factory=lambda: torch.zeros(1, 2, 1, 1, dtype=torch.float64))

    @property
    def pan(self) -> tuple[int, int]:
        """In whole pixels."""
        down, right = self.moved.round().long().flatten().tolist()
        return down, right

    @property
    def part(self) -> Tensor:
        """Of a pixel, that `pan` leaves over."""
        return (self.moved - self.moved.round()).float()

    def shift_from(self, other: "View") -> Tensor:
        return (other.moved - self.moved).float()

    def pan_from(self, other: "View") -> Tensor:
        return (other.moved.round() - self.moved.round()).float()


def next_view(before: View | None, pixels: Tensor) -> View:
    if before is None:
        return View(pixels)
    return View(pixels, before.number + 1, before.moved - camera_motion(before.pixels, pixels))


def is_cut(wrong: Tensor) -> bool:
    return bool(wrong.mean() > 0.5)


def keyframes(frames: Iterable[Tensor]) -> Iterator[tuple[View, bool]]:
    """Each, and whether it is the last of its shot."""
    key: View | None = None
    view: View | None = None
    for pixels in frames:
        before, view = view, next_view(view, pixels)
        if before is None or key is None:
            key = view
            continue
        difference = mismatch(before.pixels, pixels, view.shift_from(before))
        travel = view.shift_from(key).flatten().abs() / torch.tensor(pixels.shape[2:])
        if is_cut(ramp(difference, *WRONG)):
            yield before, True
            key = view
        elif travel.max() > TRAVEL or view.number - key.number > LONGEST_GAP:
            yield (key := before), False
    if view:
        yield view, True


class SmoothPath:
    """An alpha-beta filter of the camera's place, which never strays by more than `JITTER`."""

    def __init__(self) -> None:
        self._offset, self._speed = torch.zeros(2, 1, 2, 1, 1)
        self._count = torch.zeros(1, 2, 1, 1)  # of the frames that the speed has held for

    def offset(self, step: Tensor) -> Tensor:
        """From the measured place, after the scene has moved by `step`."""
        surprise = step - self._speed
        self._count = 1 + self._count * (surprise.abs() < 2 * JITTER)
        self._speed = self._speed + surprise * (1 / self._count).clamp(min=GAIN / 2)
        self._offset = ((1 - GAIN) * (self._offset + self._speed - step)).clamp(-JITTER, JITTER)
        return self._offset
