"""Train the judge on drawn scenes: `python -m recipes.judge`.

It never sees a generated picture. It learns to call hybrids, fragments and melted things
"deformed", and things of two colours "mixed", from ones that are made here on purpose.
"""

import json

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageFilter
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.files import save_weights
from bentwood.evaluation.metrics.judge import STRIDE, JudgeNet
from recipes import scenes
from recipes.autoencoder import trained_autoencoder
from recipes.scenes import COLOURS, SIZE, THINGS, Item
from recipes.training import WEIGHTS, train

CELLS = SIZE // STRIDE
BATCH = 24


def half(rng: Generator, side: int) -> Image.Image:
    """A mask of about half a square, cut at a random angle."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    angle = rng.uniform(0, 2 * np.pi)
    edge = (x * np.cos(angle) + y * np.sin(angle) + rng.uniform(-0.15, 0.15)) * rng.uniform(3, 9)
    return Image.fromarray((255 * np.clip(edge + 0.5, 0, 1)).astype("uint8"))


def warp(rng: Generator, glyph: Image.Image, amount: float) -> Image.Image:
    """The glyph under a smooth displacement of about `amount` half-widths."""
    pixels = torch.from_numpy(np.array(glyph)).permute(2, 0, 1)[None].float()
    flow = torch.from_numpy(rng.normal(size=(1, 2, 4, 4))).float()
    flow = F.interpolate(flow * amount / flow.std(), glyph.size, mode="bicubic").movedim(1, -1)
    grid = F.affine_grid(torch.eye(2, 3)[None], list(pixels.shape), align_corners=False)
    warped = F.grid_sample(pixels, grid.float() + flow, align_corners=False)
    return Image.fromarray(warped[0].permute(1, 2, 0).byte().numpy())


def maybe_damaged(rng: Generator, item: Item) -> tuple[Image.Image, int, int]:
    """The item's glyph, damaged three times in ten, with its thing and colour labels."""
    thing, colour = THINGS.index(item.thing), list(COLOURS).index(item.colour)
    glyph, luck = scenes.sized_sprite(item.thing, item.colour, item.side), rng.random()
    if luck < 0.14:
        other = THINGS[(thing + rng.integers(1, len(THINGS))) % len(THINGS)]
        rival = scenes.sized_sprite(other, item.colour, item.side)
        mask = half(rng, item.side) if luck < 0.1 else Image.new("L", glyph.size, 128)
        return Image.composite(glyph, rival, mask), len(THINGS), colour
    if luck < 0.17:
        nothing = Image.new("RGBA", glyph.size)
        return Image.composite(glyph, nothing, half(rng, item.side)), len(THINGS), colour
    if luck < 0.23:
        return warp(rng, glyph, rng.uniform(0.22, 0.35)), len(THINGS), colour
    if luck < 0.3:
        other = list(COLOURS)[(colour + rng.integers(1, len(COLOURS))) % len(COLOURS)]
        rival = scenes.sized_sprite(item.thing, other, item.side)
        return Image.composite(glyph, rival, half(rng, item.side)), thing, len(COLOURS)
    return (warp(rng, glyph, rng.uniform(0, 0.08)) if luck < 0.7 else glyph), thing, colour


def example(rng: Generator) -> tuple[Image.Image, Tensor, Tensor]:
    """A picture, its centre heat map, and the (thing, colour) labels of cells near a centre."""
    picture = scenes.background(rng)
    heat, labels = np.zeros((CELLS, CELLS), "float32"), np.full((CELLS, CELLS, 2), -100)
    y, x = (np.mgrid[:CELLS, :CELLS] + 0.5) * STRIDE
    for item in scenes.place(rng, scenes.random_kinds(rng, rng.choice([1, 2, 3, 3, 3, 4]))):
        glyph, thing, colour = maybe_damaged(rng, item)
        picture.paste(glyph, (item.x, item.y), glyph)
        distance = np.hypot(x - item.x - item.side / 2, y - item.y - item.side / 2)
        heat = np.maximum(heat, np.exp(-((distance / (1.4 * STRIDE)) ** 2)), dtype="float32")
        labels[distance < 1.4 * STRIDE] = thing, colour
    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.6)))
    return picture, torch.from_numpy(heat), torch.from_numpy(labels)


def main() -> None:
    vae = trained_autoencoder()
    torch.manual_seed(3)
    net = JudgeNet(len(THINGS), len(COLOURS))

    def loss_at(rng: Generator) -> Tensor:
        pictures, heats, labels = zip(*(example(rng) for _ in range(BATCH)), strict=True)
        pixels, targets = scenes.to_tensor(list(pictures)), torch.stack(labels).flatten(0, 2)
        with torch.no_grad():  # a third pass through the autoencoder, as generated pictures do
            latents = vae.encoder(pixels[: BATCH // 3])
            pixels[: BATCH // 3] = vae.decoder(latents + 0.1 * torch.randn_like(latents))
        gain = 1 + 0.08 * torch.randn(BATCH, 1, 1, 1) + 0.04 * torch.randn(BATCH, 3, 1, 1)
        pixels = pixels * gain + 0.06 * torch.randn(BATCH, 3, 1, 1)
        centres, things, colours = net(pixels.clamp(-1, 1))
        return (
            10 * F.binary_cross_entropy_with_logits(centres[..., 0], torch.stack(heats))
            + F.cross_entropy(things.flatten(0, 2), targets[:, 0])
            + F.cross_entropy(colours.flatten(0, 2), targets[:, 1])
        )

    train("judge", net, loss_at, steps=3000, rate=4e-3)
    metadata = {
        "recipe": "python -m recipes.judge",
        "things": json.dumps(THINGS),
        "colours": json.dumps(list(COLOURS)),
    }
    save_weights(WEIGHTS / "judge.safetensors", "judge", 1, net.state_dict(), metadata)


if __name__ == "__main__":
    main()
