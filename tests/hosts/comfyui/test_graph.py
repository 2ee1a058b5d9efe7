"""Guidance among ComfyUI's other nodes."""

import gc
import logging
import weakref

import pytest
import torch
from safetensors.torch import save_file

from tests.fixtures.comfyui import (
    BOXES,
    PROMPT,
    WIDTH,
    call,
    comfy,
    encoded,
    guided,
    places_of,
    reports,
    sample,
    small,
)
from tests.fixtures.probes import refused


@pytest.fixture(params=["sd", "flux"])
def pair(request):
    return small(request.param)


@pytest.fixture
def sd():
    return small("sd")


def close(a, b, unguided):
    return (a - b).abs().max() < 0.002 * (b - unguided).abs().max()


def test_a_cached_guide_serves_any_number_of_samplers(pair):
    model, positive = guided(pair)
    first = sample(pair, model, positive)
    larger = {"samples": first.repeat_interleave(2, 2)}
    second = sample(pair, model, positive, latent_image=larger, denoise=0.7, seed=1)
    comfy.model_management.unload_all_models()
    assert torch.equal(sample(pair, model.clone(), positive), first)
    (one,), (two,) = reports(model, first), reports(model, second)
    assert two.guided
    assert two.masks.shape[1] == 2 * one.masks.shape[1]
    assert two.history[0].noise < one.history[0].noise


@pytest.mark.parametrize("name", ["sd", "flux"])
def test_a_finished_run_keeps_no_model_in_memory(name):
    """ComfyUI reports a leak if only the cycle collector can free a model."""
    model, positive = guided(pair := small(name))
    sample(pair)
    gc.collect()
    gc.disable()
    try:
        sample(pair, model, positive, steps=2)
        denoiser = weakref.ref(model.model.diffusion_model)
        del pair, model
        assert denoiser() is None
    finally:
        gc.enable()


def test_another_prompt_is_left_alone_with_a_warning(pair, caplog):
    with caplog.at_level(logging.WARNING):
        picture = sample(pair, guided(pair)[0], "a green pear and a white car")
    assert "nothing is guided" in caplog.text
    assert torch.equal(picture, sample(pair, None, "a green pear and a white car"))


def test_it_works_with_the_weights_offloaded(pair, monkeypatch):
    model, positive = guided(pair, boxes=BOXES)
    whole, load = sample(pair, model, positive), comfy.model_patcher.ModelPatcher.partially_load
    comfy.model_management.unload_all_models()
    partly = lambda self, device, _, **options: load(self, device, 1000, **options)  # noqa: E731
    monkeypatch.setattr(comfy.model_patcher.ModelPatcher, "partially_load", partly)
    offloaded = sample(pair, model, positive)
    assert model.model.model_lowvram
    assert torch.equal(offloaded, whole)


@pytest.mark.parametrize("negative", ["zeroed", "long", "ours"])
def test_only_the_positive_rows_are_edited(pair, negative):
    """With two passes or one, the negative's prediction is the stock one."""
    model, positive = guided(pair, boxes=BOXES)
    negative = {
        "zeroed": call("ConditioningZeroOut", positive),
        "long": encoded(pair, "blurry, " * 50),  # a UNet's positive is then repeated to its length
        "ours": positive,
    }[negative]

    def first_predictions(model, negative):
        seen, model = [], model.clone()
        model.set_model_sampler_post_cfg_function(lambda a: seen.append(a) or a["denoised"])
        sample(pair, model, positive, negative, steps=1)
        return seen[0]["cond_denoised"], seen[0]["uncond_denoised"]

    ours, stock = first_predictions(model, negative), first_predictions(pair.model, negative)
    assert close(ours[0], first_predictions(model, "")[0], stock[0])
    assert (ours[1] - stock[1]).abs().max() < 0.002 * (ours[0] - stock[0]).abs().max()


