"""Where a material's training may start.

A critic is content with a faint trace of a material, so a gradient from zero ends in a faint one.
Each start is a bold use of one family of grains, in one palette, and the critic picks among them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from bentwood.bending.grains import GRAINS, INKS, TINTS, WASHES
from bentwood.bending.material import GRAIN, HUE, MaterialModule

FLAT = 0.9  # the rest of the light stays smooth, so a gradient reaches every pixel
Palette = tuple[float, float] | None  # the warmth and tint of one hue; None is the image's own
PALETTES: dict[str, Palette] = {
    "own": None,
    "grey": (0, 0),
    "sepia": (0.6, -0.05),
    "yellow": (1.7, -0.35),
    "red": (1.6, 0.3),
    "green": (0.6, -1.0),
    "teal": (-0.7, -0.5),
    "blue": (-1.3, 0),
    "violet": (-0.2, 0.9),
}


class Start(NamedTuple):
    shares: Mapping[str, float]  # of washes and inks
    light: Mapping[str, float]  # what each grain adds to it,
    warmth: Mapping[str, float] = {}
    tint: Mapping[str, float] = {}
    saturation: float = 0.2  # these three are changes
    contrast: float = -0.1
    brightness: float = 0

    @torch.no_grad()
    def apply(self, module: MaterialModule, palette: Palette) -> None:
        def each(amounts: Mapping[str, float], names: tuple[str, ...]) -> torch.Tensor:
            return torch.tensor([amounts.get(name, 0.0) for name in names])

        module.washes.copy_(each(self.shares, WASHES))
        module.inks.copy_(each(self.shares, INKS))
        light, hue = module.light, module.hue
        light.direct[0, 0], light.second.bias[0] = self.contrast, self.brightness
        light.direct[0, 3:] = each(self.light, GRAINS) / GRAIN
        hue.direct[:, 0] = 0
        hue.direct[:, 1:3] = (-0.95 if palette else self.saturation) * torch.eye(2)
        hue.direct[:, 3:] = torch.stack([each(self.warmth, TINTS), each(self.tint, TINTS)]) / GRAIN
        hue.second.bias.copy_(torch.tensor(palette or (0, 0)) / HUE)
        hue.direct.div_(HUE)


STARTS = {
    "plain": Start({}, {}, saturation=0, contrast=0),
    "panes": Start(
        {"panes": 0.7, "pane": 0.95, "outline": 0.5},
        {"pane_a": 0.1, "broad": 0.06, "pane_bevel": 0.06},
        warmth={"pane_a": 0.2},
        tint={"pane_b": 0.16},
        saturation=0.8,
        contrast=-0.2,
        brightness=0.4,
    ),
    "tiles": Start(
        {"tiles": 0.75, "tile": 0.45}, {"tile_a": 0.15, "tile_bevel": 0.15}, brightness=0.4
    ),
    "facets": Start({"panes": 1}, {"pane_a": 0.15, "pane_bevel": 0.12}),
    "wash": Start(
        {"panes": 0.5, "brushed": 0.5, "outline": 0.25},
        {"pane_rim": -0.05, "tooth": 0.06, "clouds": 0.12, "blotches": 0.08, "contrast": 0.15},
        warmth={"clouds": 0.08},
        brightness=0.55,
    ),
    "brush": Start(
        {"brushed": 0.8},
        {"broad_relief": 0.25, "broad": 0.08, "contrast": 0.1},
        warmth={"broad": 0.08},
        saturation=0.5,
    ),
    "threads": Start({"brushed": 1}, {"thread": 0.35, "thread_relief": 0.2, "contrast": 0.1}),
    "ink": Start(
        {"brushed": 1, "outline": 0.9},
        {"outline": 0.15, "contrast": 0.25, "thread": 0.12},
        brightness=0.4,
    ),
    "sketch": Start(
        {"brushed": 0.7, "outline": 0.7},
        {"outline": 0.15, "contrast": 0.2, "thread": 0.2, "speckle": 0.08},
        contrast=-0.5,
        brightness=1.4,
    ),
    "relief": Start({"blurred": 0.9}, {"relief": 0.45, "fine_relief": 0.35}, contrast=-0.7),
    "sheen": Start(
        {"brushed": 1}, {"sheen": 0.6, "relief": 0.25, "fine_relief": 0.3, "contrast": 0.25}
    ),
    "veins": Start({"brushed": 0.7}, {"veins": 0.3, "relief": 0.2, "blotches": 0.1}),
    "rough": Start({"blurred": 0.5}, {"tooth": 0.3, "blotches": 0.3, "fine_relief": 0.2}),
}


@dataclass(frozen=True)
class Look:
    """All that is chosen before the first step."""

    start: str
    palette: str
    flat: bool = False

    def __str__(self) -> str:
        return f"{self.start}, in {'flat ' * self.flat}{self.palette} colours"

    def apply(self, module: MaterialModule) -> None:
        STARTS[self.start].apply(module, PALETTES[self.palette])
        module.flat = FLAT * self.flat
