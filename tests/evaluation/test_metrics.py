"""Each measure, against an independent calculation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import linalg, stats
from transformers import AutoModel, AutoTokenizer, CLIPImageProcessorPil

from bentwood.evaluation.cases import Case, cases_for
from bentwood.evaluation.metrics.checks import CriticCheck, JudgeCheck
from bentwood.evaluation.metrics.frechet import Features, Moments, frechet_distance
from bentwood.evaluation.metrics.memory import peak_megabytes
from bentwood.evaluation.metrics.rates import gain, mean, rate, sign_test
from bentwood.evaluation.metrics.scoring import Scorer
from bentwood.media.images import read_image
from tests.fixtures.inputs import scene


@given(st.lists(st.booleans(), min_size=1))
def test_a_rate_has_wilsons_interval(hits):
    expected = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    assert (rate(hits).low, rate(hits).high) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_mean_and_the_sign_test():
    values = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (mean(values).low, mean(values).high) == pytest.approx(tuple(expected))
    assert sign_test(5, 0) == pytest.approx(2 / 32)
    assert rate([]) is mean([1.0]) is None


def moments(rows):
    made = Moments()
    for row in rows:
        made.add(row)
    return made


def test_the_frechet_distance():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6)) + shift for shift in (0, 1))
    A, B = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(
        A + B - 2 * linalg.sqrtm(A @ B).real
    )
    assert frechet_distance(moments(a), moments(b)) == pytest.approx(expected)
    few = a[:3]  # fewer pictures than features
    assert frechet_distance(moments(few), moments(few + 2)) == pytest.approx(6 * 4, abs=1e-4)


@pytest.mark.parametrize("n", [8, 30, 100])
@pytest.mark.parametrize(("up", "down"), [(0.3, 0.02), (0.05, 0.05), (0.1, 0.4)])
def test_a_gains_interval_holds_the_truth(up, down, n):
    outcomes = [(w, lost, n - w - lost) for w in range(n + 1) for lost in range(n + 1 - w)]
    chances = stats.multinomial.pmf(outcomes, n, [up, down, 1 - up - down])
    found = [gain(wins, losses, n) for wins, losses, _ in outcomes]
    assert chances @ [estimate.low <= up - down <= estimate.high for estimate in found] > 0.94
    assert chances @ [estimate.high - estimate.low for estimate in found] < 3 / n**0.5


def test_peak_memory():
    there = torch.zeros(2**20)

    def work():
        first = there.view(2, -1) + 1
        del first
        return there + 1, torch.cat([there, there]).view(2, -1)

    assert peak_megabytes(work) == pytest.approx(12, abs=0.01)


def test_scores_agree_with_transformers(clip, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    for name, own in zip("ab", pixels, strict=True):
        Image.fromarray(own).save(tmp_path / f"{name}.png")
    prompt = "a red cat and " * 20 + "a dog"  # longer than the critic reads
    scores = Scorer("critic", clip, clip, "cpu")(
        tmp_path / "a.png", tmp_path / "b.png", Case(prompt, 0, None, ())
    )
    ids = AutoTokenizer.from_pretrained(clip)(prompt, truncation=True, return_tensors="pt")
    picture = CLIPImageProcessorPil.from_pretrained(clip)(pixels[0], return_tensors="pt")
    output = (model := AutoModel.from_pretrained(clip))(**ids, **picture)
    assert scores["text"] == pytest.approx(
        (output.image_embeds @ output.text_embeds.T).item(), abs=0.01
    )
    pooled = model.vision_model(**picture).pooler_output[0].tolist()
    assert scores["features"] == pytest.approx(pooled, abs=1e-3)
    assert scores["change"] == pytest.approx(np.sqrt(np.mean(np.diff(pixels / 255, axis=0) ** 2)))


@pytest.mark.parametrize(
    ("prompt", "present", "right"),
    [
        ("two red cats and a blue dog", [True, True], True),
        ("red cats and a dog", [True, True], True),
        ("a red cat and a blue dog", [True, True], False),
        ("two blue cats and a red dog", [False, False], False),
        ("a cat, a red cat and a green pear", [True, True, False], False),
        ("a red cat and a zebra", [], None),
    ],
)
def test_the_judges_check(prompt, present, right):
    verdict = JudgeCheck()(scene("red cat", "red cat", "blue dog"), cases_for([prompt])[0].wanted)
    assert (verdict.present, verdict.right) == (present, right)


@pytest.mark.slow
def test_real_critic_and_features_tell_good_from_bad():
    from bentwood import Critic
    from bentwood.models import DEFAULT_CRITIC, DEFAULT_FEATURES

    check = CriticCheck(Critic(DEFAULT_CRITIC))
    wanted = cases_for(["a red apple and a blue car"])[0].wanted
    assert check(scene("red apple", "blue car"), wanted).right
    assert check(scene("blue apple", "red car"), wanted).right is False
    assert check(scene("red apple"), wanted).present == [True, False]

    features = Features(DEFAULT_FEATURES)
    drawn = [read_image(scene("red cat", "blue car", seed=seed), "white") for seed in range(12)]
    noisy = [(picture + 0.3 * torch.randn_like(picture)).clamp(0, 1) for picture in drawn[6:]]
    real, good, bad = (moments(features(own)) for own in (drawn[:6], drawn[6:], noisy))
    assert 2 * frechet_distance(real, good) < frechet_distance(real, bad)
