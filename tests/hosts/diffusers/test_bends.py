"""Bends of stock pipelines: in the decoder, in the denoiser, and on one object."""

from operator import attrgetter

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from bentwood import BentwoodError, animate, guide, hand_bend, load_bend, train_bend
from bentwood.detection.outlines import outlines
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import pipeline_digest
from bentwood.hosts.diffusers.noise import clean_estimate
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.media.images import image_settings, read_image, resized
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from recipes import scenes
from tests.fixtures import tiny
from tests.fixtures.inputs import PHOTO, pixels
from tests.fixtures.probes import refused
from tests.fixtures.small import redness
from tests.fixtures.tiny_transformers import sd3

SAMPLING = {"height": 16, "width": 16, "num_inference_steps": 2}
BUILTIN = {"height": 64, "width": 64, "num_inference_steps": 10, "guidance_scale": 3}


def with_tiny_vae():
    pipe, widths = tiny.sd(), (8,) * 4
    vae = diffusers.AutoencoderTiny(
        encoder_block_out_channels=widths,
        decoder_block_out_channels=widths,
        num_encoder_blocks=(1,) * 4,
        num_decoder_blocks=(1,) * 4,
    )
    for weight in vae.decoder.parameters():
        weight.data *= 1.8
    vae.decoder.layers[-1].bias.data += 0.5
    return tiny.quiet(
        type(pipe)(**pipe.components | {"vae": vae.eval()}, requires_safety_checker=False)
    )


def trained(pipe, **options):
    usual = {"samples": [tiny.PROMPT], "sampling": SAMPLING, "steps": 6, "hidden": 8, "rate": 0.03}
    return train_bend(pipe, redness, structure=0, variety=0, **usual | options)


def pictures(pipe, *args, **options):
    return tiny.run(pipe, *args, output_type="pt", **options).float()


def traces(pipe):
    modules = [*pipe.unet.modules(), *pipe.vae.modules()]
    hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks), *sorted(vars(m))) for m in modules]
    return hooks, [weight.requires_grad for part in modules for weight in part.parameters(False)]


@pytest.mark.parametrize("layer", [None, "unet"])
@pytest.mark.parametrize(
    "make",
    [
        tiny.sd,
        tiny.sdxl,
        with_tiny_vae,
        lambda: tiny.sdxl().to(torch.float16),
        lambda: tiny.sd().to(torch.bfloat16),
    ],
)
@pytest.mark.slow
def test_a_bend_learns_works_at_another_size_and_leaves_no_trace(make, layer, tmp_path):
    pipe = make()
    stock, before = pictures(pipe), (pipeline_digest(pipe), traces(pipe))
    sampling = SAMPLING | dict.fromkeys(("height", "width"), 8 * pipe.vae_scale_factor)
    trained(pipe, layer=layer, sampling=sampling).save(tmp_path / "b.safetensors")
    bend = load_bend(tmp_path / "b.safetensors")
    with bend.attach(pipe):
        assert redness(pictures(pipe)) < redness(stock) - 1e-3
    with bend.attach(pipe, 0):
        assert torch.equal(pictures(pipe), stock)
    assert (pipeline_digest(pipe), traces(pipe)) == before


def test_the_decoder_trains_without_the_denoiser(pipe):
    passes, steps = [], []
    pipe.unet.register_forward_hook(lambda *_: passes.append(len(steps)))
    trained(pipe, on_step=steps.append)
    assert passes == [0] * 4  # two calls of two steps, before any training


