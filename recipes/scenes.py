"""Drawn scenes of tinted things on varied backgrounds, each with a true caption."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from recipes.sprites import EMOJI, SHEET, SIDE

SIZE = 64
COUNT = 60_000  # in the training set
THINGS = tuple(EMOJI)
COLOURS = {
    "red": (232, 40, 40),
    "yellow": (250, 214, 30),
    "green": (40, 190, 60),
    "blue": (40, 110, 250),
    "purple": (176, 56, 224),
    "white": (236, 236, 236),
}
SIDES = {1: (22, 44), 2: (21, 35), 3: (20, 29), 4: (18, 25)}  # pixels, by the number of things
OPENINGS = ("", "", "", "a picture of ", "a photo of ")
JOINS = (" and ", " and ", " and ", " next to ")


@dataclass(frozen=True)
class Item:
    """One thing in a scene: a square of `side` pixels whose top left corner is (x, y)."""

    thing: str
    colour: str
    x: int
    y: int
    side: int


@cache
def sprite(thing: str, colour: str) -> Image.Image:
    """The thing's glyph, with its commonest shade turned into the colour."""
    left = THINGS.index(thing) * SIDE
    glyph = Image.open(SHEET).crop((left, 0, left + SIDE, SIDE))
    alpha = np.asarray(glyph)[..., 3:]
    shade = np.asarray(glyph.convert("L"), dtype=np.float32)[..., None]
    shade = shade / np.median(shade[alpha > 200])
    tint = np.array(COLOURS[colour], dtype=np.float32)
    lighter = tint + (255 - tint) * np.clip((shade - 1) * 0.8, 0, 0.5)
    pixels = np.where(shade < 1, tint * shade**1.6, lighter)
    return Image.fromarray(np.concatenate([pixels.astype(np.uint8), alpha], axis=-1))


@cache
def sized_sprite(thing: str, colour: str, side: int) -> Image.Image:
    return sprite(thing, colour).resize((side, side), Image.Resampling.LANCZOS)


def background(rng: Generator) -> Image.Image:
    """Two muted tones that meet in a soft gradient or at a tilted horizon."""
    tones = rng.uniform(45, 150) + rng.uniform(-22, 22, (2, 1)) + rng.uniform(-22, 22, (2, 3))
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    height = y + rng.normal(0, 0.25) * x - rng.uniform(-0.5, 0.5)
    blend = 1 / (1 + np.exp(-height * rng.choice([2, 4, 14])))[..., None]
    return Image.fromarray((tones[0] * (1 - blend) + tones[1] * blend).clip(0, 255).astype("uint8"))


def place(rng: Generator, kinds: list[tuple[str, str]]) -> list[Item]:
    """Random sizes and places; neighbours may touch and overlap a little."""
    while True:
        sides = rng.integers(*SIDES[len(kinds)], len(kinds), endpoint=True)
        corners = rng.integers(0, SIZE - sides[:, None] + 1, (64, len(kinds), 2))
        centres = corners + sides[:, None] / 2
        gaps = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1)
        apart = (gaps >= 0.46 * (sides[:, None] + sides)) | np.eye(len(kinds), dtype=bool)
        for layout in corners[apart.all(axis=(1, 2))]:
            return [
                Item(thing, colour, int(x), int(y), int(side))
                for (thing, colour), (x, y), side in zip(kinds, layout, sides, strict=True)
            ]


def draw(rng: Generator, items: list[Item]) -> Image.Image:
    picture = background(rng)
    for index in rng.permutation(len(items)):
        item = items[index]
        glyph = sized_sprite(item.thing, item.colour, item.side)
        picture.paste(glyph, (item.x, item.y), glyph)
    return picture


def random_kinds(rng: Generator, count: int) -> list[tuple[str, str]]:
    """`count` (thing, colour) pairs, each drawn independently."""
    colours = list(COLOURS)
    return [
        (THINGS[rng.integers(len(THINGS))], colours[rng.integers(len(colours))])
        for _ in range(count)
    ]


def phrase(thing: str, colour: str = "", *, twice: bool = False) -> str:
    words = f"{colour} {thing}".strip()
    if twice:
        return f"two {words}s"
    return f"an {words}" if words[0] in "aeiou" else f"a {words}"


def listing(phrases: list[str], join: str = " and ") -> str:
    return join.join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def random_scene(rng: Generator) -> tuple[list[Item], str]:
    """A training scene and a caption that is true of it, though it may leave colours out."""
    count = int(rng.choice([1, 2, 3], p=[0.25, 0.42, 0.33]))
    twins = count > 1 and rng.random() < 0.1
    named = random_kinds(rng, count - twins)
    tell_colours = rng.random() < 0.9
    phrases = [
        phrase(thing, colour if tell_colours else "", twice=twins and index == 0)
        for index, (thing, colour) in enumerate(named)
    ]
    rng.shuffle(phrases)
    caption = rng.choice(OPENINGS) + listing(phrases, rng.choice(JOINS))
    return place(rng, named + named[:twins]), str(caption)


def to_tensor(pictures: list[Image.Image]) -> torch.Tensor:
    """Pictures as (n, 3, height, width) in [-1, 1]."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1
