"""The same weights in both hosts: diffusers is the reference."""

from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

import bentwood
from bentwood.bending.layers import Layer
from bentwood.bending.operations import Operation
from bentwood.bending.stage import Stage
from bentwood.models.origin import Origin
from tests.fixtures.comfyui import (
    BOXES,
    PROMPT,
    call,
    comfy,
    encoded,
    folder_paths,
    guided,
    randomised,
    reports,
    sample,
    small,
    small_vae,
)
from tests.fixtures.probes import refused

STEPS = 10
GLASS, GOLD = "builtin:scene-glass", "builtin:scene-gold"


@pytest.fixture(scope="module")
def ours():
    model, clip, vae, _ = call("BuiltinModel", 1)
    return SimpleNamespace(model=model, clip=clip, vae=vae, size=(16, 16))


def generate(ours, model=None, positive=PROMPT, count=1):
    """Euler on the `simple` schedule is DDIM on trailing timesteps."""
    return {"samples": sample(ours, model, positive, count=count, steps=STEPS, cfg=3, seed=7)}


def theirs(pipe, prompt=PROMPT):
    noise = torch.randn(1, 8, 16, 16, generator=torch.Generator().manual_seed(7))
    options = {"num_inference_steps": STEPS, "guidance_scale": 3, "output_type": "pt"}
    return pipe(prompt, latents=noise, **options).images.movedim(1, -1)


def near(a, b, unlike):
    """Far nearer to each other than to the image without the feature."""
    return (a - b).abs().mean() < 0.02 * (b - unlike).abs().mean()


def bend_of(part, layer, channels, noise=None, size=(8, 8)):
    stage = Stage(Layer(layer, "", (channels, *size)), Operation("invert", []), noise=noise)
    return bentwood.Bend(Origin.of_module(part, "test"), (stage,))


def test_guidance_gives_the_same_image_and_masks(ours, builtin):
    plain = theirs(builtin)
    assert (call("VAEDecode", ours.vae, generate(ours)) - plain).abs().max() < 1 / 255
    with bentwood.guide(builtin) as guidance:
        image = theirs(builtin)
    model, positive = guided(ours)
    latent = generate(ours, model, positive)
    assert near(call("VAEDecode", ours.vae, latent), image, plain)
    assert np.array_equal(reports(model, latent["samples"])[0].masks, guidance.reports[0].masks)


def test_object_bends_give_the_same_image(ours, builtin):
    denoiser = bend_of(builtin.unet, "unet.conv_act", 48, (0, 500)).adjusted(0.2)
    for bends in ({"cat": GLASS, "dog": GOLD}, {"cat": denoiser}):
        with bentwood.guide(builtin):
            unbent = theirs(builtin)
        with bentwood.guide(builtin, bends=bends):
            image = theirs(builtin)
        (model, positive), vae = guided(ours), ours.vae
        for key, bend in bends.items():
            model, vae = call("ObjectBend", model, vae, bentwood.load_bend(bend), key)
        assert near(call("VAEDecode", vae, generate(ours, model, positive)), image, unbent)


def test_object_loras_give_the_same_image(ours, builtin):
    loras, (model, positive) = {"cat": "builtin:ada", "dog": "builtin:bo"}, guided(ours)
    with bentwood.guide(builtin):
        without = theirs(builtin)
    with bentwood.guide(builtin, loras=loras):
        image = theirs(builtin)
    for key, lora in loras.items():
        model = call("ObjectLoRA", model, lora, key)
    assert near(call("VAEDecode", ours.vae, generate(ours, model, positive)), image, without)


@pytest.mark.parametrize(
    ("layer", "channels"),
    [
        ("conv_in", 48),
        ("down_blocks.0.attentions.0", 48),
        ("down_blocks.0.downsamplers.0", 48),
        ("mid_block", 96),
        ("up_blocks.0", 96),
        ("up_blocks.1", 48),
        ("up_blocks.1.resnets.0.conv1", 48),
    ],
)
def test_a_denoisers_bend_acts_in_the_same_layer(ours, builtin, layer, channels):
    bend = bend_of(builtin.unet, f"unet.{layer}", channels, (300, 750)).adjusted(1, range(8))
    with bend.attach(builtin, 0.2):
        image = theirs(builtin)
    latent = generate(ours, call("BendModel", ours.model, bend, 0.2))
    assert near(call("VAEDecode", ours.vae, latent), image, theirs(builtin))


