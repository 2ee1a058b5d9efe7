"""A LoRA on one object. ComfyUI's own loader, for the whole image, is the reference."""

from unittest import mock

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from bentwood.guidance.object_masks import ObjectMasks
from tests.fixtures.comfyui import (
    BOXES,
    FAMILIES,
    PROMPT,
    call,
    comfy,
    encoded,
    folder_paths,
    guided,
    reports,
    sample,
    small,
)
from tests.fixtures.probes import refused

RANK = 2
GLOBAL = (
    "time_ t_ label_emb emb_layers vector_in guidance mod adaLN y_embedder.mlp norm_out".split()
)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "loras", ([str(tmp_path)], set()))

    def save(tensors):
        save_file(tensors, tmp_path / (name := f"{len([*tmp_path.iterdir()])}.safetensors"))
        return name

    return save


def factors(name, outputs, inputs):
    generator = torch.Generator().manual_seed(len(name))
    down = torch.randn(RANK, *inputs, generator=generator) / torch.Size(inputs).numel() ** 0.5
    up = 0.3 * torch.randn(outputs, RANK, *[1] * (len(inputs) - 1), generator=generator)
    return {f"{name}.lora_down.weight": down, f"{name}.lora_up.weight": up} | {
        f"{name}.alpha": torch.tensor(1.0)
    }


def lora_of(pair, wanted=lambda _: True):
    """In Kohya's names, for every linear layer and convolution that works place by place."""
    tensors = {}
    for name, layer in pair.model.model.diffusion_model.named_modules():
        parts = f".{name}".replace("_mod", ".mod")
        local = not any(f".{start}" in parts for start in GLOBAL)
        if isinstance(layer, nn.Linear | nn.Conv2d) and local and wanted(name):
            key = f"lora_unet_{name.replace('.', '_')}"
            tensors |= factors(key, len(layer.weight), layer.weight.shape[1:])
    return tensors


def everywhere(_, __, ___, output):
    return output.new_ones(*output.shape[:-1], 1) if output.ndim == 3 else output.new_ones(())


def assert_as_loaded_whole(pair, name):
    """With masks that cover everything."""
    model, positive = guided(pair, strength=0)
    with mock.patch.multiple(ObjectMasks, of=everywhere, reread=lambda *_: None):
        ours = sample(pair, call("ObjectLoRA", model, name, "cat", 0.7), positive, steps=2)
    whole = sample(pair, call("LoraLoaderModelOnly", pair.model, name, 0.7), steps=2)
    assert (ours - whole).abs().max() < 0.002 * (whole - sample(pair, steps=2)).abs().max()


@pytest.mark.parametrize("family", FAMILIES)
def test_it_adds_what_the_stock_loader_does(family, saved):
    assert_as_loaded_whole(pair := small(family), saved(lora_of(pair)))


def test_a_diffusers_lora_reaches_its_part_of_a_fused_layer(saved):
    layers = ["transformer_blocks.0.attn.to_v", "transformer_blocks.0.attn.to_q"]
    layers += ["single_transformer_blocks.1.attn.to_k"]
    tensors = {k: v for name in layers for k, v in factors(f"transformer.{name}", 32, [32]).items()}
    assert_as_loaded_whole(small("flux"), saved(tensors))


def test_a_dora(saved):
    """On the input axis, where ComfyUI's arithmetic is the paper's."""
    tensors = lora_of(pair := small("sd"), lambda name: name.endswith("ff.net.0.proj"))
    for key, down in [item for item in tensors.items() if "lora_down" in item[0]]:
        tensors[key.replace("lora_down.weight", "dora_scale")] = 2 + down[:1].clone()
    assert_as_loaded_whole(pair, saved(tensors))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_layer_changes_the_objects_pixels_or_words_alone(family, saved):
    from bentwood.hosts.comfyui.steering import guide_of

    pair, changes = small(family), {}
    model, positive = guided(pair, boxes=BOXES)
    model = call("ObjectLoRA", model, saved(lora_of(pair)), "cat")
    words, length = guide_of(model).plan().tokens[0], positive[0][0].shape[1]

    def compare(name, layer, args, output):
        change = output - layer.forward(*args)
        changes[name] = change.any(1 if isinstance(layer, nn.Conv2d) else -1).flatten()

    def probed(apply_model, given):  # these hooks follow the LoRA's
        layers = pair.model.model.diffusion_model.named_modules()
        hooks = [
            layer.register_forward_hook(lambda *call, name=name: compare(name, *call))
            for name, layer in layers
            if isinstance(layer, nn.Linear | nn.Conv2d)
        ]
        output = apply_model(given["input"], given["timestep"], **given["c"])
        for hook in hooks:
            hook.remove()
        return output

    model.set_model_unet_function_wrapper(probed)
    sample(pair, model, positive, steps=1, cfg=1)
    kinds = set()
    for name, moved in changes.items():
        if not moved.any():
            continue
        if len(moved) == length or name.startswith("single_blocks"):
            assert moved[:length].nonzero().flatten().tolist() == words, name
            moved = moved[length:]
            kinds.add("words")
        if len(moved):
            grid = moved.view(round((len(moved) * 2 / 3) ** 0.5), -1)
            assert grid[0, 0], name
            assert not grid[-1].any(), name
            assert not grid[:, -1].any(), name
            kinds.add("pixels")
    assert kinds == {"words", "pixels"}


