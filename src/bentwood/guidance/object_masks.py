"""Where an object's own LoRA or reference image may act, in the output of any layer.

masks = ObjectMasks(session, layers)
masks.begin_pass(grid, length, rows)  # before every pass, a negative prompt's too
if (mask := masks.of(key, "image", output)) is not None:
    output = output + mask * update
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from bentwood.detection.attention import Grid, Layers, grid_at
from bentwood.detection.maps import resample, token_matrix
from bentwood.detection.regions import Regions, widen
from bentwood.guidance.session import Session

MARGIN = 0.125  # of the side: a character is seldom of the shape that its noun began with
LEVELS = 5  # how many grids, each half the last, a denoiser may work on
ONE_FOR_ALL = (
    "A LoRA's layers that act on the whole image at once, as modulation does, are left out."
)

Stream = Literal["image", "text", "joint"]  # what a layer's sequence holds


def _reach(regions: Regions) -> np.ndarray:
    masks = regions.masks & ~regions.missing[:, None, None]
    return widen(masks, MARGIN) & ~regions.barred | masks if masks.any() else masks


class ObjectMasks:
    def __init__(self, session: Session, layers: Layers) -> None:
        self._session, self._layers = session, layers
        self._pass: tuple[Grid, int, Sequence[slice]] = (1, 1), 0, ()
        self._regions: dict[int, Regions] = {}
        self._reach: dict[int, np.ndarray] = {}
        self._known: dict[tuple[object, ...], Tensor | None] = {}

    def begin_pass(self, grid: Grid, length: int, rows: Sequence[slice]) -> None:
        """`length` is that of this pass's text, and `rows` are as the session gets them."""
        self._pass = grid, length, rows

    def tokens(self, key: str, length: int) -> Tensor:
        """(images, tokens): 1 at the words of the key's object."""
        plans = self._session.plans
        own = [[plan.tokens[plan.adapted[key]] if key in plan.adapted else []] for plan in plans]
        return token_matrix(own, length)[:, 0]

    def _pixels(self, key: str, grid: Grid, batch: int) -> Tensor:
        """(batch, 1, height, width). The negative prompt's rows have the same regions."""
        masks = torch.zeros(len(self._session.plans), 1, *grid)
        for image, reach in self._reach.items():
            if (index := self._session.plans[image].adapted.get(key)) is not None:
                self._session.mark_adapted(image, index, region := reach[index].astype(np.float32))
                masks[image] = resample(torch.from_numpy(region)[None, None], grid)[0]
        return masks.repeat(batch // len(masks), 1, 1, 1)

    def _words(self, key: str, length: int, batch: int) -> Tensor:
        words = torch.zeros(batch, length)
        for rows in self._pass[2]:
            if rows.stop <= batch:
                words[rows] = self.tokens(key, length)
        return words

    def _make(self, key: str, stream: Stream, shape: torch.Size) -> Tensor | None:
        (grid, length, _), batch, positions = self._pass, shape[0], shape[1]
        if len(shape) == 4:
            return self._pixels(key, (shape[2], shape[3]), batch)
        if len(shape) == 3 and stream == "text":
            return self._words(key, positions, batch)[..., None]
        grids = (grid_at(grid, level) for level in range(LEVELS if stream == "image" else 0))
        grid = next((own for own in grids if own[0] * own[1] == positions), grid)
        count, length = grid[0] * grid[1], length * (stream == "joint")
        if len(shape) != 3 or positions < count + length:
            self._session.note(ONE_FOR_ALL)
            return None
        mask, pixels = torch.zeros(batch, positions), slice(count)  # the rest may be padding
        if stream == "joint":
            pixels, text = self._layers.spans(count, length, positions)
            mask[:, text] = self._words(key, length, batch)
        mask[:, pixels] = self._pixels(key, grid, batch).flatten(1)
        return mask[..., None]

    def of(self, key: str, stream: Stream, output: Tensor) -> Tensor | None:
        """For (rows, channels, height, width) or (rows, positions, channels); else None."""
        if (regions := self._session.regions) is not self._regions:
            self._regions, self._known = regions, {}
            self._reach = {image: _reach(found) for image, found in regions.items()}
        shape, rows = output.shape, tuple(run.start for run in self._pass[2])
        kind = (
            key,
            stream,
            shape[0],
            shape[2:] if len(shape) == 4 else shape[1:-1],
            rows,
            output.dtype,
        )
        if kind not in self._known:
            mask = self._make(key, stream, shape)
            self._known[kind] = mask if mask is None else mask.to(output)
        return self._known[kind]
