"""The trained detector's parts, against calculations by hand."""

from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from bentwood.detection.attention import Attention
from bentwood.detection.maps import Maps
from bentwood.detection.network import Network
from bentwood.detection.proposals import choose
from bentwood.detection.tracker import Tracker
from bentwood.evaluation.metrics.precision import average_precision
from bentwood.hosts.diffusers.noise import noise_levels, noised
from bentwood.training.detectors.coco import Scene
from bentwood.training.detectors.examples import example
from bentwood.training.detectors.losses import dense_loss, overlaps, yolo_loss
from bentwood.training.detectors.recipe import varied

LEFT, RIGHT, LOW = (0.0, 0.0, 0.5, 0.5), (0.5, 0.0, 1.0, 0.5), (0.25, 0.625, 0.625, 1.0)
places_and_sides = st.lists(st.floats(0.01, 0.5), min_size=4, max_size=4)


@given(places_and_sides, places_and_sides)
def test_overlap_agrees_with_pycocotools(a, b):
    iou, giou = overlaps(*(torch.tensor([x, y, x + w, y + h]) for x, y, w, h in (a, b)))
    assert iou.item() == pytest.approx(mask.iou([a], [b], [0]).item(), abs=1e-4)
    assert -1 <= giou <= iou + 1e-5


def test_the_losses_by_hand():
    """On a 2 x 2 grid, every cell proposes the left half at even odds; the truth is its top."""
    logits, boxes = torch.zeros(1, 4, 1), torch.tensor([0, 0, 0.5, 1]).expand(1, 4, 1, 4)
    given = (
        logits,
        boxes,
        torch.tensor([[LEFT, (0,) * 4]]),
        torch.tensor([[[[0, 0], [0, 1]]]]).bool(),
    )
    place, size = 0.5**2, (1 - 0.5**0.5) ** 2
    assert yolo_loss(*given).item() == pytest.approx(5 * (place + size) + 2 * 0.5 * 0.25)
    assert dense_loss(*given).item() == pytest.approx(3 * np.log(2) + 2 * 0.5)


@pytest.mark.parametrize("grid", [(1, 1), (5, 9), (32, 20)])
def test_the_network_takes_any_grid_and_any_scale(grid):
    torch.manual_seed(0)
    network, maps = Network(3, "shares", 8, 2).eval(), torch.rand(2, 3, *grid)
    logits, boxes = network(maps)
    assert boxes.shape == (2, grid[0] * grid[1], 2, 4)
    torch.testing.assert_close(network(maps / 100)[0], logits)


def test_the_papers_map_is_the_mean_logit_of_the_nouns_tokens():
    logits = torch.randn(1, 3, 6, 5, generator=torch.Generator().manual_seed(0))
    maps = Maps(torch.tensor([[[0.0, 1, 1, 0, 0]]]), (2, 3), ["a"], "logits")
    keys = torch.eye(5).expand(1, 3, 5, 5)
    maps.add("a", Attention(logits, keys, keys, None, 1, None), slice(1), (2, 3))
    torch.testing.assert_close(maps.result().flatten(), logits[0, ..., 1:3].mean((0, 2)))


@pytest.mark.parametrize("schedule", ["scaled_linear", "squaredcos_cap_v2"])
def test_noising_is_the_schedulers_own(schedule):
    scheduler = diffusers.DDIMScheduler(1000, 0.00085, 0.012, schedule)
    latents, noise = torch.randn(2, 3, 4, 2, 2, generator=torch.Generator().manual_seed(0))
    samples, timesteps = noised(scheduler, latents, noise, np.array([10, 600, 900]))
    torch.testing.assert_close(samples, scheduler.add_noise(latents, noise, timesteps))
    scheduler.timesteps = timesteps
    assert noise_levels(scheduler) == pytest.approx([10, 600, 900], abs=3)


def test_crowds_and_specks_are_ignored_and_mirroring_keeps_boxes_on_their_objects():
    maps = torch.zeros(1, 8, 8)
    maps[:, :4, :4] = 1
    made = example(maps, [LEFT, (0.9, 0.9, 0.91, 1.0)], [RIGHT])
    assert made.boxes[0, :2].tolist() == [list(LEFT), [0] * 4]
    assert made.ignored.sum() == 16 + 1
    torch.manual_seed(0)
    sides = set()
    for _ in range(12):
        maps, boxes, ignored = varied(made)
        sides.add(side := -1 if boxes[0, 0, 0] else 0)
        assert maps[0, 0, 0, side] == 1
        assert ignored[0, 0, 0, -1 - side]
    assert sides == {0, -1}


def test_choosing_boxes():
    salient, near_left = np.ones((2, 8, 8)), (0.25, 0.0, 0.75, 0.5)

    def chosen(first, second):
        return [(d.box, d.scores.tolist()) for d in choose([first, second], salient, 2)]

    both = chosen([(0.9, LEFT)], [(0.8, LEFT), (0.3, near_left), (0.2, LOW), (0.15, RIGHT)])
    assert both == [(LEFT, [0.9, 0.8]), (LOW, [0, 0.2])]
    assert chosen([(0.9, LEFT)], [(0.7, near_left)])[1][0] == near_left  # a rider on a horse
    assert len(chosen([(0.9, LEFT), (0.8, LOW)], [(0.7, RIGHT)])) == 3
    assert chosen([(0.05, LEFT)], [(0.04, RIGHT)]) == []


def test_a_doubted_object_is_placed_and_stray_foreground_gets_an_owner():
    maps = np.full((2, 16, 16), 0.01)
    maps[:, 1:7, 1:7] = maps[:, 1:7, 10:15] = maps[:, 12:15, 1:4] = 1
    proposals = [[(0.9, LEFT)], [(0.3, RIGHT)]]
    regions = Tracker([1, 1]).update(maps, proposals)
    assert regions.boxes == [[LEFT], [RIGHT]]
    assert regions.placed.tolist() == [False, True]
    assert regions.masks[0, 13, 2]
    published = Tracker([1, 1], room=False, single=False).update(maps, proposals)
    assert not published.placed.any()
    assert not published.taken[13, 2]


def test_average_precision_by_hand():
    boxes, crowds = {"cat": [LEFT, RIGHT], "dog": [LEFT]}, {"cat": [], "dog": [LOW]}
    scenes = [Scene(Path(), (1, 1), boxes, crowds)]
    cats = [(0, "cat", 0.9, LEFT), (0, "cat", 0.8, LOW), (0, "cat", 0.7, RIGHT)]
    dogs = [(0, "dog", 0.9, LOW), (0, "dog", 0.8, LEFT)]  # the first is in the crowd
    precision = average_precision(scenes, cats + dogs)
    assert precision.by_label == pytest.approx({"cat": (51 + 50 * 2 / 3) / 101, "dog": 1})
    assert average_precision(scenes, []).map50 == 0
