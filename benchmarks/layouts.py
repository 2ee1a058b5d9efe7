"""Regions on the layouts of real pictures, from the public data in ../shared/data.

python -m benchmarks.layouts
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from bentwood import Settings
from bentwood.detection.boxes import Map, Mask
from bentwood.detection.maps import token_matrix
from bentwood.detection.regions import Regions, smallest_first
from bentwood.detection.tracker import Tracker
from bentwood.guidance.editor import Editor
from bentwood.guidance.plan import Plan
from tests.fixtures.parser_scores import SHARED

SIDE = 32  # of the detector's largest grid
# Model-labelled outlines in the capybara's picture, as (x, y) in fractions.
SIGN = [(0.277, 0.487), (0.694, 0.462), (0.719, 0.766), (0.288, 0.788)]
BELLY = [(0.29, 0.8), (0.72, 0.78), (0.66, 0.93), (0.7, 0.97), (0.28, 0.97), (0.34, 0.92)]
SD14_TOKENS = [[2, 3], [6, 7], [10, 11]]
SD14_STEPS = range(10, 26)  # of 50: noise 800 to 500
LEAST_AREA = 0.02  # of a photograph, for an object that a prompt would name
BLUR, LEAK, NOISE = 0.03, (0.1, 0.4), 0.25


def edit(tokens: list[list[int]], regions: Regions, P: torch.Tensor) -> torch.Tensor:
    """The default edit's change to (height, width, tokens) probabilities."""
    plan = Plan("", [], tokens, tokens, (~np.eye(len(tokens), dtype=bool)).tolist(), {}, [], None)
    editor = Editor([plan], {0: regions}, token_matrix([tokens], P.shape[-1]), Settings(), 1.0)
    P0 = P.flatten(0, 1)[None, None]
    amounts, total = editor.change(P0, P.shape[:2], 1)
    return (amounts if total is None else (P0 + amounts) / total - P0).view(P.shape)


def removed(regions: Regions, maps: Map) -> Mask:
    """Where the edit, with its margin, takes most of each object's attention away for a rival."""
    P = torch.from_numpy(np.stack([*maps, 1 - maps.sum(0)], -1)).float().clamp(min=1e-9)
    change = edit([[index] for index in range(len(maps))], regions, P)
    return (change < -0.999 * P)[..., :-1].permute(2, 0, 1).numpy()


def coverage(polygons: list[list[tuple[float, float]]]) -> Map:
    """How much of each cell the polygons cover."""
    canvas = Image.new("F", (8 * SIDE, 8 * SIDE))
    for polygon in polygons:
        ImageDraw.Draw(canvas).polygon((8 * SIDE * np.array(polygon)).ravel().tolist(), 1)
    return np.asarray(canvas.reduce(8))


def capybara(shared: Path) -> dict[str, float]:
    """A real SD 3 run: a capybara that holds a sign."""
    tokens = np.load(shared / "sd3_capybara_attention.npz")["maps"] / 255
    maps = np.stack([tokens[2:5].sum(0), tokens[7]]) / 2
    maps = maps.reshape(2, SIDE, 2, SIDE, 2).mean((2, 4))
    regions = Tracker([1, 1]).update(maps)
    sign, belly, lost = coverage([SIGN]), coverage([BELLY]) > 0.5, removed(regions, maps)[0]
    return {
        "of the sign's cells, on the sign": (sign[regions.masks[1]] > 0).mean(),
        "of the sign, found": regions.masks[1][sign > 0.5].mean(),
        "of the body below it, edited for the sign": lost[belly].mean(),
    }


@dataclass(frozen=True)
class Layout:
    masks: Mask  # (objects, height, width): what shows of each
    counts: list[int]


def coco_layouts(shared: Path) -> Iterator[Layout]:
    """The two or three largest kinds of thing in each photograph, smaller ones in front."""
    coco = json.loads((shared / "coco/instances_val2017.json").read_text())
    for image in coco["images"]:
        size, kinds = (image["width"], image["height"]), defaultdict(list)
        for found in coco["annotations"]:
            if found["image_id"] == image["id"] and not found["iscrowd"]:
                polygons = [np.reshape(p, (-1, 2)) / size for p in found["segmentation"]]
                kinds[found["category_id"]].append(coverage(polygons) > 0.5)
        if len(kinds) < 2:
            continue
        masks = smallest_first([np.any(instances, axis=0) for instances in kinds.values()])
        areas, counts = masks.mean((1, 2)), np.array([len(each) for each in kinds.values()])
        named = [index for index in np.argsort(-areas)[:3] if areas[index] >= LEAST_AREA]
        if len(named) > 1:
            yield Layout(masks[named], counts[named].tolist())


def maps_for(masks: Mask, rng: np.random.Generator) -> Map:
    """Maps as faint as real ones: uneven, blurred, noisy, and leaking onto the other objects."""
    count = len(masks)
    uneven = ndimage.gaussian_filter(rng.normal(size=masks.shape), (0, SIDE / 8, SIDE / 8))
    leaks = np.where(np.eye(count), 1, rng.uniform(*LEAK, (count, count)))
    lit = np.tensordot(leaks, masks, 1) * np.exp(0.25 * uneven / uneven.std())
    blurred = ndimage.gaussian_filter(lit, (0, BLUR * SIDE, BLUR * SIDE))
    loudness = rng.uniform(0.025, 0.075, (count, 1, 1))
    return loudness * (blurred + 0.1) * rng.lognormal(0, NOISE, masks.shape)


def coco(shared: Path, seed: int = 100, repeats: int = 10) -> dict[str, float]:
    """Means over objects, so that a small one counts as much as a large one."""
    rng, lost, found, missing = np.random.default_rng(seed), [], [], []
    for layout in list(coco_layouts(shared)) * repeats:
        maps = maps_for(layout.masks, rng)
        regions = Tracker(layout.counts).update(maps)
        missing += Tracker(layout.counts).update(maps, settled=True).missing.tolist()
        for index, (mask, gone) in enumerate(
            zip(layout.masks, removed(regions, maps), strict=True)
        ):
            lost.append(gone[mask].mean())
            found.append(regions.masks[index][mask].mean())
    return {
        "of an object's cells, edited for a rival": np.mean(lost),
        "of an object's cells, in its own region": np.mean(found),
        "of the objects, taken for missing": np.mean(missing),
    }


def sd14_gains(shared: Path) -> Map:
    """(steps, objects): each object's attention in its own region, guided over stock."""
    steps, tracker, gains = (
        np.load(shared / "sd14_cross_attention.npz")["maps"],
        Tracker([1] * 3),
        [],
    )
    for P in steps[SD14_STEPS]:
        maps = np.stack([P[..., own].sum(-1) for own in SD14_TOKENS])
        regions = tracker.update(maps)
        edited = P + edit(SD14_TOKENS, regions, torch.from_numpy(P)).numpy()
        objects = zip(regions.masks, SD14_TOKENS, strict=True)
        gains.append([edited[mask][:, own].sum() / P[mask][:, own].sum() for mask, own in objects])
    return np.array(gains)


def main() -> None:
    for measure in (capybara, coco):
        for name, share in measure(SHARED).items():
            print(f"{measure.__name__}: {share:.1%} {name}")
    for gains in sd14_gains(SHARED).T:
        print(f"SD 1.4: an object gets {gains.min():.2f} to {gains.max():.2f} of stock attention")


if __name__ == "__main__":
    main()
