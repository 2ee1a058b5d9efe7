"""Clip skip, an image to start from, and the hires pass."""

from copy import deepcopy
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from bentwood import guide, load_bend
from bentwood.hosts.diffusers.clip_skip import clip_skipped
from bentwood.hosts.diffusers.families import family_of
from bentwood.media.images import image_settings
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import single_files, tiny
from tests.fixtures.inputs import pixels
from tests.fixtures.probes import refused
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import BOXES, FAMILIES

SMALL = GenerationSettings(PROMPT, negative="a pear", width=16, height=16, steps=2)


def seeded():
    return {"generator": [torch.Generator().manual_seed(0)]}


def deepened(pipe):
    """With CLIPs of four layers."""
    for name in ("text_encoder", "text_encoder_2"):
        if (encoder := getattr(pipe, name, None)) is not None:
            encoder.config.num_hidden_layers = 4
            setattr(pipe, name, type(encoder)(encoder.config).eval())
    return pipe


@pytest.mark.parametrize("prompt", [PROMPT, "a (red:1.3) cat and a blue dog"])
def test_clip_skip_2_is_sd1_without_its_last_layer(pipe, prompt):
    """For the negative prompt and weighted words too."""
    settings, cut = replace(SMALL, prompt=prompt), deepcopy(pipe)
    del getattr(cut.text_encoder, "text_model", cut.text_encoder).encoder.layers[-1]
    skipped = generate_image(pipe, replace(settings, clip_skip=2))[0]
    assert skipped == generate_image(cut, settings)[0]
    stock = generate_image(pipe, settings)[0]
    assert skipped != stock == generate_image(pipe, replace(settings, clip_skip=1))[0]


@pytest.mark.parametrize("family", ["sdxl", "sd3"])
@pytest.mark.slow
def test_clip_skip_2_is_the_usual_layer_of_later_models(family):
    pipe = deepened(FAMILIES[family]())

    def encoded(skip, **options):
        with clip_skipped(family_of(pipe), skip):
            output = pipe.encode_prompt(*[PROMPT] * (1 + 2 * (family == "sd3")), **options)
        return output[0], output[2]  # with the pooled vector

    torch.testing.assert_close([encoded(1), encoded(2)], [encoded(None)] * 2, rtol=0, atol=0)
    torch.testing.assert_close(encoded(3), encoded(None, clip_skip=1), rtol=0, atol=0)
    assert not torch.equal(encoded(3)[0], encoded(2)[0])
    with refused("clip skip of 5"):
        encoded(5)


def test_what_a_family_cannot_do():
    pipe = FAMILIES["pixart-sigma"]()
    with refused("none of CLIP's layers"):
        generate_image(pipe, replace(SMALL, clip_skip=2))
    with refused("no img2img pipeline"):
        generate_image(pipe, replace(SMALL, hires=2))


@pytest.fixture
def start(tmp_path):
    image = Image.merge("RGB", [Image.linear_gradient("L").rotate(a) for a in (0, 90, 180)])
    image.resize((32, 16)).save(tmp_path / "start.png")
    return str(tmp_path / "start.png")


@pytest.mark.parametrize(
    "family",
    [
        "sd",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("sdxl", "sd3", "flux", "sana-sprint", "chroma", "qwen-image", "z-image")
        ),
    ],
)
def test_an_image_to_start_from_and_a_hires_pass(family, start):
    pipe = FAMILIES[family]()
    settings = GenerationSettings(PROMPT, steps=4, image=start, denoise=0.5, strength=0)
    kind = getattr(diffusers, type(pipe).__name__.replace("Pipe", "Img2ImgPipe"))
    options = {"sd": {}, "sdxl": {}}.get(family, {"width": 32, "height": 16})
    options |= {"flux": {"guidance_scale": 3.5}, "qwen-image": {"negative_prompt": " "}}.get(
        family, {}
    )
    options |= {"intermediate_timesteps": None} if family == "sana-sprint" else {}
    stock = tiny.quiet(kind.from_pipe(pipe))
    options |= {"image": Image.open(start), "strength": 0.5, "num_inference_steps": 4}
    assert generate_image(pipe, settings)[0] == stock(PROMPT, **options, **seeded()).images[0]
    image, report = generate_image(pipe, replace(settings, strength=1, boxes=BOXES, hires=1.5))
    assert (image.size, report.guided) == ((48, 24), True)


