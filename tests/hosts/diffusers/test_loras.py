"""A LoRA on each object, beside PEFT's own arithmetic and the weights themselves."""

from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
import torch
from peft import (
    LoKrConfig,
    LoraConfig,
    get_peft_model,
    get_peft_model_state_dict,
    inject_adapter_in_model,
)
from safetensors.torch import save_file
from torch import nn

from benchmarks.loras import measure
from bentwood import guide
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.object_loras import whole_loras
from tests.fixtures import tiny
from tests.fixtures.probes import planned, refused
from tests.fixtures.tiny import CAT, PROMPT, run
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, SLOW, flux, marked, run_small

LAYERS = ["to_q", "to_k", "to_v", "to_out.0", "conv1", "proj_in", "downsamplers.0.conv"]


def config(**options):
    options = {"r": 2, "lora_alpha": 1, "target_modules": LAYERS} | options
    return LoraConfig(init_lora_weights=False, **options)


def kohya(file, parts, dora=None):
    """Write a file as Kohya's scripts do, and add its change to the weights of the layers."""
    tensors, random = {}, torch.Generator().manual_seed(0)
    for prefix, (model, endings) in parts.items():
        for name, layer in model.named_modules():
            if name.endswith(tuple(endings)):
                weight, stem = layer.weight.data, f"{prefix}_{name.replace('.', '_')}"
                down = 0.3 * torch.randn(2, *weight.shape[1:], generator=random)
                up = 0.3 * torch.randn(len(weight), 2, *[1] * (weight.ndim - 2), generator=random)
                tensors |= {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}
                tensors[f"{stem}.alpha"] = torch.tensor(1.0)
                weight += (up.flatten(1) @ down.flatten(1)).view_as(weight) / 2
                if dora is not None:
                    others = [axis for axis in range(weight.ndim) if axis != dora]
                    norms = torch.linalg.vector_norm(weight, dim=others, keepdim=True)
                    gains = 0.5 + torch.rand(norms.shape, generator=random)
                    tensors[f"{stem}.dora_scale"] = norms * gains
                    weight *= gains
    save_file(tensors, file)
    return file


def kohya_parts(pipe):
    text = "lora_te" if hasattr(pipe.text_encoder, "text_model") else "lora_te_text_model"
    return {"lora_unet": (pipe.unet, LAYERS), text: (pipe.text_encoder, ["_proj", "fc1", "fc2"])}


def unmasked(pipe, file):
    with whole_loras(family_of(pipe), [(file, 1)]):
        return run(pipe, num_inference_steps=2)


@pytest.mark.parametrize("dora", [None, 0, 1], ids=["lora", "dora by output", "dora by input"])
def test_a_kohya_file_changes_what_its_weights_would(pipe, tmp_path, dora):
    merged = deepcopy(pipe)
    file = kohya(tmp_path / "a.safetensors", kohya_parts(merged), dora)
    wanted = run(merged, num_inference_steps=2)
    torch.testing.assert_close(unmasked(pipe, file), wanted, atol=2e-3, rtol=0)
    assert (wanted - run(pipe, num_inference_steps=2)).abs().max() > 0.5


