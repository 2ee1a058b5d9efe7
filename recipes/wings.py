"""Draw butterflies. Each latent value sets one trait: a wing's shape, a colour, a marking."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

LATENT = 48
SIZE = 128
PIXEL = 2 / SIZE

Trait = Callable[[float, float], Tensor]


def _inside(depth: Tensor, softness: float = PIXEL) -> Tensor:
    """Coverage of a shape, from each pixel's signed depth inside it."""
    return (0.5 + depth / (1.3 * softness)).clamp(0, 1)


def _colour(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    phase = (6 * hue + torch.tensor([5.0, 3.0, 1.0]).view(3, 1, 1)) % 6
    return value * (1 - saturation * torch.minimum(phase, 4 - phase).clamp(0, 1))


def _wing(
    picture: Tensor, x: Tensor, y: Tensor, trait: Trait, palette: list[Tensor], hind: bool
) -> Tensor:
    """Paint one wing, a petal in polar coordinates about the thorax."""
    inner, outer, accent, dark = palette
    aim = trait(-0.92, -0.68) if hind else trait(0.3, 0.56)
    spread = trait(0.62, 0.78) if hind else trait(0.5, 0.66)
    radius, across = torch.hypot(x, y), (torch.atan2(y, x) - aim) / spread
    reach = trait(0.58, 0.8) if hind else trait(0.76, 0.92)
    lean = trait(-0.12, 0.1) if hind else trait(0.04, 0.3)
    reach = reach * (1 + lean * across) * (1 - across.abs().clamp(max=1) ** 4) ** 0.3
    reach = reach * (1 + trait(0, 0.035 if hind else 0.02) * torch.cos(4 * math.pi * across))
    if hind:
        reach = reach + trait(-0.3, 0.3).clamp(min=0) * torch.exp(-((across / 0.13) ** 2))
    along = radius / reach.clamp(min=1e-3)
    to_side = (1 - across.abs()) * spread * radius
    depth = torch.minimum(reach - radius, to_side)

    paint = inner.lerp(outer, _inside(along - trait(0.3, 0.7), 0.35))
    paint = paint.lerp(dark, 0.75 * torch.exp(-((radius / 0.2) ** 2)))
    band = trait(-0.06, 0.1) - (along - trait(0.4, 0.62) - trait(-0.1, 0.2) * across).abs()
    paint = paint.lerp(accent, _inside(band * reach) * _inside(band + 0.02, 0.02))
    cell = (across * 2 + 0.5) % 1 - 0.5
    vein = trait(-0.004, 0.016) - cell.abs() / 2 * spread * radius
    paint = paint.lerp(dark, 0.85 * _inside(vein))
    eye, at = trait(-0.08, 0.15), trait(0.55, 0.7) * (0.7 if hind else 0.9)
    from_eye = torch.hypot(x - at * torch.cos(aim), y - at * torch.sin(aim))
    for share, ring in ((1, dark), (0.72, accent), (0.4, dark)):
        paint = paint.lerp(ring, _inside(share * eye - from_eye))
    margin = trait(0.03, 0.17)
    paint = paint.lerp(dark, _inside(torch.maximum(margin - reach + radius, 0.014 - to_side)))
    bead = torch.hypot((cell.abs() - 0.5) / 2 * spread * radius, reach - radius - margin / 2)
    paint = paint.lerp(torch.tensor(0.96), _inside(margin * trait(-0.1, 0.42) - bead))
    return picture.lerp(paint, _inside(depth))


def draw(z: Tensor) -> Tensor:
    """Pictures (n, 3, SIZE, SIZE) in [0, 1], for normal latents (n, LATENT)."""
    unused = iter(torch.special.ndtr(z).T[:, :, None, None, None])

    def trait(low: float, high: float) -> Tensor:
        return low + (high - low) * next(unused)

    centres = (torch.arange(SIZE) + 0.5) * PIXEL - 1
    x, y = centres[SIZE // 2 :].view(1, -1), -centres.view(-1, 1) - 0.04
    hue = trait(-0.4, 0.62)
    palette = [
        _colour(hue + trait(-0.1, 0.1), trait(0.5, 1), trait(0.55, 1)),
        _colour(hue + trait(-0.12, 0.12), trait(0.3, 1), trait(0.75, 1)),
        _colour(hue + trait(0.1, 0.6), trait(0.1, 0.9), trait(0.85, 1)),
        _colour(hue, trait(0.2, 0.8), trait(0.06, 0.26)),
    ]
    paper = _colour(trait(0.05, 0.2), trait(0, 0.1), trait(0.92, 0.99))
    half = paper.expand(-1, -1, SIZE, SIZE // 2)
    for hind in (True, False):
        half = _wing(half, x, y + (0.03 if hind else 0), trait, palette, hind)

    girth, length = trait(0.04, 0.065), trait(0.2, 0.3)
    parts = (0.15, 0.045, 0.045), (0.02, girth, 0.12), (-0.22, 0.75 * girth, length)
    for centre, width, height in parts:
        body = (1 - torch.hypot(x / width, (y - centre) / height)) * width
        half = half.lerp(palette[3] + 4 * body.clamp(min=0), _inside(body))
    rise, curl = trait(0.28, 0.42), trait(0.08, 0.2)
    height = ((y - 0.17) / rise).clamp(0, 1)
    off = torch.hypot(x - 0.015 - curl * height**1.5, y - 0.17 - rise * height)
    half = half.lerp(palette[3], _inside(0.009 + 0.009 * height**8 - off))
    assert next(unused, None) is None
    return torch.cat([half.flip(-1), half], -1).clamp(0, 1)
