"""Guidance on every kind of pipeline and option, on small models of the real classes."""

import diffusers
import pytest
import torch
from peft import LoraConfig

from bentwood import guide
from bentwood.hosts.diffusers.clock import Clock
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.schedulers import SCHEDULERS, set_scheduler
from tests.fixtures import tiny
from tests.fixtures.inputs import INPAINT, PHOTO
from tests.fixtures.probes import watch_edits
from tests.fixtures.tiny import CAT, DOG, PROMPT, run


def check(pipe, prompt=PROMPT, tokens=CAT + DOG, guidance=None, **options):
    """Guidance changes the picture through these tokens alone, and leaves nothing behind."""
    stock = run(pipe, prompt, **options)
    with guide(pipe, **guidance or {}) as guided, watch_edits() as edits:
        picture = run(pipe, prompt, **options)
    assert [report.reason for report in guided.reports] == [None] * len(picture)
    assert picture.isfinite().all()
    assert not torch.equal(picture, stock)
    assert edits.tokens == set(tokens)
    assert torch.equal(run(pipe, prompt, **options), stock)
    return guided.reports


def sd2():
    pipe = tiny.sd(use_linear_projection=True, upcast_attention=True, attention_head_dim=(1, 2))
    pipe.scheduler.register_to_config(prediction_type="v_prediction")
    return pipe


PIPELINES = {
    "sd1": (tiny.sd, {}),
    "sd2": (sd2, {}),
    "img2img": (lambda: tiny.sd(diffusers.StableDiffusionImg2ImgPipeline), {"image": PHOTO}),
    "inpaint": (lambda: tiny.sd(diffusers.StableDiffusionInpaintPipeline, in_channels=9), INPAINT),
    "controlnet": (
        lambda: tiny.sd(diffusers.StableDiffusionControlNetPipeline, tiny.controlnet),
        {"image": PHOTO},
    ),
    "controlnet-guess": (
        lambda: tiny.sd(diffusers.StableDiffusionControlNetPipeline, tiny.controlnet),
        {"image": PHOTO, "guess_mode": True},
    ),
    "pag": (lambda: tiny.sd(diffusers.StableDiffusionPAGPipeline), {"pag_scale": 2}),
    "distilled": (lambda: tiny.sd(time_cond_proj_dim=8), {}),
    "sdxl": (tiny.sdxl, {}),
    "sdxl-base-part": (tiny.sdxl, {"denoising_end": 0.7}),
    "sdxl-inpaint": (lambda: tiny.sdxl(diffusers.StableDiffusionXLInpaintPipeline), INPAINT),
    "sdxl-controlnet": (
        lambda: tiny.sdxl(diffusers.StableDiffusionXLControlNetPipeline, extra=tiny.controlnet),
        {"image": PHOTO},
    ),
    "sdxl-refiner": (
        lambda: tiny.sdxl(diffusers.StableDiffusionXLImg2ImgPipeline, refiner=True),
        {"image": PHOTO, "denoising_start": 0.7, "num_inference_steps": 10},
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name):
    make, options = PIPELINES[name]
    check(make(), **options)


@pytest.mark.parametrize("name", ["sd1", "sdxl", "sdxl-refiner"])
@pytest.mark.parametrize("scale", [1, 5])
def test_paper_preset_needs_no_empty_prompt_in_the_batch(name, scale):
    make, options = PIPELINES[name]
    pipe, options = make(), options | {"guidance_scale": scale, "negative_prompt": "a pear"}
    with guide(pipe, preset="paper") as guidance:
        picture = run(pipe, **options)
    assert guidance.reports[0].guided
    assert picture.isfinite().all()
    assert not torch.equal(picture, run(pipe, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"negative_prompt": "a green pear and a white car"},
        {"guidance_scale": 1},
        {"height": 56, "width": 24},
        {"height": 8, "width": 8},
        {"num_images_per_prompt": 2, "seeds": (0, 1)},
    ],
    ids=str,
)
def test_option(pipe, options):
    check(pipe, **options)


def test_sizes_that_do_not_halve_evenly():
    pipe = tiny.sd(
        block_out_channels=(8, 8, 8, 8),
        down_block_types=("CrossAttnDownBlock2D",) * 4,
        up_block_types=("CrossAttnUpBlock2D",) * 4,
        sample_size=128,
    )
    assert check(pipe, height=72, width=40)[0].masks.shape == (2, 5, 3)


