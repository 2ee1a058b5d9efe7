"""Loading models as users keep them, on small models of the real classes."""

import json
from copy import deepcopy
from pathlib import Path

import accelerate
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from bentwood import BentwoodError, load_pipeline, train_bend
from bentwood.core.files import load_weights
from bentwood.hosts.diffusers.loading import dtype_for
from bentwood.hosts.diffusers.offload import is_offloaded, offload_mode, place
from bentwood.models import DEFAULT_MODEL
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures import single_files, tiny
from tests.fixtures.probes import refused
from tests.fixtures.small import redness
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


def dtypes(pipe):
    return {part.dtype for part in (pipe.unet, pipe.vae, pipe.text_encoder)}


def with_variant(pipe, folder):
    """Saves it in full, and then in fp16 beside that."""
    pipe.save_pretrained(folder)
    deepcopy(pipe).to(torch.float16).save_pretrained(folder, variant="fp16")


def is_rounded(pipe):
    return torch.equal(weight := pipe.unet.conv_in.weight, weight.half().to(weight))


@pytest.mark.slow
def test_a_folder_with_fp16_files(pipe, tmp_path, recwarn):
    with_variant(pipe, tmp_path)
    assert not is_rounded(load(tmp_path))
    for file in tmp_path.glob("*/*model.safetensors"):
        file.unlink()
    assert is_rounded(loaded := load(tmp_path))
    assert dtypes(loaded) == {torch.float32}
    assert dtypes(load(tmp_path, dtype="bf16")) == {torch.bfloat16}
    assert not [warning for warning in recwarn if "dtype" in str(warning.message)]


def test_the_hub_gives_the_fp16_files_and_the_cache_then_does(hub, pipe):
    with_variant(pipe, hub.root / "some/model")
    assert is_rounded(load("some/model"))
    assert [".fp16." in name for name in hub.weights()] == [True] * 3
    hub.up = False
    assert is_rounded(load("some/model"))


@pytest.mark.slow
def test_full_weights_are_downloaded_once_if_at_all(hub, pipe):
    hub.publish("some/model", pipe)
    assert not is_rounded(load("some/model"))
    with_variant(pipe, hub.root / "some/model")
    assert dtypes(load("some/model", dtype="fp16")) == {torch.float16}
    assert [".fp16." in name for name in hub.weights()] == [False] * 3


def test_a_gated_model(hub, pipe, tmp_path):
    hub.publish(DEFAULT_MODEL, pipe)
    hub.gated.add(DEFAULT_MODEL)
    save_file(single_files.whole(pipe), tmp_path / "model.safetensors")
    for model in (DEFAULT_MODEL, tmp_path / "model.safetensors"):
        with refused(f"{DEFAULT_MODEL} is gated; accept its licence .* `hf auth login`"):
            load(model)
    with refused("check its name"):
        load("nobody/nothing")


@pytest.mark.parametrize(
    "name",
    ["a.gguf", "models/a.SAFETENSORS", "a.sft", "a/b/c", "C:\\models\\a", "a b", "a/", Path("a/b")],
    ids=str,
)
def test_a_missing_file_is_not_sought_on_the_hub(hub, name):
    for options in ({"model": name}, {"model": "builtin", "vae": name}):
        with refused("does not exist"):
            load_pipeline(**options)
    assert hub.asked == []


def test_a_missing_lora_is_not_sought_on_the_hub(hub):
    with refused("LoRA loras/a.safetensors does not exist"):
        load("builtin", loras=["loras/a.safetensors:0.5"])
    assert hub.asked == []


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("diffusers.DiffusionPipeline.to", torch.OutOfMemoryError("CUDA out of memory. Tried")),
        (
            "torch.UntypedStorage.from_file",
            RuntimeError("unable to mmap: Cannot allocate memory (12)"),
        ),
        ("diffusers.DiffusionPipeline.from_pretrained", MemoryError()),
    ],
)
def test_memory_runs_out_in_loading(where, error, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(where, fail)
    with refused("Memory ran out; try --offload"):
        load("builtin")


def test_memory_runs_out_in_a_bends_backward_pass(generator):
    def hungry(_, __, output):
        if output.requires_grad:
            output.register_hook(lambda _: torch.empty(2**46))

    generator.module.register_forward_hook(hungry)
    with refused("Memory ran out; train with a smaller batch"):
        train_bend(generator, redness)


@pytest.mark.parametrize(
    ("denoiser", "chosen"),
    [
        ("UNet2DConditionModel", "fp16 fp16 fp16 fp32"),
        ("FluxTransformer2DModel", "bf16 fp16 fp16 fp32"),
        ("SanaTransformer2DModel", "bf16 fp32 bf16 fp32"),
    ],
)
def test_the_default_precision(denoiser, chosen, monkeypatch, tmp_path):
    """On a recent NVIDIA GPU, on an old one, on MPS and on the CPU."""
    part = "unet" if "UNet" in denoiser else "transformer"
    (tmp_path / "model_index.json").write_text(json.dumps({part: ["diffusers", denoiser]}))
    for device, wanted in zip(["cuda:0", "cuda:1", "mps", "cpu"], chosen.split(), strict=True):
        recent = device == "cuda:0"
        monkeypatch.setattr(
            "torch.cuda.is_bf16_supported",
            lambda including_emulation=True, recent=recent: recent or including_emulation,
        )
        assert dtype_for(str(tmp_path), None, torch.device(device)) == wanted
        assert dtype_for(str(tmp_path), "bf16", torch.device(device)) == "bf16"


def test_offload_modes():
    gpu = torch.device("cuda")
    modes = [offload_mode(asked, gpu) for asked in (False, True, "group", "sequential")]
    assert modes == [None, "model", "group", "sequential"]
    with refused("no offload mode 'disk'"):
        offload_mode("disk", gpu)


@pytest.mark.parametrize("mode", ["model", "group", "sequential"])
@pytest.mark.slow
def test_offload_changes_no_image(pipe, mode, monkeypatch):
    """The CPU stands in for the GPU. diffusers would ask accelerate for "cpu:0", which fails."""
    offload = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda m, _, **kw: offload(m, "cpu", **kw))
    prompt = "a (red:1.3) cat and a blue dog"
    settings = GenerationSettings(prompt, width=16, height=16, steps=2, hires=2, clip_skip=2)
    wanted = generate_image(pipe, settings)[0]
    place(pipe, torch.device("cpu"), mode)
    assert is_offloaded(pipe.unet)
    assert pipe.unet.conv_in.weight.is_meta == (mode == "sequential")
    assert generate_image(pipe, settings)[0] == wanted


def test_a_denoiser_is_not_trained_under_group_offload(pipe, monkeypatch):
    place(pipe, torch.device("cpu"), "group")
    monkeypatch.setattr(type(pipe), "_execution_device", torch.device("cuda"))
    with refused("Offload moves weights away"):
        train_bend(pipe, redness, samples=["a cat"], layer="unet")
