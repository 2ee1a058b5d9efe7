"""The trained models, their judge, and guidance on them."""

import numpy as np
import pytest
import torch

from benchmarks.quality import case_of, cases, images_of, verdicts
from bentwood import Settings, guide, load_pipeline
from bentwood.evaluation.cases import cases_for
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.tap import tap
from bentwood.models.card import FOLDER, builtin_card
from recipes import scenes
from recipes.judge import maybe_damaged
from tests.fixtures.inputs import ROOT
from tests.fixtures.tiny import PROMPT, quiet


@pytest.fixture(scope="module")
def second():
    return quiet(load_pipeline(str(ROOT / "tests/second_model"), device="cpu"))


def test_the_built_in_model_is_small():
    assert sum(file.stat().st_size for file in FOLDER.rglob("*")) < 12e6


@pytest.mark.slow
def test_the_judge_reads_drawn_scenes():
    rng = np.random.default_rng(100)
    layouts = [scenes.place(rng, scenes.random_kinds(rng, 1 + i % 3)) for i in range(900)]
    images = [scenes.draw(rng, items) for items in layouts]
    todo = [case_of([(item.colour, item.thing) for item in items]) for items in layouts]
    assert verdicts(todo, images).mean() >= 0.99


def test_the_judge_rejects_damaged_things():
    rng, pictures, wanted = np.random.default_rng(100), [], []
    while len(pictures) < 300:
        (item,) = scenes.place(rng, scenes.random_kinds(rng, 1))
        glyph, thing, colour = maybe_damaged(rng, item)
        if thing == len(scenes.THINGS) or colour == len(scenes.COLOURS):
            pictures.append(scenes.background(rng))
            pictures[-1].paste(glyph, (item.x, item.y), glyph)
            wanted.append(case_of([(item.colour, item.thing)]))
    assert verdicts(wanted, pictures).mean() < 0.15


@pytest.mark.slow
def test_the_demo_shows_failures_that_guidance_removes(builtin):
    todo = [cases_for([prompt], seed=seed)[0] for prompt, seed in builtin_card().demo]
    assert not verdicts(todo, images_of(builtin, todo, None)).any()
    assert verdicts(todo, images_of(builtin, todo, Settings())).all()


def test_an_object_appears_in_its_box(builtin):
    noise = [torch.Generator().manual_seed(seed) for seed in range(4)]
    with guide(builtin, boxes={"cat": (0.5, 0.5, 1, 1)}):
        options = {"num_inference_steps": 10, "guidance_scale": 3, "output_type": "np"}
        pictures = builtin([PROMPT] * 4, generator=noise, **options).images
    red = pictures[..., 0] - pictures[..., 1:].max(-1) > 0.4
    assert (red[:, 32:, 32:].sum((1, 2)) > 0.8 * red.sum((1, 2))).all()


def test_the_second_model_differs_as_real_ones_do(second, builtin):
    assert second.scheduler.config.prediction_type != builtin.scheduler.config.prediction_type
    assert len(second.unet.down_blocks) != len(builtin.unet.down_blocks)
    shares = []

    def note(attention):
        shares.append(attention.logits(slice(1, 2)).softmax(-1)[..., 0].mean())
        return attention.output()

    with tap(family_of(second).modules, lambda _: note):
        second(PROMPT, num_inference_steps=4, generator=torch.Generator().manual_seed(0))
    assert np.mean(shares) > 0.75

    with torch.no_grad():
        embeds = second.encode_prompt([PROMPT, "a green bear and a blue dog"], "cpu", 1, False)[0]
    assert torch.cosine_similarity(*embeds[:, 7], dim=0) < 0.9  # earlier words leak into "dog"


@pytest.mark.slow
def test_single_objects_are_right(builtin):
    todo = cases(200, 1, seed=100)
    assert verdicts(todo, images_of(builtin, todo, None)).mean() >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("model", "floors"), [("builtin", (0.9, 0.9)), ("second", (0.7, 0.75))])
def test_guidance_removes_failures_and_spoils_little(request, model, floors):
    pipe = request.getfixturevalue(model)
    for objects, floor in zip((2, 3), floors, strict=True):
        todo = cases(200, objects, seed=100)
        before, after = (verdicts(todo, images_of(pipe, todo, how)) for how in (None, Settings()))
        assert after[~before].mean() >= floor
        assert (before & ~after).mean() <= 0.02
