"""Prompt sets in the style of the paper's CC and MRO."""

import random
from collections.abc import Sequence
from itertools import cycle, islice

from bentwood.models.card import Card
from bentwood.prompts.listing import listing

SETS = {"cc": (400, 1), "mro": (30, 10), "triples": (200, 1)}  # prompts, and seeds for each

COLOURS = "red yellow green blue purple white black brown pink".split()
THINGS = """
    backpack balloon bench bicycle bird boat book bowl bucket candle car cat chair clock cup dog
    frog guitar horse kettle kite lamp rabbit sheep suitcase teapot train truck umbrella vase
""".split()
LOOKALIKES = """
    striped tiger, spotted leopard; black cat, white rabbit; brown horse, striped zebra;
    grey wolf, red fox; white sheep, brown goat; white swan, brown duck; black crow, white dove;
    green frog, brown toad; brown bear, black gorilla; grey mouse, golden hamster;
    brown cow, black buffalo; grey dolphin, blue shark; yellow bee, red ladybug;
    golden lion, black panther; brown owl, green parrot; red apple, green pear;
    yellow lemon, green lime; red tomato, purple plum; orange pumpkin, green watermelon;
    red rose, yellow tulip; orange carrot, green cucumber; red strawberry, blue blueberry;
    yellow bus, red truck; blue bicycle, black motorcycle; wooden chair, metal stool;
    brown violin, blue guitar; silver spoon, golden fork; white mug, green teapot;
    red backpack, blue suitcase; black boot, white sneaker
""".split(";")


def _coloured(things: Sequence[str], colours: Sequence[str], rng: random.Random) -> list[str]:
    return [
        f"{c} {thing}" for c, thing in zip(rng.sample(colours, len(things)), things, strict=True)
    ]


def prompt_set(name: str, card: Card | None = None) -> list[str]:
    """With a card, the set is made of the things that its model knows."""
    things, colours = (card.things, card.colours) if card else (THINGS, COLOURS)
    size, rng = SETS[name][0], random.Random(name)
    if name != "mro":
        count = 2 if name == "cc" else 3
        groups = [_coloured(rng.sample(things, count), colours, rng) for _ in range(size)]
    elif card:
        groups = [_coloured(pair, colours, rng) for pair in islice(cycle(card.lookalikes), size)]
    else:
        groups = [[phrase.strip() for phrase in pair.split(",")] for pair in LOOKALIKES]
    return [listing(group)[0] for group in groups]