@pytest.mark.parametrize(
    ("make", "layer"),
    [
        (tiny.sd, None),
        (tiny.sd, "unet.down_blocks.0.resnets.0"),
        (sd3, "transformer.transformer_blocks.1"),
    ],
)
def test_saving_memory_changes_no_gradient(make, layer, monkeypatch):
    monkeypatch.setattr("bentwood.bending.canvas.CanvasModule.calibrate", lambda *_: None)
    pipe, options = make(), {"layer": layer, "steps": 2, "hidden": 8}
    model = pipeline_part(pipe, [tiny.PROMPT], layer, **SAMPLING)
    light = train_bend(model, redness, **options).stages[0].edit.state_dict()
    model.heavy = True
    torch.testing.assert_close(
        train_bend(model, redness, **options).stages[0].edit.state_dict(), light
    )
    assert not family_of(pipe).denoiser.is_gradient_checkpointing


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction", "sample"])
def test_the_one_step_estimate_is_the_schedulers(kind):
    scheduler = diffusers.DDIMScheduler(prediction_type=kind, clip_sample=False)
    scheduler.set_timesteps(10)
    noisy, output = torch.randn(2, 1, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    clean, noise = clean_estimate(scheduler, noisy, output, 400)
    torch.testing.assert_close(clean, scheduler.step(output, 400, noisy).pred_original_sample)
    torch.testing.assert_close(scheduler.add_noise(clean, noise, torch.tensor(400)), noisy)


@pytest.mark.parametrize("scheduler", ["DDIMScheduler", "EulerDiscreteScheduler"])
def test_a_denoisers_bend_acts_between_its_noise_levels(pipe, scheduler, tmp_path):
    pipe.scheduler = getattr(diffusers, scheduler).from_config(pipe.scheduler.config)
    trained(pipe, layer="unet.up_blocks.0", noise=(200, 700)).save(tmp_path / "b.safetensors")
    layer, seen = pipe.unet.up_blocks[0], []
    layer.register_forward_hook(lambda *call: seen.append(call[2]))
    with load_bend(tmp_path / "b.safetensors").attach(pipe):
        layer.register_forward_hook(lambda *call: seen.append(not torch.equal(seen.pop(), call[2])))
        tiny.run(pipe)
    assert seen == [False, True, True, False]


@pytest.mark.parametrize("make", [tiny.sd, with_tiny_vae])
def test_tiles_and_slices_get_their_part_of_the_canvas_and_mask(make):
    pipe = make()
    # With no norm or attention after it, tiles differ from the whole only at their rims.
    layer = "vae.decoder.conv_act" if make is tiny.sd else None
    bend, vae = trained(pipe, layer=layer), pipe.vae
    bend.stages[0].edit.first.weight.data.zero_()
    latents, mask = (
        torch.randn(2, 4, 41, 27),
        torch.linspace(0, 1, 8).outer(torch.linspace(0, 1, 8)),
    )

    @torch.no_grad()
    def change():
        with bend.attach(pipe, mask=mask):
            bent = vae.decode(latents).sample
        return bent - vae.decode(latents).sample

    whole = change()
    vae.enable_slicing()
    torch.testing.assert_close(change(), whole, atol=1e-4, rtol=0)
    vae.enable_tiling()
    vae.tile_latent_min_size, vae.tile_sample_min_size = 16, 16 * pipe.vae_scale_factor
    assert 0 < (change() - whole).abs().mean() < 0.1 * whole.abs().mean()
    with (
        pytest.raises(BentwoodError, match="turn tiled decoding off"),
        hand_bend(pipe, "mirror").attach(pipe),
    ):
        vae.decode(latents)


@pytest.mark.parametrize("layer", [None, "unet"])
@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_offload(pipe, offload, layer):
    bend = trained(pipe, layer=layer)
    with guide(pipe, bends={"cat": bend}), bend.attach(pipe):
        expected = pictures(pipe)
    tiny.offload(pipe, offload)
    with guide(pipe, bends={"cat": bend}), bend.attach(pipe):
        assert torch.equal(pictures(pipe), expected)
    if offload == "sequential":
        with pytest.raises(BentwoodError, match="make the bend without it"):
            trained(pipe, layer=layer)
    else:
        assert trained(pipe, layer=layer).checksum == bend.checksum


def test_what_does_not_fit_is_refused(pipe, generator):
    decoder, denoiser = trained(pipe), trained(pipe, layer="unet")
    for work, message in [
        (lambda: decoder.attach(with_tiny_vae()).__enter__(), "made for another"),
        (lambda: guide(pipe, bends={"cat": "builtin:moss"}), "no layer of this pipeline"),
        (lambda: guide(pipe, bends=[decoder]), "must name objects"),
        (lambda: guide(pipe, bends={"cat": 3}), "is not a bend"),
        (lambda: decoder + denoiser, "do not chain"),
        (lambda: trained(pipe, noise=(0, 500)), "no effect on the decoder"),
        (lambda: trained(pipe, layer="unet", noise=(500, 0)), "low, high"),
        (lambda: trained(pipe, layer="text_encoder"), "no layer of this pipeline"),
        (lambda: trained(pipe, samples=[]), "samples must be"),
        (lambda: trained(generator), "for a pipeline"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            work()
    with (
        pytest.raises(BentwoodError, match="not among the objects"),
        guide(pipe, bends={"pear": decoder}),
    ):
        tiny.run(pipe)


@pytest.mark.parametrize("side", [64, 512])
def test_outlines_follow_the_objects_own_edges(side):
    rng, better = np.random.default_rng(100), []
    for _ in range(6):
        items = scenes.place(rng, scenes.random_kinds(rng, 2))
        picture = resized(read_image(scenes.draw(rng, items), "white")[None], side)[0]
        truth = torch.zeros(2, 64, 64)
        for own, item in zip(truth, items, strict=True):
            alpha = np.array(scenes.sized_sprite(item.thing, item.colour, item.side))[..., 3]
            own[item.y : item.y + item.side, item.x : item.x + item.side] = torch.tensor(
                alpha / 255
            )
        coarse = resized(truth[None], 16) > 0.25
        coarse[0, 1] &= ~coarse[0, 0]
        truth, soft = resized(truth[None], side)[0], outlines(coarse[0].numpy(), picture)
        better.append(
            (soft - truth).abs().sum() / (resized(coarse.float(), side)[0] - truth).abs().sum()
        )
        assert soft.sum(0).max() <= 1 + 1e-5
        assert ((soft > 0.1) & (soft < 0.9)).any()
    assert np.mean(better) < 0.6


def colour_masks(picture):
    red, green, blue = picture
    return red - torch.maximum(green, blue) > 0.4, blue - torch.maximum(red, green) > 0.35


def test_a_boxed_objects_bend_leaves_the_rest_of_its_box_alone(builtin):
    boxes = {"cat": (0, 0, 0.5, 1), "dog": (0.5, 0, 1, 1)}
    dark = hand_bend(builtin, "ablate", layer="vae.decoder.layers.10")
    with guide(builtin, boxes=boxes, bends={"cat": dark}) as guidance:
        pictures(builtin, [tiny.PROMPT], [0], **BUILTIN)
    with guide(builtin, boxes=boxes):
        (plain,) = pictures(builtin, [tiny.PROMPT], [0], **BUILTIN)
    cat = ndimage.binary_fill_holes(colour_masks(plain)[0])
    bent = guidance.reports[0].bent["red cat"] > 0.5
    assert (bent & cat).sum() > 0.75 * (bent | cat).sum()


def test_each_object_gets_its_own_bend_in_a_mixed_batch(builtin):
    prompts, seeds = [tiny.PROMPT, "a red cat", "a red apple and a blue car"], (0, 1, 2)
    dark = hand_bend(builtin, "ablate", layer="vae.decoder.layers.10")
    light = hand_bend(builtin, "scale", 100, layer="vae.decoder.layers.10")
    with guide(builtin):
        plain = pictures(builtin, prompts, seeds, **BUILTIN)
    with guide(builtin, bends={"cat": dark, "dog": light}) as guidance:
        bent = pictures(builtin, prompts, seeds, **BUILTIN)
    assert [list(r.bent) for r in guidance.reports] == [["red cat", "blue dog"], ["red cat"], []]
    assert [r.guided for r in guidance.reports] == [True, False, True]
    assert torch.equal(bent[2], plain[2])
    for image in (0, 1):
        assert bent[image][:, colour_masks(plain[image])[0]].mean() < 0.05
        outside = sum(guidance.reports[image].bent.values()) == 0
        assert outside.mean() > 0.4
        assert torch.equal(bent[image][:, outside], plain[image][:, outside])
    assert bent[0][2, colour_masks(plain[0])[1]].mean() > 0.95


@pytest.mark.parametrize(
    ("layer", "strength", "ratio"), [(None, 1, 10), (None, 0, 10), ("unet", 1, 3)]
)
@pytest.mark.slow
def test_the_neighbour_is_left_alone(builtin, layer, strength, ratio):
    bend = load_bend("builtin:scene-glass")
    if layer:
        bend = train_bend(
            builtin, lambda p: p.mean(), layer=layer, samples=["a cat"], sampling=SAMPLING, steps=8
        )
    with guide(builtin, strength=strength):
        plain = pictures(builtin, **BUILTIN)[0]
    with guide(builtin, strength=strength, bends={"cat": bend}):
        change = (pictures(builtin, **BUILTIN)[0] - plain).abs().mean(0)
    cat, dog = colour_masks(plain)
    assert change[cat].mean() > max(0.02, ratio * change[dog].mean())


@pytest.mark.parametrize("layer", [None, "unet"])
def test_an_object_that_is_not_found_bends_nothing(pipe, layer):
    for name, weight in pipe.unet.named_parameters():
        if "attn2.to_q" in name:
            weight.data.zero_()  # even attention
    bend, stock = trained(pipe, layer=layer), pictures(pipe)
    with guide(pipe, bends={"cat": bend}) as guidance:
        assert torch.equal(pictures(pipe), stock)
    assert (guidance.reports[0].bent, guidance.reports[0].unbent) == ({}, ["red cat"])
    assert "'red cat' was not found" in guidance.reports[0].notes[0]


def test_the_commands(cli, clip):
    small = "--critic", clip, "--steps", 2, "--size", 32, "--sampling-steps", 2, "--sample", "a cat"
    (file, _), _ = cli("bend", "train", "moss", "--model", "builtin", *small)
    assert load_bend(file).part == "vae.decoder"
    usual = [
        line.split()[0]
        for line in cli("bend", "layers", "--model", "builtin")[0]
        if "default" in line
    ]
    assert usual == [load_bend(file).stages[0].layer.name, "unet.conv_act"]
    assert "go with --model" in cli("bend", "train", "moss", "--sample", "a cat", code=1)[1]
    assert "--generator" in cli("bend", "render", "builtin:moss", "--model", "builtin", code=1)[1]

    drawn = "generate", tiny.PROMPT, "--model", "builtin", "--steps", 8
    unbent, cat, whole = (
        cli(*drawn, *extra)[0][0]
        for extra in ((), ("--bend", "cat=builtin:scene-glass"), ("--bend", "builtin:scene-glass"))
    )
    shares = [
        (np.asarray(Image.open(f)) != np.asarray(Image.open(unbent))).any(-1).mean()
        for f in (cat, whole)
    ]
    assert 0.05 < shares[0] < 0.4 < shares[1]
    assert image_settings(cat)["bends"] == {"cat": "builtin:scene-glass"}
    assert "not among" in cli(*drawn, "--bend", f"pear={file}", code=1)[1]


@torch.no_grad()
def test_latents_keep_their_own_regions_whenever_they_are_decoded(builtin):
    def decoded(latents):
        return (
            builtin.vae.decode(latents / builtin.vae.config.scaling_factor).sample / 2 + 0.5
        ).clamp(0, 1)

    with guide(builtin, bends={"cat": "builtin:scene-glass"}):
        expected = [pictures(builtin, seeds=(seed,), **BUILTIN) for seed in (0, 1)]
    with guide(builtin, bends={"cat": "builtin:scene-glass"}):
        latents = [tiny.run(builtin, seeds=(seed,), **BUILTIN) for seed in (0, 1)]
        for index in (0, 1, 0):
            assert torch.equal(decoded(latents[index]), expected[index])
        torch.testing.assert_close(
            decoded(torch.cat(latents)), torch.cat(expected), atol=0.02, rtol=0
        )
        with refused("regions are unknown"):
            decoded(latents[0].flip(3))
    assert not torch.equal(decoded(latents[0]), expected[0])


def test_a_denoisers_bend_acts_in_one_step_or_says_why_not(pipe):
    pipe.scheduler.register_to_config(timestep_spacing="trailing")
    bend, stock = trained(pipe, layer="unet", steps=1), tiny.run(pipe, num_inference_steps=1)
    assert pipe.scheduler.timesteps.tolist() == [999]
    with bend.attach(pipe):
        assert not torch.equal(tiny.run(pipe, num_inference_steps=1), stock)
    late = tiny.quiet(diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipe))
    early = trained(pipe, layer="unet", noise=(800, 1000), steps=1)
    with pytest.warns(UserWarning, match="no step reached"), early.attach(late):
        tiny.run(late, image=PHOTO, strength=0.5)


@pytest.mark.filterwarnings("ignore:The model's safety checker")
@pytest.mark.parametrize("objects", [True, False])
def test_the_safety_checker_filters_whatever_is_shown(objects, cli, tmp_path):
    (pipe := tiny.with_safety_checker(objects)).save_pretrained("model")
    bend = trained(pipe, steps=1, checkpoint="b.safetensors", preview="preview.png")
    PHOTO.save("photo.png")
    render = "bend", "render", "b.safetensors", "--model", "model"
    single, _ = cli(*render, "--size=16", "--steps=1", "--count=1", "--sweep=1", "--singles")[0]
    (photo,), _ = cli(*render, "--photo", "photo.png")
    video = animate(pipe, bend, "a.gif", seconds=1, fps=1, prompt="a cat", **SAMPLING)
    shown = [np.asarray(Image.open(file).convert("RGB")) for file in (single, photo, video)]
    assert [not each.any() for each in [*shown, pixels("preview.png")[-60:-20, -60:-20]]] == [
        objects
    ] * 4


@pytest.mark.parametrize("part", ["vae.decoder.conv_in", "unet.conv_in"])
def test_a_nan_weight_is_named(pipe, part):
    attrgetter(part)(pipe).bias.data[0] = torch.nan
    for work in (
        lambda: trained(pipe),
        lambda: generate_image(pipe, GenerationSettings("a cat", steps=2)),
    ):
        with refused(f"{part}.bias holds NaN"):
            work()
