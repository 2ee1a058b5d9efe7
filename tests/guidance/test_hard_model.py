"""The model with the layouts of real pictures, its judge, and guidance on it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.missing import guided, left_out
from benchmarks.quality import case_of, hard_cases, images_of, verdicts
from bentwood import Settings, guide, load_pipeline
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


@pytest.mark.slow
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


def test_a_missing_object_is_reported_and_has_no_box(builtin):
    with guide(builtin, objects=["photo", "red dog"]) as guidance:
        images_of(
            builtin, [replace(case_of([("red", "dog")]), prompt="a photo of a red dog")], None
        )
    (report,) = guidance.reports
    assert report.missing == ["photo"]
    assert [bool(boxes) for boxes in report.boxes] == [False, True]
    assert report.masks.any((1, 2)).tolist() == [False, True]
    assert "'photo' seems to be missing" in report.notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objects", "floor", "most_spoiled", "least_reported"),
    [(2, 0.55, 0.02, 0.8), (3, 0.55, 0.05, 0.55)],
)
def test_guidance_keeps_its_measured_gains(hard, objects, floor, most_spoiled, least_reported):
    """Against a relapse. The aim, not yet met, is 75% removed and 2% of right pictures spoiled."""
    todo = hard_cases(200, objects, seed=100)
    plain, (images, reported) = images_of(hard, todo, None), guided(hard, todo, Settings())
    before, after = (verdicts(todo, own, JUDGE) for own in (plain, images))
    assert after[~before].mean() >= floor
    assert (before & ~after).mean() <= most_spoiled
    omitted, still = (left_out(todo, own, JUDGE) for own in (plain, images))
    assert still.any(1).sum() <= omitted.any(1).sum() / 2
    assert reported[still].mean() >= least_reported
    assert reported[~still].mean() <= 0.02
