"""What only the diffusion transformers have."""

from itertools import product

import diffusers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from benchmarks.quality import cases, images_of, verdicts
from bentwood import BentwoodError, Settings, evaluate, guide, load_pipeline, train_detector
from bentwood.detection.trained import Reading
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.noise import clean_estimate, noise_levels, noised
from bentwood.hosts.diffusers.sampling import with_defaults
from bentwood.training.detectors.captions import captions
from bentwood.training.detectors.probe import Probe
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import tiny
from tests.fixtures.inputs import INPAINT, PHOTO, ROOT
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import BOXES, check_guided, flux, pixart, run_small, sana, sd3

SIZE = {"height": 32, "width": 48}
CALLS = {
    "sd3-img2img": (
        lambda: sd3(diffusers.StableDiffusion3Img2ImgPipeline),
        {"image": PHOTO} | SIZE,
    ),
    "flux-inpaint": (lambda: flux(diffusers.FluxInpaintPipeline), INPAINT),
    "sd3-pag": (lambda: sd3(diffusers.StableDiffusion3PAGPipeline), {"pag_scale": 2}),
    "sd3-skip-layers": (sd3, {"skip_guidance_layers": [1], "skip_layer_guidance_stop": 1}),
    "sd3-no-cfg": (sd3, {"guidance_scale": 1}),
    "sd3-two-each": (sd3, {"num_images_per_prompt": 2, "seeds": (0, 1)}),
    "flux-true-cfg": (flux, {"negative_prompt": "a pear and a car", "true_cfg_scale": 3}),
    "flux-img2img": (lambda: flux(diffusers.FluxImg2ImgPipeline), {"image": PHOTO} | SIZE),
    "flux-kontext": (
        lambda: flux(diffusers.FluxKontextPipeline),
        {"image": PHOTO.resize((16, 64)), "max_area": 32 * 48, "_auto_resize": False} | SIZE,
    ),
    "flux-one-step": (lambda: flux(schnell=True), {"num_inference_steps": 1}),
    "pixart-no-cfg": (pixart, {"guidance_scale": 1}),
    "sana-no-instruction": (sana, {"complex_human_instruction": None}),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    make, options = CALLS[name]
    check_guided(make(), options)


def test_a_pass_of_its_own_does_not_count_as_a_step():
    def noises(**options):
        with guide(pipe := flux()) as guidance:
            run_small(pipe, num_inference_steps=8, **options)
        return [seen.noise for seen in guidance.reports[0].history]

    assert noises(negative_prompt="a pear", true_cfg_scale=3) == noises()


def test_flux_goes_by_the_prompt_that_t5_sees():
    with guide(pipe := flux()) as guidance:
        run_small(pipe, "a photo", prompt_2=PROMPT)
    assert [obj.noun for obj in guidance.reports[0].objects] == ["cat", "dog"]


@pytest.mark.parametrize("make", [flux, pixart, sana])
def test_an_object_past_the_last_token_is_reported(make):
    with guide(pipe := make()) as guidance:
        run_small(pipe, "a red cat, " + "a photo, " * 7 + "a blue dog")
    assert "'blue dog' lies past" in guidance.reports[0].notes[0]


def test_no_matrix_of_all_pairs_is_built():
    shapes = set()

    class Shapes(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            shapes.add(tuple(getattr(result, "shape", ()))[-2:])
            return result

    with guide(pipe := flux(), boxes={"cat": BOXES["cat"]}), Shapes():
        run_small(pipe)
    pixels, tokens = 8 * 12, 24
    assert (pixels, 4) in shapes  # the watcher does see guidance's own tensors
    assert not shapes & set(product((pixels, pixels + tokens), repeat=2))


@pytest.mark.parametrize(("shift", "time"), [(1, 500), (3, 750)])
def test_flow_levels_undo_the_shift(shift, time):
    """Half noise and half picture is a signal-to-noise ratio of 1."""
    even = (tiny.parts()["scheduler"].alphas_cumprod - 0.5).abs().argmin().item()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=shift)
    scheduler.set_timesteps(sigmas=[1, 0.5])
    assert scheduler.timesteps.tolist() == [1000, time]
    assert noise_levels(scheduler) == pytest.approx([999, even], abs=1)


@given(st.floats(1, 998), st.sampled_from([1.0, 3.0]))
def test_flow_noising_is_the_schedulers(level, shift):
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=shift)
    clean, noise = torch.randn(2, 1, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    noisy, time = noised(scheduler, clean, noise, np.array([level]))
    share = float(time) / 1000
    scheduler.set_timesteps(sigmas=[share / (shift - (shift - 1) * share)])
    assert noise_levels(scheduler) == pytest.approx([level], abs=0.1)
    torch.testing.assert_close(noisy, scheduler.scale_noise(clean, scheduler.timesteps, noise))
    estimate = clean_estimate(scheduler, noisy, noise - clean, float(time))
    torch.testing.assert_close(estimate, (clean, noise))


@pytest.mark.parametrize("make", [sd3, flux, pixart, sana])
def test_a_probe_shows_the_denoiser_what_the_pipeline_would(make):
    pipe, seen = make(), []
    family = family_of(pipe)

    def note(_, args, kwargs):
        seen.append(family.arguments(args, kwargs))

    with family.denoiser.register_forward_pre_hook(note, with_kwargs=True):
        run_small(pipe, guidance_scale=1)
    latents = family.unpack(seen[1]["hidden_states"], 24)
    assert latents.shape == (1, 4, 16, 24)
    for name, value in family.inputs(latents, pipe.scheduler.timesteps[1:2]).items():
        torch.testing.assert_close(value, seen[1][name], check_dtype=False)

    probe = Probe(pipe, [Reading(family.shapes(), "shares")], (32, 48))
    (maps,) = probe._pass(
        latents, pipe.scheduler.timesteps[1:2], captions(pipe.tokenizer, ["cat", "dog"])
    )
    assert maps.shape[:3] == (1, 2, len(family.layers.read))
    assert (maps.amax((3, 4)) > 0).all()


@pytest.fixture(scope="module")
def trained():
    return tiny.quiet(load_pipeline(ROOT / "tests/transformer_model", device="cpu"))


@pytest.mark.slow
def test_guidance_removes_a_transformers_failures(trained):
    todo = cases(200, 3, seed=100)
    before, after = (verdicts(todo, images_of(trained, todo, how)) for how in (None, Settings()))
    assert after[~before].mean() >= 0.85
    assert (before & ~after).mean() <= 0.02


@pytest.mark.slow
def test_guidance_spoils_few_of_a_transformers_pairs(trained):
    todo = cases(200, 2, seed=100)
    right = verdicts(todo, images_of(trained, todo, Settings()))
    wrong = [todo[index] for index in np.flatnonzero(~right)]
    assert right.mean() >= 0.96
    assert verdicts(wrong, images_of(trained, wrong, None)).sum() <= 0.02 * len(todo)


def test_an_object_appears_in_its_box(trained):
    options = {"num_inference_steps": 10, "guidance_scale": 3, "max_sequence_length": 20}
    noise = [torch.Generator().manual_seed(seed) for seed in range(4)]
    with guide(trained, boxes={"cat": (0.5, 0.5, 1, 1)}):
        pictures = trained([PROMPT] * 4, generator=noise, output_type="np", **options).images
    red = pictures[..., 0] - pictures[..., 1:].max(-1) > 0.4
    assert (red[:, 32:, 32:].sum((1, 2)) > 0.7 * red.sum((1, 2))).all()


def test_a_detector_trains_and_guides(trained, tmp_path):
    options = {"num_inference_steps": 8, "guidance_scale": 3, "max_sequence_length": 20}
    detector = train_detector(trained, tmp_path / "d", prompts=[PROMPT], steps=2, **options)
    with guide(trained, detector=detector) as guidance:
        trained(PROMPT, **options)
    assert guidance.reports[0].history[0].layers.shape == (2, 5, 8, 8)
    with pytest.raises(BentwoodError, match="was trained for"):
        guide(sd3(), detector=detector)


def test_an_evaluation_leaves_out_what_needs_a_unet(clip, tmp_path):
    options = SIZE | {"num_inference_steps": 2, "max_sequence_length": 24, "critic": clip}
    outcome = evaluate(flux(), [PROMPT], tmp_path, **options)
    assert len(outcome.rows) == 5
    with pytest.raises(BentwoodError, match="UNets only"):
        evaluate(flux(), [PROMPT], tmp_path, methods=["structured"], **options)


def test_loading(tmp_path):
    sd3().save_pretrained(tmp_path / "sd3")
    assert generate_image(load_pipeline(tmp_path / "sd3"), GenerationSettings(PROMPT, steps=2))[
        1
    ].guided
    with pytest.raises(BentwoodError, match="its own scheduler"):
        load_pipeline(tmp_path / "sd3", scheduler="euler")


def test_errors():
    with pytest.raises(BentwoodError, match="multiple of 4"):
        with_defaults(flux(), {"height": 30})
    with pytest.raises(BentwoodError, match="default preset"):
        guide(sd3(), preset="paper")
    assert (
        "not applied"
        in generate_image(flux(), GenerationSettings(PROMPT, 0, "a pear", 32, 32, 1))[1].notes[0]
    )


def test_an_unknown_family_lists_the_known_ones():
    pipe = pixart()
    pipe.transformer = diffusers.DiTTransformer2DModel(2, 8, num_layers=1)
    with pytest.raises(BentwoodError, match=r"1\.x, 2\.x and XL.*Diffusion 3.*FLUX.*PixArt.*Sana"):
        guide(pipe)