@pytest.mark.parametrize("layer", ["transformer_blocks.1", "single_transformer_blocks.0"])
def test_flux_takes_a_bend_as_in_diffusers(layer):
    pair = small("flux-schnell")
    sizes = {"num_layers": 2, "num_single_layers": 2, "axes_dims_rope": (4, 6, 6)}
    sizes |= {"attention_head_dim": 16, "num_attention_heads": 2}
    twin = diffusers.FluxTransformer2DModel(
        joint_attention_dim=32, pooled_projection_dim=32, **sizes
    )
    weights = pair.model.model.diffusion_model.state_dict()
    names = comfy.utils.flux_to_diffusers(pair.model.model.model_config.unet_config)
    for name, weight in twin.named_parameters():
        key, part, *swap = (names[name], None) if isinstance(names[name], str) else names[name]
        source = weights[key].narrow(*part) if part else weights[key]
        weight.data.copy_(swap[0](source) if swap else source)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32,) * 4,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    pipe = diffusers.FluxPipeline(scheduler, vae, None, None, None, None, twin)
    pipe.set_progress_bar_config(disable=True)
    ((text, extra),) = encoded(pair, PROMPT)
    noise = torch.randn(1, 16, 16, 24, generator=torch.Generator().manual_seed(0))
    options = {"prompt_embeds": text, "pooled_prompt_embeds": extra["pooled_output"]}
    options |= {"height": 128, "width": 192, "num_inference_steps": 4, "output_type": "latent"}

    def reference():
        packed = pipe(latents=pipe._pack_latents(noise, 1, 16, 16, 24), **options).images
        return pair.model.model.process_latent_out(pipe._unpack_latents(packed, 128, 192, 8))

    bend = bend_of(twin, f"transformer.{layer}", 32, (0, 700))
    with bend.attach(pipe, 0.3):
        bent = reference()
    model = call("BendModel", pair.model, bend, 0.3)
    assert near(sample(pair, model, steps=4, cfg=1), bent, reference())
    with refused("another model"):
        call("BendModel", small("flux-schnell", seed=1).model, bend)