def test_concatenated_conditioning_is_found_in_either_place(sd):
    """Cross-attention does not depend on the tokens' order."""
    (model, positive), style = guided(sd, boxes=BOXES), encoded(sd, "oil painting")
    first, last = (
        call("ConditioningConcat", *two) for two in ([positive, style], [style, positive])
    )
    assert close(sample(sd, model, first), sample(sd, model, last), sample(sd, None, last))


def test_another_nodes_cross_attention_patch_keeps_its_effect(sd):
    """As IP-Adapter's does, it calls ComfyUI's attention with no options, and adds to it."""
    seen = []

    def patch(q, k, v, extra):
        return comfy.ldm.modules.attention.optimized_attention(q, k, v, extra["n_heads"]) + shift

    model, positive = guided(sd, boxes=BOXES)
    patched, plain = model.clone(), sd.model.clone()
    for each in (patched, plain):
        each.set_model_attn2_replace(patch, "input", 1)
    last = sd.model.model.diffusion_model.input_blocks[1][1].transformer_blocks[0].attn2.to_out
    with last.register_forward_hook(lambda _, args, __: seen.append(args[0])):
        for each, shift in ((model, 0), (patched, 0), (patched, 3), (plain, 3)):  # noqa: B007
            sample(sd, each, positive, steps=1)
    torch.testing.assert_close(seen[1], seen[0])
    torch.testing.assert_close(seen[2], seen[0] + 3)
    assert not torch.allclose(seen[2], seen[3], atol=0.01)


@pytest.mark.parametrize("order", ["before", "after"])
def test_another_nodes_attention_override_keeps_its_effect(order):
    pair, seen = small("flux"), []

    def overridden(model):
        model = model.clone()
        options = model.model_options["transformer_options"]
        options["optimized_attention_override"] = lambda run, *a, **k: run(*a, **k) + 3
        return model

    model, positive = guided(pair, boxes=BOXES)
    pair.model = overridden(pair.model)
    both = guided(pair, boxes=BOXES)[0] if order == "before" else overridden(model)
    last = model.model.diffusion_model.double_blocks[0].img_attn.proj
    with last.register_forward_hook(lambda _, args, __: seen.append(args[0])):
        for each in (model, both):
            sample(pair, each, positive, steps=1)
    torch.testing.assert_close(seen[1], seen[0] + 3)


def test_perturbed_attention_guidance_runs_beside_it(sd):
    from comfy_extras.nodes_pag import PerturbedAttentionGuidance

    model, positive = guided(sd)
    (perturbed,) = PerturbedAttentionGuidance.execute(model, 2).result
    picture = sample(sd, perturbed, positive)
    assert reports(model, picture)[0].guided
    assert not torch.allclose(picture, sample(sd, model, positive), atol=0.01)


def test_a_compiled_model_runs_eagerly_and_says_so(sd, caplog):
    from comfy_api.torch_helpers import set_torch_compile_wrapper

    model, positive = guided(sd)
    set_torch_compile_wrapper(compiled := model.clone(), "eager")
    assert torch.equal(sample(sd, compiled, positive), sample(sd, model, positive))
    assert "runs eagerly" in caplog.text
    assert compiled.get_wrappers("apply_model", "torch.compile")


@pytest.mark.parametrize("sampler", ["euler_ancestral", "heun", "dpm_2", "dpmpp_2m", "uni_pc"])
def test_samplers(pair, sampler):
    model, positive = guided(pair)
    (report,) = reports(model, sample(pair, model, positive, sampler_name=sampler))
    noises = [seen.noise for seen in report.history]
    assert report.guided
    assert noises == sorted(set(noises), reverse=True)


def test_latents_that_are_not_whole_patches(pair):
    model, positive = guided(pair)
    picture = sample(pair, model, positive, latent_image={"samples": torch.zeros(1, 4, 15, 21)})
    assert reports(model, picture)[0].guided


def test_a_mask_places_its_object(sd):
    mask = torch.zeros(1, 128, 192)
    mask[:, :64, 96:] = 1
    places = call("ObjectMask", mask, "cat", places_of({"dog": (0, 0.5, 0.5, 1)}))
    model, positive = guided(sd, places=places)
    masks = reports(model, sample(sd, model, positive))[0].masks
    assert masks[0, :4, 6:].sum() == masks[0].sum() > 0
    assert masks[1, 4:, :6].sum() == masks[1].sum() > 0


