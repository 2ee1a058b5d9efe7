"""The model with the layouts of real pictures, its judge, and guidance on it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.quality import case_of, hard_cases, images_of, verdicts
from bentwood import load_pipeline
from recipes import hard_scenes
from recipes.scenes import Item
from tests.fixtures.hard_judge import HardJudge
from tests.fixtures.inputs import ROOT

FOLDER = ROOT / "tests/hard_model"
JUDGE = HardJudge()


@pytest.fixture(scope="module")
def hard():
    return load_pipeline(FOLDER, device="cpu")


def test_it_is_small_and_shaped_as_real_unets_are(hard):
    assert sum(file.stat().st_size for file in FOLDER.rglob("*")) < 12e6
    assert hard.unet.config.norm_num_groups == 32
    assert not any(width % 32 for width in hard.unet.config.block_out_channels)


def test_the_judge_reads_drawn_scenes():
    rng = np.random.default_rng(100)
    layouts = [hard_scenes.true_scene(rng, 1 + index % 3)[0] for index in range(600)]
    images = [hard_scenes.draw(rng, items) for items in layouts]
    todo = [case_of([(item.colour, item.thing) for item in items]) for items in layouts]
    assert verdicts(todo, images, JUDGE).mean() >= 0.99


def test_the_judge_rejects_copies_omissions_and_swapped_colours():
    box, cone = Item("box", "red", 2, 8, 48), Item("cone", "blue", 4, 10, 24)
    swapped = [replace(box, colour="blue"), replace(cone, colour="red")]
    layouts = [[box, cone], [box, cone, replace(cone, x=38, y=38)], [box], swapped]
    images = [hard_scenes.draw(np.random.default_rng(0), items) for items in layouts]
    todo = [case_of([("red", "box"), ("blue", "cone")])] * len(layouts)
    assert verdicts(todo, images, JUDGE).tolist() == [True, False, False, False]


@pytest.mark.slow
def test_single_objects_are_right(hard):
    todo = hard_cases(30, 1, seed=100)
    assert verdicts(todo, images_of(hard, todo, None), JUDGE).mean() >= 0.9
