"""A denoiser's bend fits its denoiser in all the forms that people run it in."""

from copy import deepcopy
from dataclasses import replace

import diffusers
import gguf
import pytest
import torch
from peft import LoraConfig

from bentwood import hand_bend, load_bend, train_bend
from bentwood.bending.layers import list_layers
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.models.origin import Origin
from tests.fixtures import tiny
from tests.fixtures.probes import refused
from tests.fixtures.small import redness
from tests.fixtures.tiny_transformers import flux, run_small

SMALL = {"height": 16, "width": 16, "num_inference_steps": 1}


def lora(denoiser):
    layers = ["to_q", "to_k", "to_v", "to_out.0", "proj_out", "conv1"]
    config = LoraConfig(r=4, lora_alpha=1, target_modules=layers, init_lora_weights=False)
    denoiser.add_adapter(config)


def fused_lora(denoiser):
    lora(denoiser)
    denoiser.fuse_lora()
    denoiser.unload_lora()


def fp8_casting(denoiser):
    denoiser.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)


FORMS = {
    "lora": lora,
    "fused-lora": fused_lora,
    "fp8-casting": fp8_casting,
    "lora-and-fp8-casting": lambda denoiser: (lora(denoiser), fp8_casting(denoiser)),
    "e4m3-file": lambda denoiser: denoiser.bfloat16().to(torch.float8_e4m3fn).float(),
    "e5m2-file": lambda denoiser: denoiser.half().to(torch.float8_e5m2).float(),
    "fused-projections": lambda denoiser: denoiser.fuse_qkv_projections(),
}


def inverting(pipe):
    model = pipeline_part(pipe, ["a cat"], layer := family_of(pipe).part, **SMALL)
    return hand_bend(model, "invert", layer=layer)


def check_acts(bend, pipe):
    with bend.attach(pipe):
        bent = run_small(pipe, **SMALL)
    assert bent.isfinite().all()
    assert not torch.equal(bent, run_small(pipe, **SMALL))


def check_both_ways(plain, changed, folder):
    """A bend of either acts in the other, through its file, and the two chain."""
    for name, pipe in (("plain", plain), ("changed", changed)):
        inverting(pipe).save(folder / name)
    first, second = load_bend(folder / "plain"), load_bend(folder / "changed")
    check_acts(first, changed)
    check_acts(second, plain)
    assert len((first + second).stages) == 2


@pytest.mark.parametrize("make", [tiny.sd, pytest.param(flux, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", FORMS)
def test_a_bend_fits_every_form_and_no_other_model(make, form, tmp_path):
    plain, changed = make(), make()
    FORMS[form](family_of(changed).denoiser)
    check_both_ways(plain, changed, tmp_path)
    denoiser = family_of(plain).denoiser
    other = type(denoiser).from_config(denoiser.config)
    FORMS[form](other)
    origin = load_bend(tmp_path / "plain").origin
    assert not origin.fits(other, merged=True)
    assert not origin.fits(Origin.of_module(other, "other"), merged=True)


@pytest.mark.parametrize("kind", ["Q4_0", pytest.param("Q8_0", marks=pytest.mark.slow)])
def test_a_bend_fits_a_gguf_file(kind, tmp_path):
    plain, changed, kind = flux(), flux(), gguf.GGMLQuantizationType[kind]
    plain.transformer.save_config(tmp_path)
    writer = gguf.GGUFWriter(file := str(tmp_path / "flux.gguf"), "flux")
    for name, weight in plain.transformer.state_dict().items():
        if weight.ndim == 2 and weight.shape[1] % 32 == 0:
            writer.add_tensor(name, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    changed.transformer = diffusers.FluxTransformer2DModel.from_single_file(
        file, config=str(tmp_path), quantization_config=diffusers.GGUFQuantizationConfig()
    )
    check_both_ways(plain, changed, tmp_path)
    assert None in load_bend(tmp_path / "changed").origin.weights
    other = diffusers.FluxTransformer2DModel.from_config(plain.transformer.config)
    assert not load_bend(tmp_path / "changed").origin.fits(other, merged=True)


def test_a_fine_tune_is_still_told_apart(pipe):
    bend = inverting(pipe)
    for weight in pipe.unet.parameters():
        weight.data += 0.05 * weight.std() * torch.randn_like(weight)
    with refused("made for another"):
        check_acts(bend, pipe)
    check_acts(bend.moved_to(pipe), pipe)


def test_a_file_that_counts_a_loras_weights_fits_with_that_lora(pipe):
    lora(pipe.unet)
    weights = list(pipe.unet.parameters())
    flat = [weight.flatten() for weight in weights[:: len(weights) // 32 + 1]]
    origin = Origin("sd", None, [w[len(w) * i // 8].item() for w in flat for i in range(8)])
    check_acts(replace(inverting(pipe), origin=origin), pipe)


def test_a_lora_adds_no_layers_to_bend(pipe):
    def names():
        return [layer.name for layer in list_layers(pipeline_part(pipe, ["a"], "unet", **SMALL))]

    before = names()
    lora(pipe.unet)
    assert names() == before


@pytest.mark.slow
@pytest.mark.parametrize("form", ["lora", "fp8-casting"])
def test_a_bend_trains_in_a_changed_denoiser(pipe, form, tmp_path):
    plain, file = deepcopy(pipe), tmp_path / "bend.safetensors"
    options = {"layer": "unet.up_blocks.0", "samples": ["a"], "sampling": SMALL, "hidden": 4}
    options |= {"steps": 1, "batch": 1, "checkpoint": file}
    FORMS[form](pipe.unet)
    check_acts(train_bend(pipe, redness, **options), plain)
    if form == "lora":
        with refused("differs in adapters"):
            train_bend(plain, redness, **options)