def test_objects_can_be_corrected(sd):
    prompt = "a red cat and a blue dog near a green pear"
    assert call("Guide", sd.model, sd.clip, prompt, objects="cat\r\n\n green pear ")[2] == (
        "cat\ngreen pear"
    )


@pytest.mark.parametrize(("name", "width"), [("sd", WIDTH), ("sd", 7), ("sd3", WIDTH)])
def test_an_embedding_belongs_to_its_object(name, width, tmp_path, monkeypatch):
    """One of another width is dropped, as SD 3's T5 drops CLIP's."""
    from bentwood.hosts.comfyui.steering import guide_of

    pair = small(name)
    save_file({"emb_params": torch.randn(3, width)}, tmp_path / "dog.safetensors")
    for part in vars(pair.clip.tokenizer).values():
        if hasattr(part, "embedding_directory"):
            monkeypatch.setattr(part, "embedding_directory", [str(tmp_path)])
    prompt = "a embedding:dog cat and embedding:none a blue dog"
    model, positive = guided(pair, prompt, objects="embedding:dog cat\nblue dog")
    cat, dog = ([p for p in own if p < 77] for own in guide_of(model).plan().tokens)
    assert (cat, dog) == (([2, 3, 4, 5], [8, 9]) if width == WIDTH else ([2], [5, 6]))
    assert torch.equal(positive[0][0], encoded(pair, prompt)[0][0])
    if name == "sd3":  # T5 spells "a" in two tokens
        assert [own[-1] - 77 for own in guide_of(model).plan().tokens] == [2, 7]


@pytest.mark.parametrize("name", ["sd", "qwen-image"])
@pytest.mark.parametrize(
    "phrases", [("crème brûlée", "CAFÉ"), ("红色的猫", "蓝色的狗"), ("🦊 fox", "t-rex")]
)
def test_any_script_finds_its_tokens(name, phrases):
    from bentwood.hosts.comfyui.steering import guide_of

    pair, prompt = small(name), f"color, {phrases[0]} , {phrases[1]}"
    plan = guide_of(guided(pair, prompt, objects="\n".join(phrases))[0]).plan()
    owner = getattr(pair.clip.tokenizer, pair.clip.tokenizer.clip)
    (ids,) = [[t for t, _ in windows[0]] for windows in pair.clip.tokenize(prompt).values()]
    ids = ids[-encoded(pair, prompt)[0][0].shape[1] :]
    for obj, tokens in zip(plan.objects, plan.tokens, strict=True):
        spelled = owner.tokenizer.decode([ids[position] for position in tokens])
        assert spelled.lower().replace(" ", "") == obj.text.lower().replace(" ", "")


def test_bad_graphs_are_refused(sd):
    model, positive = guided(sd)
    with refused("whole image"):
        sample(sd, model, call("ConditioningSetArea", positive, 64, 64, 0, 0, 1))
    with refused("guided already"):
        call("Guide", model, sd.clip, PROMPT)
    with refused("'bird' is not among"):
        guided(sd, boxes={"bird": BOXES["cat"]})
    with refused("not valid"):
        guided(sd, boxes={"cat": (0.6, 0, 0.5, 1)})
    with refused("no encoder"):
        call("Guide", small("flux").model, sd.clip, PROMPT)
    with refused("holds no CLIP"):
        call("Guide", sd.model, None, PROMPT)
    with refused("not guided"):
        call("Regions", sd.model, {"samples": sample(sd)}, torch.zeros(1, 8, 8, 3))
    with refused("regions are unknown"):
        call("Regions", model, {"samples": sample(sd)}, torch.zeros(1, 8, 8, 3))
    sd.model.model.diffusion_model = torch.nn.Linear(1, 1)
    with refused("not of a supported family"):
        guided(sd)
