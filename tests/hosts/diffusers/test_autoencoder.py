"""A VAE alone: its files, training on photographs, and bending them."""

import re
import shutil

import diffusers
import numpy as np
import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save_file

from bentwood import BentwoodError, bend_picture, hand_bend, load_autoencoder, load_bend, train_bend
from bentwood.media.images import read_image
from bentwood.models.card import FOLDER
from tests.fixtures.inputs import PHOTO, UPRIGHT
from tests.fixtures.small import redness

WEIGHTS = FOLDER / "vae/diffusion_pytorch_model.safetensors"
IMAGE = read_image(UPRIGHT.resize((32, 16)), "white")[None]
SMALL = {"sampling": {"height": 16, "width": 24}, "steps": 5, "hidden": 8}


def load(name):
    return load_autoencoder(name, device="cpu")


@pytest.fixture(scope="module")
def model():
    return load(FOLDER)


@torch.no_grad()
def same(autoencoder, vae):
    encoded = vae.eval().encode(2 * IMAGE - 1)[0]
    expected = vae.decode(encoded if torch.is_tensor(encoded) else encoded.mode()).sample / 2 + 0.5
    return torch.allclose(autoencoder.decode(autoencoder.encode(IMAGE)), expected, atol=1e-4)


def kl(kind="AutoencoderKL", **options):
    torch.manual_seed(0)
    blocks = {
        f"{a}_block_types": [f"{b}coderBlock2D"] * 2
        for a, b in (("down", "DownEn"), ("up", "UpDe"))
    }
    return getattr(diffusers, kind)(
        block_out_channels=[32, 64], layers_per_block=1, **blocks, **options
    )


