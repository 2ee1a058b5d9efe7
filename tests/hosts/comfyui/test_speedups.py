"""The short way through cross-attention, and the counted steps, against the long ways."""

from itertools import count
from unittest.mock import patch

import pytest
import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from tests.fixtures.comfyui import BOXES, comfy, encoded, guided, reports, sample, small

BLOCK = "diffusion_model.middle_block.1.transformer_blocks.0"
KEYS = f"{BLOCK}.attn2.to_k.weight"


def long_way():
    return patch("bentwood.hosts.comfyui.plain._is_stock", return_value=False)


@pytest.mark.parametrize("name", ["sd", "sdxl"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_text_is_projected_once_for_the_same_picture(name, dtype):
    model, positive = guided(pair := small(name, dtype), boxes=BOXES)
    weight, calls = model.get_model_object(KEYS), []

    class Count(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.extend([1] * (func is F.linear and args[1] is weight))
            return func(*args, **kwargs or {})

    with Count():
        short = sample(pair, model, positive, steps=3)
        assert len(calls) == 1
        with long_way():
            assert torch.equal(sample(pair, model, positive, steps=3), short)
        assert len(calls) == 1 + 3


def text_changed_in_place(model, positive):
    """As a node that anneals the conditioning does."""

    def wrapper(apply_model, given):
        given["c"]["c_crossattn"] *= 1 + given["timestep"][0] / 10
        return apply_model(given["input"], given["timestep"], **given["c"])

    model.set_model_unet_function_wrapper(wrapper)


def text_changed_between_layers(model, positive):
    block, passes = model.get_model_object(BLOCK), count()

    def forward(x, context, **options):
        if next(passes) == 2:
            context *= 2
        return type(block).forward(block, x, context, **options)

    model.add_object_patch(f"{BLOCK}.forward", forward)


def values_patched(model, positive):
    model.set_model_attn2_patch(lambda q, k, v, _: (q, k, -v))


def forward_replaced(model, positive):
    module = model.get_model_object(f"{BLOCK}.attn2")
    doubled = lambda *args, **kwargs: 2 * type(module).forward(module, *args, **kwargs)  # noqa: E731
    model.add_object_patch(f"{BLOCK}.attn2.forward", doubled)


def overridden(model, positive):
    options = model.model_options["transformer_options"]
    options["optimized_attention_override"] = lambda run, *a, **k: run(*a, **k) + 1


def patched_by_a_wrapper(model, positive):
    def wrapper(denoiser, *args, **kwargs):
        (options,) = (arg for arg in args if isinstance(arg, dict))
        options["patches_replace"] = {"attn2": {("middle", 0): lambda q, k, v, _: q}}
        return denoiser(*args, **kwargs)

    model.add_wrapper("diffusion_model", wrapper)


def weights_wrapped(model, positive):
    passes = count(1)
    model.add_weight_wrapper(KEYS, lambda weight: weight * next(passes))


def weights_hooked(model, positive):
    """A LoRA on the conditioning, which a keyframe turns on in the middle of the run."""
    hook, hooks = comfy.hooks.WeightHook(), comfy.hooks.HookGroup()
    hook.weights, hook.need_weight_init = {KEYS: (3 * model.get_model_object(KEYS),)}, False
    for strength, start in ((0, 0), (1, 0.4)):
        hook.hook_keyframe.add(comfy.hooks.HookKeyframe(strength, start))
    hooks.add(hook)
    positive[:] = comfy.hooks.set_hooks_for_conditioning(positive, hooks)


def weights_patched_again(model, positive):
    """As a node that schedules LoRAs does."""
    passes, change = count(), 3 * model.get_model_object(KEYS)

    def wrapper(apply_model, given):
        if next(passes) == 2:
            model.add_patches({KEYS: (change,)})
            model.partially_load(model.load_device, 1e32)
        return apply_model(given["input"], given["timestep"], **given["c"])

    model.set_model_unet_function_wrapper(wrapper)


@pytest.mark.parametrize(
    "change",
    [
        text_changed_in_place,
        text_changed_between_layers,
        values_patched,
        forward_replaced,
        overridden,
        patched_by_a_wrapper,
        weights_wrapped,
        weights_hooked,
        weights_patched_again,
    ],
)
def test_another_nodes_change_acts_as_on_the_long_way(change):
    def picture(change):
        model, positive = guided(pair := small("sd"), boxes=BOXES)
        change(model, positive)
        return sample(pair, model, positive, steps=4, cfg=1)

    short = picture(change)
    assert not torch.equal(short, picture(lambda *_: None))
    with long_way():
        assert torch.equal(short, picture(change))


@pytest.mark.parametrize("kernel", ["attention_sub_quad", "attention_split"])
def test_another_kernel_gives_the_stock_picture_at_strength_0(kernel, monkeypatch):
    attention, pair = comfy.ldm.modules.attention, small("sd")
    monkeypatch.setattr(attention, "optimized_attention", getattr(attention, kernel))
    assert torch.equal(sample(pair, *guided(pair, strength=0)), sample(pair))


@pytest.mark.parametrize("name", ["sd", "flux"])
@pytest.mark.parametrize("case", ["plain", "churn", "other sigmas"])
def test_counted_steps_are_those_of_the_sigmas(name, case):
    """The negative is too long to share a pass, so each step has two."""
    model, positive = guided(pair := small(name))
    negative, steps = encoded(pair, "blurry, " * 200), []
    sampler = comfy.samplers.ksampler("euler", {"s_churn": 2} if case == "churn" else {})
    if case == "other sigmas":
        model.add_wrapper("sampler_sample", lambda run, g, sigmas, *a: run(g, 0.7 * sigmas, *a))
    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", 8)
    empty = comfy.sample.fix_empty_latent_channels(model, torch.zeros(1, 4, *pair.size))
    given = 2, sampler, sigmas[2:], positive, negative, empty

    @torch.inference_mode()
    def run():
        noise, note = comfy.sample.prepare_noise(empty, 0), lambda step, *_: steps.append(step)
        latents = comfy.sample.sample_custom(model, noise, *given, None, note, True)
        return latents, [seen.noise for seen in reports(model, latents)[0].history]

    latents, noises = run()
    assert steps == [*range(6)]
    with patch("bentwood.hosts.comfyui.run.keeps_to_schedule", return_value=False):
        read = run()
    assert noises == read[1]
    assert torch.equal(latents, read[0])