def test_a_callback_may_drop_the_unconditional_half(pipe):
    from diffusers.callbacks import SDCFGCutoffCallback

    check(pipe, callback_on_step_end=SDCFGCutoffCallback(cutoff_step_ratio=0.3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(pipe, dtype):
    check(pipe.to(dtype), num_inference_steps=2, height=16, width=24)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_cuda(pipe, dtype):
    check(pipe.to("cuda", dtype))
    pipe.enable_model_cpu_offload()
    check(pipe)


@pytest.mark.parametrize("steps", [1, 4, 8])
@pytest.mark.parametrize("name", [*SCHEDULERS, "edm"])
def test_scheduler(pipe, name, steps):
    if name == "edm":
        pipe.scheduler = diffusers.EDMEulerScheduler()
    else:
        set_scheduler(pipe, name)
    with guide(pipe) as guidance:
        picture = run(pipe, num_inference_steps=steps, height=16, width=24)
    assert picture.isfinite().all()
    assert not torch.equal(picture, run(pipe, num_inference_steps=steps, height=16, width=24))
    noises = [seen.noise for seen in guidance.reports[0].history]
    assert noises == sorted(set(noises), reverse=True)
    assert steps == 1 or 500 < noises[0] < 1000


def test_img2img_starts_at_its_own_noise_level():
    pipe = tiny.sd(diffusers.StableDiffusionImg2ImgPipeline)
    set_scheduler(pipe, "heun")
    (report,) = check(pipe, image=PHOTO, strength=0.5, num_inference_steps=10)
    assert report.history[0].noise == pytest.approx(999 * 4 / 9)


@pytest.mark.parametrize("guidance", [{}, {"boxes": {"cat": (0, 0, 0.5, 1)}}, {"preset": "paper"}])
def test_autocast(pipe, guidance):
    with torch.autocast("cpu", torch.bfloat16), guide(pipe, **guidance) as guided:
        assert run(pipe, num_inference_steps=2, height=16, width=24).isfinite().all()
    assert guided.reports[0].guided


def test_lora(pipe):
    config = LoraConfig(r=2, target_modules=["to_q", "to_k", "to_v"], init_lora_weights=False)
    pipe.unet.add_adapter(config)
    check(pipe, cross_attention_kwargs={"scale": 0.5})


def test_fused_projections(pipe):
    pipe.fuse_qkv_projections()
    check(pipe)


def test_textual_inversion_of_several_vectors(pipe):
    tiny.load_textual_inversion(pipe, "<toy>", 3)
    (report,) = check(pipe, "a red <toy> and a blue dog", tokens=[2, 3, 4, 5, 8, 9])
    assert report.objects[0].noun == "<toy>"


def test_ip_adapter(pipe):
    tiny.load_ip_adapter(pipe)
    embeds = [torch.randn(2, 1, 8)]
    check(pipe, ip_adapter_image_embeds=embeds)
    with guide(pipe):
        one, other = (run(pipe, ip_adapter_image_embeds=[embeds[0] * k]) for k in (1, -1))
    assert not torch.allclose(one, other)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("offload", ["sequential", "model"])
def test_offload(pipe, offload, preset):
    with guide(pipe, preset=preset):
        expected = run(pipe)
    tiny.offload(pipe, offload)
    with guide(pipe, preset=preset):
        assert torch.equal(run(pipe), expected)


@pytest.mark.parametrize(
    ("second", "tokens", "nouns"),
    [
        ("oil painting", CAT + DOG, ["cat", "dog"]),
        ("a photo of a picture of a photo of a cat", [*CAT, *DOG, 11], ["cat", "dog"]),
        ("a photo of a picture of a photo of a pear", [*CAT, *DOG, 11], ["cat", "dog", "pear"]),
        ("a tiger and a dog", [3, 5, 6, 7], ["cat", "dog"]),
    ],
)
def test_second_prompt(second, tokens, nouns):
    (report,) = check(tiny.sdxl(), tokens=tokens, prompt_2=second)
    assert [obj.noun for obj in report.objects] == nouns


def test_embeddings_with_their_text(pipe):
    with torch.no_grad():
        embeds = pipe.encode_prompt(PROMPT, "cpu", 1, False)[0]
    with guide(pipe):
        expected = run(pipe)
    with guide(pipe, prompt=PROMPT):
        assert torch.equal(run(pipe, None, prompt_embeds=embeds), expected)


LONG = "a red cat, " + "a photo, " * 25 + "a blue dog"  # the dog's words are the 81st and 82nd


def test_an_object_past_the_last_token_is_reported(pipe):
    with guide(pipe) as guidance:
        picture = run(pipe, LONG)
    assert "'blue dog' lies past" in guidance.reports[0].notes[0]
    assert torch.equal(picture, run(pipe, LONG))


@pytest.mark.parametrize(("windowed", "dog"), [(True, [83, 84]), (False, [81, 82])])
def test_long_embeddings_in_either_layout(pipe, windowed, dog):
    start, *words, end = pipe.tokenizer(LONG).input_ids
    ids = [start, *words[:75], end, start, *words[75:]] if windowed else [start, *words]
    ids = torch.tensor(ids + [end] * (154 - len(ids)))
    assert pipe.tokenizer.decode(ids[dog]) == "blue dog"
    with torch.no_grad():
        embeds = pipe.text_encoder(ids.view(2, 77))[0].reshape(1, 154, -1)
    check(
        pipe,
        None,
        CAT + dog,
        {"prompt": LONG},
        prompt_embeds=embeds,
        negative_prompt_embeds=0 * embeds,
    )


@pytest.mark.parametrize("strength", [0.5, 0.8, 1])
def test_the_clock_follows_a_scheduler_that_repeats_timesteps(strength):
    pipe, seen = tiny.sd(diffusers.StableDiffusionImg2ImgPipeline), []
    pipe.scheduler = diffusers.PNDMScheduler.from_config(pipe.scheduler.config)
    clock = Clock(family := family_of(pipe))

    def note(_, args, kwargs):
        seen.append((clock.step(family.arguments(args, kwargs)).noise, float(args[1])))

    with pipe.unet.register_forward_pre_hook(note, with_kwargs=True):
        run(pipe, image=PHOTO, strength=strength, num_inference_steps=8)
    levels, timesteps = zip(*seen, strict=True)
    assert levels == pytest.approx(timesteps, abs=0.1)
