"""Every family's latents, keywords and bends, on small models of the real pipeline classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bentwood import BentwoodError, animate, bend_picture, evaluate, guide, hand_bend, train_bend
from bentwood.evaluation.cases import Case
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures.inputs import PHOTO
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, marked, run_small, small_options


@pytest.fixture(params=marked(FAMILIES))
def pipe(request):
    return FAMILIES[request.param]()


def test_a_generation_reports_its_progress(pipe):
    shares = []
    picture, report = generate_image(
        pipe, GenerationSettings(PROMPT, 0, "a pear", 48, 32, steps=4), shares.append
    )
    assert (picture.size, report.guided, shares) == ((48, 32), True, [0.25, 0.5, 0.75, 1])


def test_latents_are_the_pipelines_own(pipe):
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    model = pipeline_part(pipe, [PROMPT], **size)
    noise = torch.Generator().manual_seed(2**32)
    stock = pipe(generator=noise, output_type="pt", **family_of(pipe).call([PROMPT], size)).images
    latent = model.samples[0].latent
    torch.testing.assert_close(family_of(pipe).decode(latent).clamp(0, 1), stock, atol=2e-3, rtol=0)
    assert family_of(pipe).encode(stock).shape == latent.shape


def red(pictures):
    return -pictures[:, 0].mean()


@pytest.mark.parametrize("part", ["decoder", "denoiser"])
def test_a_bend_trains_and_acts(pipe, part, tmp_path):
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    layer = family_of(pipe).part if part == "denoiser" else None
    options = {"samples": [PROMPT], "layer": layer, "sampling": size, "steps": 3, "batch": 1}
    if layer and "Sprint" in type(pipe).__name__:
        with pytest.raises(BentwoodError, match="cannot be noised"):
            train_bend(pipe, red, **options)
        return
    bend = train_bend(pipe, red, **options)
    assert 3 * bend.stages[0].layer.shape[1] == 2 * bend.stages[0].layer.shape[2]
    stock = run_small(pipe, output_type="pt")
    with bend.attach(pipe):
        assert not torch.equal(run_small(pipe, output_type="pt"), stock)
    assert torch.equal(run_small(pipe, output_type="pt"), stock)
    assert animate(pipe, bend, tmp_path / "a.gif", seconds=1, fps=2, prompt=PROMPT, **size).exists()
    if part == "decoder":
        bent = bend_picture(pipe, bend, PHOTO, 30)
        assert bent.size == PHOTO.size
        assert not np.array_equal(bent, PHOTO)


@pytest.mark.parametrize("part", ["decoder", "denoiser"])
def test_one_object_is_bent_in_its_own_place(pipe, part, monkeypatch):
    if part == "denoiser" and "Sprint" in type(pipe).__name__:
        pytest.skip("it takes no denoiser's bend")
    monkeypatch.setattr("bentwood.guidance.object_bends.shows", lambda *_: True)
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    model = pipeline_part(
        pipe, [PROMPT], family_of(pipe).part if part == "denoiser" else None, **size
    )
    bend = hand_bend(model, "invert")
    bend = replace(bend, stages=(replace(bend.stages[0], noise=(0, 1000)),))
    options = {"output_type": "pt" if part == "decoder" else "latent", "num_inference_steps": 2}
    outputs = []

    def keep(_, __, output):
        outputs.append(family_of(pipe).prediction(output[0], 24))

    with family_of(pipe).denoiser.register_forward_hook(keep):
        with guide(pipe, boxes=BOXES):
            plain = run_small(pipe, **options)
        with guide(pipe, boxes=BOXES, bends={"dog": bend}) as guidance:
            bent = run_small(pipe, **options)
    assert list(guidance.reports[0].bent) == ["blue dog"]
    if part == "denoiser":
        passes = zip(outputs, outputs[len(outputs) // 2 :], strict=False)
        plain, bent = next(pair for pair in passes if not torch.equal(*pair))
    change = (bent - plain)[-1].abs()
    height, width = change.shape[1:]
    assert change[:, height // 2 :, width // 2 :].mean() > 0.01
    assert not change[:, : height // 4].any()
    assert not change[:, :, : width // 4].any()


@pytest.mark.parametrize("pipe", ["sd3", "flux", "sana-sprint"], indirect=True)
def test_an_evaluation_passes_only_keywords_that_the_pipeline_has(pipe, clip, tmp_path, capsys):
    options = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    cases = [Case(PROMPT, 0, "a pear", ())]
    assert evaluate(pipe, cases, tmp_path, methods=["guided"], critic=clip, **options).rows
    distilled = any(name in type(pipe).__name__ for name in ("Flux", "Sprint"))
    assert ("negative prompt is not applied" in capsys.readouterr().err) == distilled
