"""Loading models as users keep them, on small models of the real classes."""

import json
import re

import diffusers
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from bentwood import BentwoodError, load_pipeline
from bentwood.core.files import load_weights
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import tiny
from tests.fixtures.tiny import PROMPT, run


def load(model, **options):
    return tiny.quiet(load_pipeline(str(model), device="cpu", **options))


@pytest.mark.parametrize("make", [tiny.sd, tiny.sdxl])
def test_a_folder(make, tmp_path):
    pipe = make()
    pipe.save_pretrained(tmp_path)
    assert torch.equal(run(load(tmp_path)), run(pipe))


def test_the_safety_checker_stays_as_shipped(tmp_path):
    pipe = tiny.with_safety_checker()
    pipe.save_pretrained(tmp_path)
    picture, report = generate_image(
        load(tmp_path), GenerationSettings(PROMPT, width=16, height=16, steps=2)
    )
    assert picture.getbbox() is None
    assert "safety checker" in report.notes[-1]


def test_a_lora_file_and_its_weight(pipe, tmp_path):
    pipe.save_pretrained(tmp_path / "model")
    stock = run(pipe)
    pipe.unet.add_adapter(
        LoraConfig(r=2, target_modules=["to_v"], lora_alpha=2, init_lora_weights=False)
    )
    layers = get_peft_model_state_dict(pipe.unet)
    pipe.save_lora_weights(tmp_path, layers, weight_name="style.safetensors")
    lora = tmp_path / "style.safetensors"
    half = run(pipe, cross_attention_kwargs={"scale": 0.5})
    assert not torch.allclose(half, stock, atol=0.01)
    torch.testing.assert_close(run(load(tmp_path / "model", loras=[str(lora)])), run(pipe))
    torch.testing.assert_close(run(load(tmp_path / "model", loras=[f"{lora}:0.5"])), half)


def original_layout(pipe):
    """The weights under the names that single-file Stable Diffusion checkpoints use."""
    resnet = {
        "norm1": "in_layers.0",
        "conv1": "in_layers.2",
        "time_emb_proj": "emb_layers.1",
        "norm2": "out_layers.0",
        "conv2": "out_layers.3",
        "conv_shortcut": "skip_connection",
    }
    unet = [
        (r"(resnets\.\d)\.(\w+)", lambda m: f"{m[1]}.{resnet[m[2]]}"),
        (r"time_embedding.linear_(\d)", lambda m: f"time_embed.{2 * int(m[1]) - 2}"),
        (r"^conv_in", "input_blocks.0.0"),
        (r"^conv_norm_out", "out.0"),
        (r"^conv_out", "out.2"),
        (r"down_blocks.0.downsamplers.0.conv", "input_blocks.2.0.op"),
        (
            r"down_blocks.(\d).(r|a)\w+.0",
            lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{'ra'.index(m[2])}",
        ),
        (r"mid_block.resnets.(\d)", lambda m: f"middle_block.{2 * int(m[1])}"),
        (r"mid_block.attentions.0", "middle_block.1"),
        (r"up_blocks.0.upsamplers.0", "output_blocks.1.2"),
        (
            r"up_blocks.(\d).(r|a)\w+.(\d)",
            lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{'ra'.index(m[2])}",
        ),
    ]
    vae = [
        (r"down_blocks.(\d).resnets", r"down.\1.block"),
        (r"down_blocks.(\d).downsamplers.0", r"down.\1.downsample"),
        (r"up_blocks.(\d).resnets", lambda m: f"up.{1 - int(m[1])}.block"),
        (r"up_blocks.0.upsamplers.0", "up.1.upsample"),
        (r"mid_block.resnets.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        (r"mid_block.attentions.0.(to_|group_)", "mid.attn_1."),
        (r"attn_1.out.0", "attn_1.proj_out"),
        (r"conv_norm_out", "norm_out"),
    ]
    parts = [
        ("model.diffusion_model.", pipe.unet, unet),
        ("first_stage_model.", pipe.vae, vae),
        ("cond_stage_model.transformer.text_model.", pipe.text_encoder, [("^text_model.", "")]),
    ]
    weights = {}
    for prefix, part, rules in parts:
        for name, tensor in part.state_dict().items():
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            as_convolution = "attn_1" in name and tensor.ndim == 2
            weights[prefix + name] = tensor[..., None, None] if as_convolution else tensor
    return weights


def test_a_checkpoint_file(pipe, tmp_path, monkeypatch):
    """diffusers fetches such a file's configuration from the hub; here a folder stands in."""
    pipe.save_pretrained(tmp_path / "config")
    for weights in (tmp_path / "config").rglob("*.safetensors"):
        weights.unlink()
    fetch = "diffusers.loaders.single_file._download_diffusers_model_config_from_hub"
    monkeypatch.setattr(fetch, lambda *_, **__: str(tmp_path / "config"))
    save_file(original_layout(pipe), tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert isinstance(loaded, diffusers.StableDiffusionPipeline)
    assert torch.equal(run(loaded), run(pipe))


def test_a_file_that_is_no_checkpoint(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "lora.safetensors")
    with pytest.raises(BentwoodError, match="not a whole"):
        load(tmp_path / "lora.safetensors")


def test_opening_a_model_runs_nothing_that_it_names(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    torch.save({"state_dict": Trap()}, tmp_path / "model.ckpt")
    with pytest.raises(BentwoodError, match="Cannot load"):
        load(tmp_path / "model.ckpt")
    assert not (tmp_path / "sprung").exists()

    index = {"_class_name": "StableDiffusionPipeline", "unet": ["this", "Zen"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(BentwoodError, match="asks to import 'this'"):
        load(tmp_path)


def test_a_failed_download_is_an_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(BentwoodError, match=r"\ACannot load the model 'nobody/nothing'.*\Z"):
        load("nobody/nothing")


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [({"format": "bentwood.judge", "version": "2"}, "upgrade"), (None, "not a bentwood judge")],
)
def test_weight_files_of_another_version_or_kind(tmp_path, metadata, cause):
    save_file({}, tmp_path / "file", metadata)
    with pytest.raises(BentwoodError, match=cause):
        load_weights(tmp_path / "file", "judge", 1)