@pytest.mark.parametrize("family", ["sd", "pixart"])
def test_a_region_reads_its_lora_on_the_tokens_of_no_object(family, saved):
    """With one object that has the whole image, that is the LoRA on every token."""
    pair = small(family)
    name = saved(lora_of(pair, lambda name: name.endswith(("attn2.to_v", "kv_linear"))))
    model, positive = guided(pair, "a red cat", {"cat": (0, 0, 1, 1)}, strength=0)
    run = lambda model: sample(pair, model, positive, steps=1, cfg=1)  # noqa: E731
    ours, whole = (
        call("ObjectLoRA", model, name, "cat"),
        call("LoraLoaderModelOnly", pair.model, name, 1),
    )
    assert (run(ours) - run(whole)).abs().max() < 0.002 * (run(whole) - run(model)).abs().max()


def test_the_text_encoders_part_reaches_its_objects_words_alone(saved):
    pair, texts = small("sd"), []
    tensors = lora_of(pair, lambda name: name.endswith("attn2.to_v"))
    name = saved(tensors | factors("lora_te_text_model_encoder_layers_0_mlp_fc2", 32, [8]))
    (model, positive), style = guided(pair), encoded(pair, "oil painting")
    unet, model = pair.model.model.diffusion_model, call("ObjectLoRA", model, name, "dog", 1, 0.5)
    note = lambda _, __, given: texts.append(given["context"][0])  # noqa: E731
    with unet.register_forward_pre_hook(note, with_kwargs=True):
        sample(pair, model, call("ConditioningConcat", style, positive), steps=1, cfg=1)
    clip = call("LoraLoader", pair.model, pair.clip, name, 0, 0.5)[1]
    expected = encoded(pair, PROMPT)[0][0][0].clone()
    expected[6:8] = call("CLIPTextEncode", clip, PROMPT)[0][0][0, 6:8]
    assert torch.equal(texts[0][77:], expected)
    assert not torch.equal(expected, positive[0][0][0])


def test_a_long_negative_does_not_change_the_positives_prediction(saved):
    pair, seen = small("sd"), []
    model, positive = guided(pair, boxes=BOXES)
    model = call("ObjectLoRA", model, saved(lora_of(pair)), "cat")
    model.set_model_sampler_post_cfg_function(lambda a: seen.append(a) or a["denoised"])
    for negative in ("", "blurry, " * 50):
        sample(pair, model, positive, negative, steps=1)
    torch.testing.assert_close(*(one["cond_denoised"] for one in seen), atol=1e-3, rtol=1e-3)


def test_it_leaves_other_branches_and_says_what_it_left_out(saved, caplog):
    pair = small("flux")
    model, positive = guided(pair, boxes=BOXES)
    before = sample(pair, model, positive)
    name = saved(lora_of(pair) | factors("lora_unet_double_blocks_0_txt_mod_lin", 192, [32]))
    adapted = call("ObjectLoRA", model, name, "cat")
    assert list(reports(adapted, sample(pair, adapted, positive))[0].adapted) == ["red cat"]
    assert "modulation" in caplog.text
    assert torch.equal(sample(pair, model, positive), before)


def test_a_bend_still_fits_under_a_style_lora(saved):
    from bentwood.hosts.comfyui.names import denoiser_fits
    from bentwood.models.origin import Origin

    pair = small("sd")
    origin = Origin.of_module(pair.model.model.diffusion_model, "")
    styled = call("LoraLoaderModelOnly", pair.model, saved(lora_of(pair)), 1)
    comfy.model_management.load_models_gpu([styled])
    assert denoiser_fits(origin, styled)
    assert not denoiser_fits(origin, small("sd", seed=1).model)


def test_wrong_loras_are_refused(saved):
    pair = small("sd")
    (model, _), name = guided(pair), saved(lora_of(pair))
    for other in ("flux", "sdxl"):
        with refused("another model"):
            call("ObjectLoRA", model, saved(lora_of(small(other))), "cat")
    layer = "lora_unet_input_blocks_1_1_transformer_blocks_0_attn2_to_q"
    with refused("cannot be kept to one object"):
        call(
            "ObjectLoRA",
            model,
            saved({f"{layer}.lokr_w{i}": torch.ones(4 * i, 4 * i) for i in (1, 2)}),
            "cat",
        )
    with refused("'bird' is not among"):
        call("ObjectLoRA", model, name, "bird")
    for key in ("cat", "red cat"):
        with refused("two LoRAs"):
            call("ObjectLoRA", call("ObjectLoRA", model, name, "cat"), name, key)
    with refused("not guided"):
        call("ObjectLoRA", pair.model, name, "cat")
