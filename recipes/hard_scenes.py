"""Drawn scenes laid out as photographs are: large subjects, overlaps, thin and hollow things."""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from recipes import scenes
from recipes.scenes import COLOURS, SIZE, Item

COUNT = 20_000  # in the training set
# Each shape is a test of points (x, y) in a square from -1 to 1, with y pointing down.
SHAPES = {
    "box": lambda x, y: np.maximum(abs(x), abs(y)) < 1,
    "globe": lambda x, y: np.hypot(x, y) < 1,
    "ring": lambda x, y: (np.hypot(x, y) < 1) & (np.hypot(x, y) > 0.6),
    "pole": lambda x, y: abs(x) < 0.16,
    "plank": lambda x, y: abs(y) < 0.16,
    "cone": lambda x, y: abs(x) < (y + 1) / 2,
    "cross": lambda x, y: np.minimum(abs(x), abs(y)) < 0.34,
    "ball": lambda x, y: np.hypot(x, y) < 1,
}
THINGS = tuple(SHAPES)  # from back to front
SUBJECTS = THINGS[:3]  # each fills most of the frame, so a scene has one at most
# In pixels. As in life each thing has a size of its own, without which shapes come far more slowly.
SIDES = dict(zip(THINGS, (48, 54, 54, 52, 52, 24, 24, 18), strict=True))
RELATIONS = ("holding", "behind", "on", "beside")
PARTS = len(THINGS) + 8  # the channels of `parts_of`
MOST_HIDDEN = 0.35  # of any thing, by those in front of it
ABSENT = 0.2  # the share of captions of several things that name one which is not there
WORDS = [*THINGS, *COLOURS, *RELATIONS, *" ".join([*scenes.OPENINGS, "and"]).split()]


@cache
def shape(thing: str, side: int) -> NDArray[np.float32]:
    """How much of each pixel the thing covers, cropped to its outline."""
    y, x = (np.mgrid[: 4 * side, : 4 * side] + 0.5) / (2 * side) - 1
    cover = SHAPES[thing](x, y).reshape(side, 4, side, 4).mean((1, 3), dtype=np.float32)
    return cover[cover.any(1)][:, cover.any(0)]


def cover(item: Item) -> NDArray[np.float32]:
    canvas, glyph = np.zeros((SIZE, SIZE), np.float32), shape(item.thing, item.side)
    canvas[item.y : item.y + glyph.shape[0], item.x : item.x + glyph.shape[1]] = glyph
    return canvas


def _anywhere(rng: Generator, thing: str, colour: str) -> Item:
    side = round(SIDES[thing] * rng.uniform(0.94, 1.06))
    y, x = rng.integers(0, SIZE - np.array(shape(thing, side).shape), endpoint=True).tolist()
    return Item(thing, colour, x, y, side)


def _related(relation: str, first: Item, second: Item) -> bool:
    (height, width), (other_height, other_width) = (
        shape(item.thing, item.side).shape for item in (first, second)
    )
    dx = abs(second.x + other_width / 2 - first.x - width / 2)
    dy = second.y + other_height / 2 - first.y - height / 2
    if relation == "on":
        return dx < other_width / 3 and -4 < first.y + height - second.y < min(height, 12)
    if relation == "beside":
        return dx > (width + other_width) / 2 - 2
    return max(dx, abs(dy)) < first.side / (3.5 if relation == "holding" else 2.5)


def _visible(items: list[Item]) -> bool:
    covers = [cover(item) for item in items]
    return all(
        (back * np.max(covers[index + 1 :], axis=0)).sum() < MOST_HIDDEN * back.sum()
        for index, back in enumerate(covers[:-1])
    )


def place(rng: Generator, kinds: list[tuple[str, str]], relation: str) -> list[Item] | None:
    """The things from back to front, the first two in `relation`; None if they do not fit."""
    for _ in range(100):
        items = [_anywhere(rng, *kind) for kind in kinds]
        if len(items) == 1 or _related(relation, *items[:2]):
            items.sort(key=lambda item: THINGS.index(item.thing))
            if _visible(items):
                return items
    return None


def draw(rng: Generator, items: list[Item]) -> Image.Image:
    """On a background that is cluttered with dull patches."""
    picture = scenes.background(rng)
    pen = ImageDraw.Draw(picture)
    for _ in range(rng.integers(2, 8)):
        corner = rng.integers(-8, SIZE, 2)
        box = [*corner.tolist(), *(corner + rng.integers(3, 26, 2)).tolist()]
        tone = tuple((rng.integers(45, 140) + rng.integers(-14, 15, 3)).tolist())
        (pen.ellipse, pen.rectangle)[rng.integers(2)](box, tone)
    pixels = np.asarray(picture, np.float32)
    for item in items:
        pixels += cover(item)[..., None] * (COLOURS[item.colour] - pixels)
    return Image.fromarray(pixels.round().astype(np.uint8))


def true_scene(rng: Generator, count: int) -> tuple[list[Item], str, list[tuple[str, str]]]:
    """Different things in different colours, a true caption, and its (thing, colour) in order."""
    items = None
    while items is None:
        things = rng.choice(THINGS, count, replace=False).tolist()
        colours = rng.choice(list(COLOURS), count, replace=False).tolist()
        kinds, relation = list(zip(things, colours, strict=True)), str(rng.choice(RELATIONS))
        if count > 1 and relation != "beside":
            kinds[:2] = sorted(
                kinds[:2], key=lambda k: THINGS.index(k[0]), reverse=relation == "on"
            )
        if len(set(things) & set(SUBJECTS)) <= 1:
            items = place(rng, kinds, relation)
    if rng.random() < 0.3:
        kinds, relation = [kinds[index] for index in rng.permutation(count)], "and"
    phrases = [scenes.phrase(*kind) for kind in kinds]
    return items, " and ".join([f" {relation} ".join(phrases[:2]), *phrases[2:]]), kinds


def random_scene(rng: Generator) -> tuple[list[Item], str]:
    """A training scene. As on the web, its caption may name something that is not there."""
    items, caption, _ = true_scene(rng, int(rng.choice([1, 2, 3], p=[0.15, 0.45, 0.4])))
    if len(items) > 1 and rng.random() < ABSENT:
        del items[rng.integers(len(items))]
    return items, str(rng.choice(scenes.OPENINGS)) + caption


def parts_of(layout: NDArray[np.floating]) -> NDArray[np.float32]:
    """For each latent pixel: which thing shows, and which part. Rows are (thing, x, y, side)."""
    parts = np.zeros((PARTS, SIZE // 4, SIZE // 4), np.float32)
    y, x = np.mgrid[2:SIZE:4, 2:SIZE:4]
    for thing, left, top, side in layout[layout[:, 3] > 0].astype(int).tolist():
        height, width = shape(THINGS[thing], side).shape
        u, v = (x - left) / width, (y - top) / height
        waves = np.pi * np.array([u, v, 2 * u, 2 * v])
        kinds = np.broadcast_to(
            2 * np.eye(len(THINGS))[thing, :, None, None], (len(THINGS), *x.shape)
        )
        shows = cover(Item(THINGS[thing], "", left, top, side))[y, x] > 0
        parts[:, shows] = np.concatenate([kinds, np.sin(waves), np.cos(waves)])[:, shows]
    return parts
