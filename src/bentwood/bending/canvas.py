"""The default module: the paper's, made residual and given a canvas to read texture from."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.bending.edit import Corner
from bentwood.bending.layers import editing, feature_maps
from bentwood.bending.modules import BendingModule, with_coordinates
from bentwood.media.images import resized
from bentwood.models.image_model import ImageModel

SIDES, DEPTH = (8, 16, 32, 64), 8
GAIN = 12  # the canvas is stored this much smaller, so that it learns this much faster
WARP = 0.08  # the canvas's greatest shift, in half sides
SORT_REACH = 0.05  # a sorted row's usual move, in sides
NUDGE, USUAL_CHANGE = 0.3, 0.033  # noise, in deviations, and what it does to an image at reach 1


class CanvasModule(BendingModule):
    """Adds to the activation, starting from zero, in units of each channel's own deviation.

    On an even area, convolutions alone can make only flat colour or a repeating mesh. The canvas,
    a learned pyramid of noise, gives them something irregular. Each image warps it its own way,
    and moves it by about `wander` half sides. Past its edges it is mirrored.
    """

    kind = "canvas"
    mean: Tensor
    std: Tensor
    warp: Tensor
    reach: Tensor

    def __init__(
        self, channels: int, hidden: int, *options: Any, wander: float = 0, **named: Any
    ) -> None:
        super().__init__(channels, hidden, *options, **named)
        self.local, self.wander = False, wander
        self.settings |= {"wander": wander} if wander else {}
        self.first.padding_mode = self.second.padding_mode = "replicate"
        for weight in self.second.parameters():
            nn.init.zeros_(weight)
        self.canvas = nn.ParameterList(torch.randn(DEPTH, side, side) / GAIN for side in SIDES)
        self.read = nn.Conv2d(DEPTH * len(SIDES), hidden, 3, padding=1, padding_mode="replicate")
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))
        self.register_buffer("reach", torch.ones(1))
        self.register_buffer("warp", torch.randn(2, channels, 1, 1))

    def calibrate(self, model: ImageModel, layer: str, seeds: Sequence[int]) -> None:
        """Measure the layer, and how far it moves the image, so that one lr suits them all."""
        maps = torch.stack([feature_maps(model, layer, seed).cpu() for seed in seeds])
        std, mean = torch.std_mean(maps, (0, 2, 3), correction=0)
        self.mean.copy_(mean.view_as(self.mean))
        self.std.copy_(std.clamp(min=0.1 * std.mean().item() or 1).view_as(self.std))
        self.warp /= self._offsets(self._scaled(maps)).std().item() or 1

        if self.wander:  # the same in every generator, however much or little its images differ
            spread = self._offsets(self._scaled(maps)).mean((2, 3)).std(0, correction=0).mean()
            self.settings["wander"] = self.wander = self.wander / max(spread.item(), 0.01)

        def nudged(x: Tensor) -> Tensor:
            with torch.random.fork_rng([]):  # the generator's own noise must stay as it is
                noise = F.interpolate(torch.randn(*x.shape[:2], 8, 8), x.shape[2:])
            return x + (NUDGE * self.std * noise).to(x)

        with editing(model.module, layer, nudged, model.grids):
            moved = model.pictures(seeds)
        change = (moved - model.pictures(seeds)).square().mean().sqrt()
        self.reach.copy_((USUAL_CHANGE / change).clamp(0.1, 10))

    def _scaled(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def _offsets(self, features: Tensor) -> Tensor:
        return resized(F.conv2d(features.detach(), self.warp), 4)

    def _texture(self, features: Tensor) -> Tensor:
        size = features.shape[2:]
        canvas = GAIN * torch.cat([resized(level[None], size) for level in self.canvas], 1)
        coarse = self._offsets(features)
        offsets = F.interpolate(coarse.tanh(), size, mode="bicubic")
        grid = 2 * with_coordinates(features[:, :0], 2) - 1 + WARP * offsets
        if self.wander:
            grid = grid + self.wander * coarse.mean((2, 3), keepdim=True)
        grid = grid.nan_to_num()  # at a NaN, grid_sample reads out of bounds
        canvas = canvas.expand(len(features), -1, -1, -1)
        return F.grid_sample(canvas, grid.movedim(1, 3).to(canvas), "bilinear", "reflection", True)

    def scores(self, x: Tensor, scorer: nn.Module, dim: int) -> Tensor:
        """Each row's own place, plus a bounded move, so that the subject survives the sort."""
        moves, size = super().scores(self._scaled(x), scorer, dim), x.shape[dim]
        moves = F.layer_norm(moves, (size,), eps=1e-8)
        return torch.arange(size, device=x.device) + SORT_REACH * size * moves

    def _changed(self, x: Tensor, texture: Callable[[Tensor], Tensor]) -> Tensor:
        x = self.sorted(x)
        features = self._scaled(x)
        hidden = self.first(with_coordinates(features, self.coordinates))
        hidden = hidden + self.read(texture(features))
        return x + self.reach * self.std * self.second(self.activation(hidden))

    def forward(self, x: Tensor) -> Tensor:
        return self._changed(x, self._texture)


class TiledModule(CanvasModule):
    """Its canvas repeats at the scale that it was trained at, so any size or tile looks alike."""

    kind = "tiled"

    def __init__(self, *options: Any, period: int, **named: Any) -> None:
        super().__init__(*options, **named)
        self.settings["period"] = self.period = period
        self.local = not (self.coordinates or self.dims)

    def _repeated(self, corner: Corner, features: Tensor) -> Tensor:
        size = self.period
        wrapped = (resized(level.tile(3, 3)[None], 3 * size) for level in self.canvas)
        canvas = GAIN * torch.cat([level[..., size:-size, size:-size] for level in wrapped], 1)
        # In training it lies anywhere, so that it has no seam: by the image's seed, so that it
        # lies still through a denoiser's passes.
        starts = divmod(torch.initial_seed() * 2654435761 >> 16, size) if self.training else corner
        for dim, start in zip((2, 3), starts, strict=True):
            places = (start + torch.arange(features.shape[dim], device=canvas.device)) % size
            canvas = canvas.index_select(dim, places)
        return canvas

    def forward(self, x: Tensor, corner: Corner = (0, 0)) -> Tensor:
        return self._changed(x, partial(self._repeated, corner))

    def placed(self, x: Tensor, corner: Corner, side: float, scale: float) -> Tensor:
        return self(x, corner)
