"""Where an object's own LoRA or reference image may act, in the output of any layer.

masks = ObjectMasks(session, layers)
masks.begin_pass(grid, length, rows)  # before every pass, a negative prompt's too
if (mask := masks.of(key, "image", output)) is not None:
    output = output + mask * update

The negative prompt's rows get no LoRA. So classifier-free guidance leads away from the stock
model's subject, which makes up for the LoRA's having only a part of the image.
"""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import ALL, Attention, Grid, Layers, additive, grid_at
from bentwood.detection.maps import resample, token_matrix
from bentwood.detection.regions import Regions, widen
from bentwood.guidance.session import Session

MARGIN = 0.2  # of the side: a character is seldom of the shape that its noun began with
LEVELS = 5  # how many grids, each half the last, a denoiser may work on
ONE_FOR_ALL = (
    "A LoRA's layers that act on the whole image at once, as modulation does, are left out."
)

Stream = Literal["image", "text", "joint"]  # what a layer's sequence holds


def _reach(regions: Regions, boxed: Collection[int]) -> np.ndarray:
    """An object that seems to be missing has no region, unless the user has given it one."""
    kept = ~regions.missing | np.isin(range(len(regions.masks)), list(boxed))
    masks = regions.masks & kept[:, None, None]
    return widen(masks, MARGIN) if masks.any() else masks


class ObjectMasks:
    def __init__(self, session: Session, layers: Layers) -> None:
        self._session, self._layers = session, layers
        self._grid, self._length = (1, 1), 0
        self._rows: Sequence[slice] = ()
        self._starts: tuple[int, ...] = ()
        self._regions: dict[int, Regions] = {}
        self._reach: dict[int, np.ndarray] = {}
        self._known: dict[tuple[object, ...], Tensor | None] = {}

    def begin_pass(self, grid: Grid, length: int, rows: Sequence[slice]) -> None:
        """`length` is that of this pass's text, and `rows` are as the session gets them."""
        self._grid, self._length, self._rows = grid, length, rows
        self._starts = tuple(run.start for run in rows)

    def tokens(self, key: str, length: int) -> Tensor:
        """(images, tokens): 1 at the words of the key's object."""
        plans = self._session.plans
        own = [[plan.tokens[plan.adapted[key]] if key in plan.adapted else []] for plan in plans]
        return token_matrix(own, length)[:, 0]

    def _pixels(self, key: str, grid: Grid) -> Tensor:
        """(images, 1, height, width)."""
        masks = torch.zeros(len(self._session.plans), 1, *grid)
        for image, reach in self._reach.items():
            index = self._session.plans[image].adapted.get(key)
            if index is not None and reach[index].any():
                self._session.mark_adapted(image, index, region := reach[index].astype(np.float32))
                masks[image] = resample(torch.from_numpy(region)[None, None], grid)[0]
        return masks

    def _of_images(self, key: str, stream: Stream, shape: torch.Size) -> Tensor | None:
        positions, grid = shape[1], self._grid
        if len(shape) == 3 and stream == "text":
            return self.tokens(key, positions)[..., None]
        if stream == "image" and not any(reach.any() for reach in self._reach.values()):
            return None
        if len(shape) == 4:
            return self._pixels(key, (shape[2], shape[3]))
        grids = (grid_at(grid, level) for level in range(LEVELS if stream == "image" else 0))
        grid = next((own for own in grids if own[0] * own[1] == positions), grid)
        count, length = grid[0] * grid[1], self._length * (stream == "joint")
        if len(shape) != 3 or positions < count + length:
            self._session.note(ONE_FOR_ALL)
            return None
        mask = torch.zeros(len(self._session.plans), positions)
        pixels = slice(count)  # padding may follow, or the tokens of an image to edit
        if stream == "joint":
            pixels, text = self._layers.spans(count, length, positions)
            mask[:, text] = self.tokens(key, length)
        mask[:, pixels] = self._pixels(key, grid).flatten(1)
        return mask[..., None]

    def _make(self, key: str, stream: Stream, shape: torch.Size, negative: bool) -> Tensor | None:
        if not (self._rows or negative) or (own := self._of_images(key, stream, shape)) is None:
            return None
        if negative:
            return own.repeat(shape[0] // len(own), *[1] * (own.ndim - 1))
        mask = torch.zeros(shape[0], *own.shape[1:])
        for rows in self._rows:
            if rows.stop <= len(mask):
                mask[rows] = own
        return mask

    def of(self, key: str, stream: Stream, output: Tensor, negative: bool = False) -> Tensor | None:
        """For (rows, channels, height, width) or (rows, positions, channels); None is nowhere.

        With `negative`, the negative prompt's rows have the regions too.
        """
        if (regions := self._session.regions) is not self._regions:
            self._regions, self._known = regions, {}
            plans = self._session.plans
            self._reach = {i: _reach(found, plans[i].boxes) for i, found in regions.items()}
        shape = output.shape
        sides = shape[2:] if len(shape) == 4 else shape[1:-1]
        kind = key, stream, negative, shape[0], sides, self._starts, output.dtype
        if kind not in self._known:
            mask = self._make(key, stream, shape, negative)
            self._known[kind] = mask if mask is None else mask.to(output)
        return self._known[kind]

    def _others(self, key: str, like: Tensor) -> tuple[Tensor, ...]:
        """For (images, heads, tokens, channels): the tokens of no object, and a mask of rivals'."""
        if (kind := (key, "others", like.shape[2], like.dtype)) not in self._known:
            words = token_matrix([plan.tokens for plan in self._session.plans], like.shape[2])
            free = 1 - words.amax(1)
            self._known[kind] = torch.stack(
                [free, (free + self.tokens(key, like.shape[2])).log()]
            ).to(like)
        free, bias = self._known[kind]  # type: ignore[misc]
        return free[:, None, :, None], bias[:, None, None]

    def reread(
        self, key: str, attention: Attention, output: Tensor, deltas: Sequence[Tensor | None]
    ) -> None:
        """Let an object's region see its LoRA on the tokens of no object, in cross-attention.

        Much of a character is learned on the start, end and pad tokens, which all pixels share.
        `deltas` are the LoRA's (rows, tokens, channels) changes to the keys and the values. The
        attention's `output` is changed in place.
        """
        if (mask := self.of(key, "image", output[:, 0])) is None:
            return
        for rows in (run for run in self._rows if run.stop <= len(output)):
            query, stock = attention.query[rows], (attention.key[rows], attention.value[rows])
            free, bias = self._others(key, stock[0])
            if (padding := attention.bias_of(rows, ALL, ALL)) is not None:
                bias = bias + additive(padding, bias.dtype)
            changed = (
                own if delta is None else torch.addcmul(own, attention.split(delta[rows]), free)
                for own, delta in zip(stock, deltas, strict=True)
            )
            before, after = (
                F.scaled_dot_product_attention(query, keys, values, bias, scale=attention.scale)
                for keys, values in (stock, changed)
            )
            output[rows].addcmul_(after - before, mask[rows, None])