def original_name(key):
    """As Stable Diffusion's own checkpoints have it, for a VAE of two levels."""
    for ours, theirs in [
        (r"down_blocks\.(\d)\.resnets", r"down.\1.block"),
        (r"down_blocks\.(\d)\.downsamplers\.0", r"down.\1.downsample"),
        (r"up_blocks\.(\d)\.resnets", lambda m: f"up.{1 - int(m[1])}.block"),
        (r"up_blocks\.0\.upsamplers\.0", "up.1.upsample"),
        (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        (r"to_out\.0", "proj_out"),
        (r"to_([qkv])|group_(norm)", r"\1\2"),
        ("conv_shortcut", "nin_shortcut"),
        ("conv_norm_out", "norm_out"),
    ]:
        key = re.sub(ours, theirs, key)
    return key


def test_a_tiny_one_in_each_of_its_forms(model, tmp_path):
    shutil.copy(WEIGHTS, tmp_path / "alone.safetensors")
    for half, first in (("encoder", 0), ("decoder", 1)):
        layers = getattr(model.vae, half).layers
        shifted = torch.nn.Sequential(*[torch.nn.Identity()] * first, *layers)
        torch.save(shifted.state_dict(), tmp_path / f"taesd_{half}.pth")
    own = (tmp_path / name for name in ("", "alone.safetensors", "taesd_encoder.pth"))
    for source in (FOLDER, FOLDER / "vae", WEIGHTS, *own):
        assert same(load(source), model.vae), source
    (tmp_path / "taesd_encoder.pth").unlink()
    with pytest.raises(BentwoodError, match=r"put taesd_encoder\.pth beside"):
        load(tmp_path)


@pytest.mark.parametrize(("prefix", "quant"), [("first_stage_model.", True), ("", False)])
def test_a_single_file_needs_no_configuration(tmp_path, prefix, quant):
    vae = kl(latent_channels=6, use_quant_conv=quant, use_post_quant_conv=quant)
    state = {prefix + original_name(key): weight for key, weight in vae.state_dict().items()}
    state |= {k: w[..., None, None] for k, w in state.items() if w.ndim == 2}
    save_file(state | {"model.diffusion_model.x": torch.ones(1)}, tmp_path / "vae.safetensors")
    assert same(load(tmp_path / "vae.safetensors"), vae)


@pytest.mark.parametrize(
    ("kind", "variant"), [("AutoencoderKL", "fp16"), ("AutoencoderKLFlux2", None)]
)
def test_a_folder(tmp_path, kind, variant):
    (vae := kl(kind)).save_pretrained(tmp_path, variant=variant)
    assert same(opened := load(tmp_path), vae)
    assert (
        bend_picture(opened, hand_bend(opened.sampling(height=8, width=8), "invert"), PHOTO)
        != PHOTO
    )


def test_sanas_autoencoder(tmp_path):
    levels = {
        "block_out_channels": (8, 16),
        "layers_per_block": (1, 1),
        "qkv_multiscales": ((), ()),
    }
    halves = {f"{half}_{k}": v for half in ("encoder", "decoder") for k, v in levels.items()}
    (vae := diffusers.AutoencoderDC(latent_channels=4, **halves)).save_pretrained(tmp_path)
    assert same(opened := load(tmp_path), vae)
    assert opened.stride == IMAGE.shape[3] // opened.encode(IMAGE).shape[3]


@pytest.mark.parametrize("subfolder", ["", "vae"])
def test_a_hub_name_in_the_cache(model, tmp_path, monkeypatch, subfolder):
    repo = tmp_path / "models--someone--tiny"
    shutil.copytree(FOLDER / "vae", repo / "snapshots" / ("a" * 40) / subfolder)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert same(load("someone/tiny"), model.vae)


def test_what_is_no_autoencoder(tmp_path):
    state = load_file(WEIGHTS)
    save_file(state | {"decoder.gate": torch.ones(1)}, tmp_path / "other.safetensors")
    for source, message in [
        (FOLDER / "unet", "is a 'UNet2DConditionModel'"),
        (FOLDER / "unet" / WEIGHTS.name, "is a 'UNet2DConditionModel'"),
        (FOLDER / "text_encoder/model.safetensors", "holds no VAE"),
        (tmp_path / "other.safetensors", "unknown decoder.gate"),
        (tmp_path, "holds no autoencoders"),
        (tmp_path / "absent", "does not exist"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            load(source)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["taef2", "builtin"])
def test_a_real_one_gives_photographs_back(shared, name):
    real = load(shared / name if name == "taef2" else name)
    file = min((shared / "coco/val2017").glob("*.jpg"))
    image = read_image(Image.open(file).resize((256, 256)), "white")[None]
    error = (real.decode(real.encode(image)).clamp(0, 1) - image).square().mean()
    assert -10 * error.log10() > 26


def test_it_bends_as_its_pipeline_does(model, builtin):
    glass = load_bend("builtin:scene-glass")
    assert bend_picture(model, glass, PHOTO) == bend_picture(builtin, glass, PHOTO) != PHOTO


def test_a_lower_resolution_enlarges_the_change(model):
    small, large = (Image.new("RGB", (side, side), "grey") for side in (32, 96))
    bent = bend_picture(model, "builtin:scene-glass", large, resolution=32)
    expected = bend_picture(model, "builtin:scene-glass", small)
    assert np.abs(np.asarray(bent, int)[1::3, 1::3] - expected).mean() < 0.5


def test_it_trains_on_photographs_and_resumes_on_the_same_ones(model, tmp_path):
    UPRIGHT.save(tmp_path / "a.jpg")
    options = SMALL | {"checkpoint": tmp_path / "red.safetensors"}
    bend = train_bend(model, redness, samples=[tmp_path, PHOTO], **options)
    assert bend.stages[0].layer.shape[1:] == (8, 12)
    unseen = UPRIGHT.rotate(90)
    after, before = (
        read_image(i, "white")[None] for i in (bend_picture(model, bend, unseen), unseen)
    )
    assert redness(after) < redness(before) - 0.003
    again = train_bend(model, redness, samples=[str(tmp_path / "a.jpg"), PHOTO], **options)
    assert again.checksum == bend.checksum
    for given, message in [
        ({"samples": [PHOTO]}, "differs in samples"),
        ({"samples": ["a tiger"]}, "Cannot read the image a tiger"),
        ({"samples": []}, "samples is empty"),
        ({"noise": (0, 500)}, "noise is for"),
        ({"sampling": {"guidance_scale": 3}}, "drop guidance_scale"),
        ({"sampling": {"height": 30}}, "multiple of 4"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            train_bend(model, redness, **options | given)


@pytest.mark.slow
def test_the_commands_find_a_bends_own_autoencoder(cli, clip, tmp_path):
    PHOTO.save(tmp_path / "a.png")
    options = "--autoencoder", FOLDER / "vae", "--critic", clip, "--size=16", "--steps=1"
    (file, _), _ = cli("bend", "train", "moss", *options, "--hidden=8")
    (other, _), _ = cli("bend", "train", "moss", *options, "--hidden=8", "--sample=a.png")
    assert file != other
    (bent,), _ = cli("bend", "render", file, "--photo=a.png", "--resolution=32")
    assert Image.open(bent).size == PHOTO.size
    assert "--autoencoder" in cli("bend", "render", file, "--generator=builtin", code=1)[1]