@pytest.mark.parametrize("form", ["diffusers", "denoiser", "peft", "peft dora"])
def test_other_files_change_what_peft_would(pipe, tmp_path, form):
    other = deepcopy(pipe)
    if form.startswith("peft"):
        adapted = get_peft_model(other.unet, config(use_dora="dora" in form))
        for name, weight in adapted.named_parameters():
            weight.data *= 1.2 if "magnitude" in name else 1
        adapted.save_pretrained(tmp_path)
    elif other.unet.add_adapter(config()) or form == "denoiser":
        other.unet.save_lora_adapter(tmp_path)
    else:
        layers, metadata = get_peft_model_state_dict(other.unet), config().to_dict()
        other.save_lora_weights(tmp_path, layers, unet_lora_adapter_metadata=metadata)
    wanted = run(other, num_inference_steps=2)
    torch.testing.assert_close(unmasked(pipe, tmp_path), wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", marked(["sdxl", "sd3", "flux", "pixart-sigma", "sana", *SLOW]))
@pytest.mark.slow
def test_a_file_fits_each_family(name, tmp_path):
    """PixArt's pipelines load no LoRA themselves, and its users have PEFT's folders."""
    pipe, other = FAMILIES[name](), family_of(FAMILIES[name]())
    adapted = get_peft_model(other.denoiser, config(target_modules=["to_q", "to_v"], lora_alpha=2))
    if hasattr(pipe, "load_lora_weights"):
        layers = get_peft_model_state_dict(adapted).items()
        tensors = {key.replace("base_model.model", other.part): value for key, value in layers}
        save_file(tensors, tmp_path / "a.safetensors")
    else:
        adapted.save_pretrained(tmp_path)
    with whole_loras(family_of(pipe), [(tmp_path, 1)]):
        picture = run_small(pipe, num_inference_steps=2)
    torch.testing.assert_close(
        picture, run_small(other.pipe, num_inference_steps=2), atol=2e-3, rtol=1e-4
    )
    assert not torch.allclose(picture, run_small(pipe, num_inference_steps=2), atol=1e-2)


@pytest.mark.parametrize("name", marked(FAMILIES))
def test_every_layer_keeps_a_lora_to_its_objects_pixels_and_words(name):
    """Each linear layer's output, beside what its own weights make of its input."""
    pipe = FAMILIES[name]()
    family, changed = family_of(pipe), {}
    linear = [n for n, m in family.denoiser.named_modules() if type(m) is nn.Linear]
    inject_adapter_in_model(config(target_modules=linear), family.denoiser, "ada")

    def compare(name):
        def hook(layer, args, output):
            if output.ndim == 3 and (moved := (output != layer.base_layer(args[0])).any(2)).any():
                changed.setdefault(name, moved[moved.any(1)])

        return family.denoiser.get_submodule(name).register_forward_hook(hook)

    with guide(pipe, boxes=BOXES, loras={"cat": "ada"}) as guidance:
        list(map(compare, linear))
        run_small(pipe, num_inference_steps=2)
    words = guidance._session.plans[0].tokens[0]
    assert list(guidance.reports[0].adapted) == ["red cat"]
    seen = set()
    for layer, (moved,) in changed.items():  # the negative prompt's row is not among them
        places = moved.nonzero().flatten().tolist()
        if places == words:
            seen.add("words")
            continue
        height, width = (16, 24) if len(moved) == 16 * 24 else (8, 12)
        length = guidance._session._length
        if len(moved) > height * width:
            start = 0 if family.joint == "text first" else height * width
            assert {start + word for word in words} <= {*places}, layer
            moved = moved[length:] if family.joint == "text first" else moved[: height * width]
            assert len(places) == moved.sum() + len(words), layer
        pixels = moved.view(height, width)
        assert pixels[: height // 3, : width // 3].all(), layer
        assert not (pixels[-2:].any() or pixels[:, -3:].any()), layer
        seen.add("pixels")
    assert seen == {"words", "pixels"}
    assert {*words} < {*planned(guidance)}


def test_a_region_sees_the_lora_on_the_shared_tokens_and_no_other_does(pipe):
    name = next(iter(family_of(pipe).modules))
    module, outputs = pipe.unet.get_submodule(name), []
    pipe.unet.add_adapter(config(target_modules=[f"{name}.to_k", f"{name}.to_v"]), "ada")
    with module.register_forward_hook(lambda *call: outputs.append(call[-1][1].view(16, 24, -1))):
        run(pipe, "a red cat", num_inference_steps=1)
        with guide(pipe, boxes={"cat": BOXES["cat"]}, loras={"cat": "ada"}, strength=0):
            run(pipe, "a red cat", num_inference_steps=1)
    usual, confined = outputs
    torch.testing.assert_close(confined[:6, :9], usual[:6, :9], atol=1e-4, rtol=0)
    assert (confined - usual)[-2:].abs().amax(-1).min() > 1e-3


def test_the_text_encoders_part_reaches_its_own_tokens_only(pipe, tmp_path):
    merged, texts = deepcopy(pipe), []
    file = kohya(tmp_path / "a.safetensors", kohya_parts(merged))
    layer = next(iter(family_of(pipe).modules.values())).to_k
    with layer.register_forward_pre_hook(lambda _, args: texts.append(args[0])):
        run(pipe, num_inference_steps=1)
        with guide(pipe, loras={"cat": file}):
            run(pipe, num_inference_steps=1)
    assert (texts[0] != texts[1]).any(2).nonzero().tolist() == [[1, token] for token in CAT]
    wanted = merged.encode_prompt(PROMPT, "cpu", 1, False)[0]
    torch.testing.assert_close(texts[1][1, CAT], wanted[0, CAT], atol=1e-4, rtol=0)
    with guide(pipe, loras={"cat": file}, prompt=PROMPT) as guidance:
        run(pipe, None, prompt_embeds=texts[0][1:], num_inference_steps=1)
    assert any("text encoder is left out" in note for note in guidance.reports[0].notes)


def test_two_loras_together_are_each_added_under_its_own_mask(pipe, monkeypatch):
    for name, rank in (("ada", 2), ("bo", 3)):
        pipe.unet.add_adapter(config(r=rank), name)
    with guide(pipe, boxes=BOXES, loras={"cat": "ada", "dog": ("bo", 0.5)}):
        together = run(pipe, num_inference_steps=1)
        monkeypatch.setattr("bentwood.guidance.lora_updates.Update.is_plain", False)
        torch.testing.assert_close(together, run(pipe, num_inference_steps=1), atol=1e-4, rtol=0)


def test_a_mixed_batch_beside_a_style_lora(pipe):
    for name in ("style", "ada"):
        pipe.unet.add_adapter(config(), name)
    pipe.set_adapters(["style"], [0.5])
    prompts = [PROMPT, "a pear", "a red cat"]
    styled = run(pipe, prompts, seeds=range(3))
    pipe.set_adapters(["style", "ada"], [0.5, 1])
    with guide(pipe, loras={"cat": "ada"}) as guidance:
        together = run(pipe, prompts, seeds=range(3))
        assert [list(report.adapted) for report in guidance.reports] == [
            ["red cat"],
            [],
            ["red cat"],
        ]
        alone = run(pipe, prompts[2], seeds=[2])
    assert torch.equal(together[1], styled[1])
    assert (together[2] - alone).abs().max() < 0.01 * (together[2] - styled[2]).abs().max()


@pytest.mark.parametrize("fails", [False, True])
def test_the_pipeline_is_restored(pipe, tmp_path, fails):
    file = kohya(tmp_path / "a.safetensors", kohya_parts(deepcopy(pipe)))
    pipe.unet.add_adapter(config(), "bo")
    pipe.set_adapters(["bo"], [0.7])

    def state():
        modules = [*pipe.unet.modules(), *pipe.text_encoder.modules()]
        own = [(m, *m._forward_hooks, {*vars(m)}, str(getattr(m, "scaling", ""))) for m in modules]
        return (
            own,
            pipe.get_active_adapters(),
            pipe.get_list_adapters(),
            torch.get_rng_state().tolist(),
        )

    def fail(*_):
        if fails:
            raise KeyboardInterrupt

    usual, before = run(pipe), state()
    loras = {"cat": (file, 0.8), "dog": "bo"}
    with (
        suppress(KeyboardInterrupt),
        guide(pipe, loras=loras),
        pipe.unet.conv_out.register_forward_hook(fail),
    ):
        assert not torch.allclose(run(pipe), usual)
    assert state() == before
    assert torch.equal(run(pipe), usual)


def test_a_weight_of_zero_is_the_guided_picture(pipe, tmp_path):
    file = kohya(tmp_path / "a.safetensors", kohya_parts(deepcopy(pipe)), dora=0)
    with guide(pipe):
        guided = run(pipe)
    with guide(pipe, loras={"cat": (file, 0)}):
        assert torch.equal(run(pipe), guided)


def test_an_object_that_is_not_found_gets_no_region(pipe):
    pipe.unet.add_adapter(config(target_modules=["conv1"]), "ada")
    for module in family_of(pipe).modules.values():
        module.to_q.weight.data.zero_()
    with guide(pipe, loras={"cat": "ada"}) as guidance:
        picture = run(pipe)
    pipe.disable_lora()
    assert torch.equal(picture, run(pipe))
    assert any("'red cat' was not found" in note for note in guidance.reports[0].notes)


def test_layers_that_act_on_the_whole_image_are_left_out_with_a_note():
    pipe = flux()
    pipe.transformer.add_adapter(config(target_modules=["norm1.linear"]), "ada")
    with guide(pipe, boxes=BOXES, loras={"cat": "ada"}) as guidance:
        picture = run_small(pipe, num_inference_steps=1)
    assert any("modulation" in note for note in guidance.reports[0].notes)
    pipe.disable_lora()
    with guide(pipe, boxes=BOXES):
        assert torch.equal(run_small(pipe, num_inference_steps=1), picture)


@pytest.mark.parametrize(
    ("prompt", "key", "text"),
    [
        ("ohwx man and a woman", "man", "ohwx man"),
        ("p3r5on man, smiling, and a dog", "man", "p3r5on man"),
        ("a man, ohwx, and a woman", "ohwx man", "man ohwx"),
    ],
)
def test_a_trigger_word_belongs_to_its_object(pipe, prompt, key, text):
    pipe.unet.add_adapter(config(), "ada")
    with guide(pipe, loras={key: "ada"}) as guidance:
        run(pipe, prompt, num_inference_steps=1)
    assert guidance.reports[0].objects[0].text == text


def test_loras_that_cannot_be_kept_to_an_object(pipe, tmp_path):
    wider = tiny.sd(block_out_channels=(12, 16))
    deeper = tiny.sd(layers_per_block=2)
    files = {
        name: kohya(tmp_path / f"{name}.safetensors", {"lora_unet": (other.unet, LAYERS[:4])})
        for name, other in (("wider", wider), ("deeper", deeper))
    }
    save_file(
        {"lora_unet_conv_in.hada_w1_a": torch.ones(2, 2)}, loha := tmp_path / "loha.safetensors"
    )
    (text := tmp_path / "text.safetensors").write_text("not a LoRA")
    pipe.unet.add_adapter(config(), "fused")
    pipe.fuse_lora()
    (other := tiny.sd()).unet.add_adapter(LoKrConfig(r=2, target_modules=["to_q"]), "lokr")
    for target, lora, cause in [
        *((pipe, file, "made for this model") for file in (*files.values(), text, "builtin:ada")),
        (pipe, loha, "cannot be kept to one object"),
        (other, "lokr", "cannot be kept to one object"),
        (pipe, "fused", "unfuse_lora"),
        (pipe, "nowhere", "neither a file nor an adapter"),
        (pipe, tmp_path, "holds 4"),
        (pipe, ("fused", np.nan), "not valid"),
    ]:
        with refused(cause):
            guide(target, loras={"cat": lora})
    pipe.unfuse_lora()
    with refused("'zebra' is not among"), guide(pipe, loras={"zebra": "fused"}):
        run(pipe)


@pytest.mark.slow
def test_both_characters_are_right():
    right, _ = measure("builtin", ["objects"])
    assert right["objects"].mean() >= 0.9