@pytest.mark.parametrize("name", ["sd3", "chroma", "pixart", "qwen-image"])
def test_each_transformer_bends_one_object_in_its_place(name, monkeypatch):
    monkeypatch.setattr("bentwood.guidance.object_bends.shows", lambda *_: True)
    pair, last = small(name), {"chroma": 1, "pixart": 3}.get(name, 2)
    layer = f"transformer.{'single_' * (name == 'chroma')}transformer_blocks.{last}"
    channels, grid = {"sd3": 64, "pixart": 24}.get(name, 32), [side // 2 for side in pair.size]
    bend = bend_of(pair.model.model, layer, channels, size=grid)
    model, positive = guided(pair, boxes=BOXES)
    bent = call("ObjectBend", model, None, bend, "dog", force=True)[0]
    plain, latents = (sample(pair, each, positive, steps=1, cfg=1) for each in (model, bent))
    changed = (plain != latents).flatten(0, -3).any(0)[::2, ::2]
    assert np.array_equal(changed, reports(bent, latents)[0].bent["blue dog"])
    assert 0 < changed.sum() < changed.numel() / 2


@pytest.fixture(scope="module")
def autoencoders():
    """Stable Diffusion's, in four stages, which ComfyUI converts from diffusers' weights."""
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    twin = diffusers.AutoencoderKL(
        block_out_channels=(32, 32, 64, 64), layers_per_block=2, **blocks
    )
    sizes = {"double_z": True, "z_channels": 4, "resolution": 32, "in_channels": 3, "out_ch": 3}
    sizes |= {"ch": 32, "ch_mult": [1, 1, 2, 2], "num_res_blocks": 2, "attn_resolutions": []}
    config = {"params": {"ddconfig": sizes, "embed_dim": 4}}
    with torch.inference_mode():
        vae = comfy.sd.VAE(randomised(twin).state_dict(), config=config, dtype=torch.float32)
    return vae, twin


def test_every_layer_of_a_decoder_is_the_same_in_both(autoencoders):
    from bentwood.hosts.comfyui.names import decoder_layers, decoder_of

    (vae, twin), outputs = autoencoders, ({}, {})
    decoder, latents = decoder_of(vae.first_stage_model), torch.randn(1, 4, 4, 4)
    layers = decoder_layers(decoder, "d")
    hooks = [
        part.get_submodule(name[2:]).register_forward_hook(
            lambda _, __, output, seen=seen, key=key: seen.update({key: output.clone()})
        )
        for key, own in layers.items()
        for part, name, seen in ((twin.decoder, key, outputs[0]), (decoder, own, outputs[1]))
    ]
    twin.decode(latents), call("VAEDecode", vae, {"samples": latents})
    for hook in hooks:
        hook.remove()
    assert {"d.up_blocks.0", "d.mid_block", "d.up_blocks.3.resnets.2.conv2"} < {*outputs[0]}
    for key, output in outputs[0].items():
        torch.testing.assert_close(outputs[1][key], output, atol=1e-3, rtol=1e-3, msg=key)


@pytest.mark.parametrize("size", [64, 288], ids=["whole", "checkpointed"])
def test_a_bend_trained_here_works_in_diffusers(autoencoders, clip, size, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "output_directory", str(tmp_path))
    (vae, twin), images = autoencoders, torch.rand(2, size, size, 3)
    options = {"steps": 2, "seed": 0, "critic": str(clip), "layer": ""}
    bend = call("TrainBend", vae, images, "stained glass", size, **options)
    (file,) = tmp_path.glob("bends/*.safetensors")
    latents, holder = torch.randn(1, 4, 8, 8), torch.nn.ModuleDict({"vae": twin})
    assert bentwood.load_bend(file).origin.fits(twin.decoder)
    decoded = lambda: (twin.decode(latents).sample / 2 + 0.5).clamp(0, 1).movedim(1, -1)  # noqa: E731
    with bentwood.load_bend(file).moved_to(holder).attach(holder, 10):
        image = decoded()
    bent = call("VAEDecode", call("BendVAE", vae, bend, 10), {"samples": latents})
    assert near(bent, image, decoded())


def test_a_training_reports_its_steps_stops_and_goes_on(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "output_directory", str(tmp_path))
    steps, inputs = [], (small_vae(), torch.rand(2, 24, 24, 3), "moss", 64)
    options = {"steps": 5, "seed": 0, "critic": str(clip), "layer": "vae.decoder.mid_block"}

    def note(value, *_, **__):
        steps.append(value)
        comfy.model_management.interrupt_current_processing(value == 2)

    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", note)
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        call("TrainBend", *inputs, **options)
    assert call("TrainBend", *inputs, **options).stages[0].recipe["done"] == 5
    assert steps == [1, 2, 4, 5]


def test_bent_vaes_chain_tile_and_leave_the_stock_one(ours, builtin):
    glass, gold = (call("LoadBend", name) for name in (GLASS, GOLD))
    latent = generate(ours)
    plain, vae = call("VAEDecode", ours.vae, latent), call("BendVAE", ours.vae, glass, 0.5)
    with (glass.adjusted(0.5) + gold).attach(builtin):
        assert near(call("VAEDecode", call("BendVAE", vae, gold), latent), theirs(builtin), plain)
    assert torch.equal(call("VAEDecode", ours.vae, latent), plain)
    assert torch.equal(call("VAEDecode", call("BendVAE", ours.vae, glass, 0), latent), plain)
    wide = {"samples": latent["samples"].repeat(2, 1, 3, 3)}
    whole, tiled = call("VAEDecode", vae, wide), call("VAEDecodeTiled", vae, wide, 144, 36)
    assert (whole - tiled).abs().mean() < 0.1 * (
        whole - call("VAEDecode", ours.vae, wide)
    ).abs().mean()


def test_an_image_is_bent_as_in_diffusers(ours, builtin):
    pixels = (theirs(builtin)[0, :61, :50] * 255).round().byte()
    bent = torch.tensor(
        np.array(bentwood.bend_picture(builtin, GLASS, Image.fromarray(pixels.numpy())))
    )
    images, bend = pixels[None].expand(2, -1, -1, -1) / 255, call("LoadBend", GLASS)
    assert (255 * call("BendImage", images, ours.vae, bend) - bent).abs().max() < 1
    photograph = Image.fromarray(pixels.numpy())
    coarse = np.array(bentwood.bend_picture(builtin, GLASS, photograph, resolution=40))
    coarse = torch.tensor(coarse) / 255
    mine = call("BendImage", images, ours.vae, bend, resolution=40)
    assert (mine - coarse).abs().mean() < 0.25 * (images - coarse).abs().mean()  # other filters
    mask = (torch.arange(50) < 20).expand(1, 61, 50).float()
    changed = (call("BendImage", images, ours.vae, bend, mask=mask) != images).any(-1).any(1)
    assert changed.tolist() == mask[0, :2].bool().tolist()


@pytest.mark.parametrize(("prompt", "strength"), [(PROMPT, 1), (PROMPT, 0), ("a red cat", 1)])
def test_regions_lie_on_their_objects(ours, prompt, strength):
    model, positive = guided(ours, prompt, strength=strength)
    latent = generate(ours, model, positive, count=3)
    images = call("VAEDecode", ours.vae, latent)
    masks, maps, _ = call("Regions", model, latent, images, "cat")
    assert masks.shape == images.shape[:3]
    assert maps.shape[::3] == (3, 3)
    red = images[..., 0] - images[..., 1:].amax(-1) > 0.3
    if strength:  # else the colours may have swapped
        assert ((masks * red).sum((1, 2)) > 0.8 * red.sum((1, 2))).all()
    assert ((masks.mean((1, 2)) > 0.03) & (masks.mean((1, 2)) < 0.5)).all()
    everything = call("Regions", model, latent, images)[0]
    assert torch.equal(everything[:: len(everything) // 3], masks)
    second = call("Regions", model, {"samples": latent["samples"][1:2]}, images[1:2], "cat")[0]
    assert torch.equal(second[0], masks[1])


def test_wrong_bends_are_refused(ours, builtin):
    glass, (model, positive) = call("LoadBend", GLASS), guided(ours)
    with refused("another model"):
        call("BendVAE", small_vae(), glass)
    with refused("not a denoiser's"):
        call("BendModel", ours.model, glass)
    with refused("no layer 'unet.time_proj'"):
        call("BendModel", ours.model, bend_of(builtin.unet, "unet.time_proj", 48))
    with refused("'bird' is not among"):
        call("ObjectBend", model, ours.vae, glass, "bird")
    vae = call("ObjectBend", model, ours.vae, glass, "cat")[1]
    with refused("knew of no bend"):
        call("VAEDecode", vae, generate(ours, model, positive))