@pytest.mark.slow
def test_the_starting_images_size_and_the_fewest_steps(pipe, start):
    settings = GenerationSettings(PROMPT, steps=1, image=start, denoise=0.3)
    Image.new("RGBA", (403, 101)).save(start)
    assert generate_image(pipe, settings)[0].size == (128, 32)  # the model's 64 x 64 pixels
    assert generate_image(pipe, replace(settings, width=16, height=24))[0].size == (16, 24)


@pytest.mark.slow
def test_the_hires_pass_keeps_the_first_ones_regions(builtin):
    settings, shares = GenerationSettings(PROMPT, model="builtin", steps=6), []
    small, first = generate_image(builtin, settings)
    large, report = generate_image(builtin, replace(settings, hires=1.5), shares.append)
    assert np.array_equal(report.masks, first.masks)
    assert (shares, shares[-1]) == (sorted(shares), 1)

    def second_pass(**options):
        stock = tiny.quiet(diffusers.StableDiffusionImg2ImgPipeline(**builtin.components))
        given = {key: settings.sampling[key] for key in ("num_inference_steps", "guidance_scale")}
        with guide(stock, **options):
            image = small.resize((96, 96), Image.Resampling.LANCZOS)
            return stock(PROMPT, image, 0.5, **given, **seeded()).images[0]

    assert large == second_pass(regions=[first])
    assert large not in (second_pass(), second_pass(strength=0))


@pytest.mark.slow
def test_a_bend_acts_once_in_a_hires_image(builtin):
    settings = GenerationSettings("a red cat", model="builtin", steps=4, hires=1)
    small = generate_image(builtin, replace(settings, hires=None))[0]
    stock = tiny.quiet(diffusers.StableDiffusionImg2ImgPipeline(**builtin.components))
    with load_bend(bend := "builtin:scene-glass").attach(stock):
        scale = settings.sampling["guidance_scale"]
        wanted = stock("a red cat", small, 0.5, 4, guidance_scale=scale, **seeded()).images[0]
    assert generate_image(builtin, replace(settings, whole_bends=(bend,)))[0] == wanted
    assert list(generate_image(builtin, replace(settings, bends={"cat": bend}))[1].bent)


@pytest.mark.slow
def test_a_blocked_image_gets_no_hires_pass():
    image, report = generate_image(tiny.with_safety_checker(), replace(SMALL, hires=2))
    assert (image.size, image.getbbox()) == ((32, 32), None)
    assert "safety checker" in report.notes[-1]


@pytest.mark.slow
def test_an_image_carries_these_settings_too(cli, pipe, start, tmp_path):
    pipe.save_pretrained("base")
    torch.save(single_files.denoiser(pipe), "model.ckpt")
    pipe.vae.decoder.conv_out.bias.data += 0.2
    pipe.vae.save_pretrained("vae")
    options = "--model model.ckpt --base base --vae vae --steps 2 --clip-skip -2 --device cpu"
    options += f" --image {start} --denoise 0.6 --hires 1.5 --hires-denoise 0.7"
    (file,), _ = cli("generate", PROMPT, *options.split())
    settings = GenerationSettings(**image_settings(file))
    assert (settings.clip_skip, settings.denoise, settings.hires_denoise) == (2, 0.6, 0.7)
    assert np.array_equal(generate_image(pipe, settings)[0], pixels(file))
    assert np.array_equal(generate_image(settings.pipeline("cpu"), settings)[0], pixels(file))
    Image.new("RGB", (32, 16)).save(start)
    assert cli("generate", PROMPT, *options.split())[0] != [file]


def test_settings_that_are_not_used_leave_an_images_name_alone():
    assert not {"base", "vae", "clip_skip", "image", "hires"} & SMALL.record.keys()
