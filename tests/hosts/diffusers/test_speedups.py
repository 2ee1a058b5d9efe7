"""Guidance beside the speed-ups that people turn on, and its own."""

from contextlib import nullcontext
from itertools import pairwise
from unittest.mock import patch

import diffusers
import pytest
import torch
from diffusers.models import attention_dispatch
from diffusers.models.attention_processor import AttnProcessor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bentwood import Settings, guide
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.plain import PlainAttention
from tests.fixtures import tiny
from tests.fixtures.probes import refused
from tests.fixtures.tiny_transformers import BOXES, flux, run_small, sd3


def guided(pipe, **options):
    with guide(pipe) as guidance:
        picture = run_small(pipe, **options)
    assert guidance.reports[0].guided
    return picture, [seen.noise for seen in guidance.reports[0].history]


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda pipe: pipe.enable_attention_slicing(),
        lambda pipe: pipe.enable_attention_slicing("max"),
        lambda pipe: pipe.unet.set_attn_processor(AttnProcessor()),
    ],
    ids=["sliced", "most sliced", "legacy"],
)
@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.slow
def test_slicing_gives_the_same_picture(pipe, turn_on, plain, monkeypatch):
    wanted, _ = guided(pipe)
    turn_on(pipe)
    processors = pipe.unet.attn_processors
    if not plain:
        monkeypatch.setattr(PlainAttention, "takes", lambda *_: False)
    torch.testing.assert_close(guided(pipe)[0], wanted, atol=1e-3, rtol=0)
    assert pipe.unet.attn_processors == processors


@pytest.mark.parametrize("how", ["model", "context"])
def test_another_backend_gives_the_same_picture(how, monkeypatch):
    wanted, _ = guided(pipe := flux())
    calls = []

    def unseen(query, key, value, **_):
        calls.append(1)
        q, k, v = (x.transpose(1, 2) for x in (query, key, value))
        return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2)

    registry, name = attention_dispatch._AttentionBackendRegistry, "_native_math"
    monkeypatch.setitem(registry._backends, attention_dispatch.AttentionBackendName(name), unseen)
    monkeypatch.setattr(registry, "_active_backend", registry._active_backend)
    if how == "model":
        pipe.transformer.set_attention_backend(name)
    with diffusers.attention_backend(name) if how == "context" else nullcontext():
        torch.testing.assert_close(guided(pipe)[0], wanted, atol=1e-4, rtol=0)
    assert calls  # the calls that are not edited keep it


def test_an_unknown_processor_that_hides_its_attention(pipe):
    pipe.unet.set_attn_processor(type("Mine", (AttnProcessor,), {})())
    with refused("cannot see into Mine"), guide(pipe):
        run_small(pipe)


CACHES = {
    "first-block": lambda _: diffusers.FirstBlockCacheConfig(threshold=0.3),
    "taylor": lambda _: diffusers.TaylorSeerCacheConfig(
        cache_interval=3, disable_cache_before_step=1
    ),
    "mag": lambda _: diffusers.MagCacheConfig(
        threshold=9,
        max_skip_steps=2,
        retention_ratio=0.1,
        num_inference_steps=20,
        mag_ratios=[1.0] * 20,
    ),
    "broadcast": lambda pipe: diffusers.PyramidAttentionBroadcastConfig(
        spatial_attention_block_skip_range=3,
        spatial_attention_timestep_skip_range=(0, 990),
        current_timestep_callback=lambda: pipe.current_timestep,
    ),
}


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.slow
def test_a_detection_that_falls_on_a_cached_step_is_made_up_for(cache):
    pipe, computed = flux(), []
    _, due = guided(flux(), num_inference_steps=20)  # diffusers 0.39 takes no cache after a call
    pipe.transformer.enable_cache(CACHES[cache](pipe))
    family = family_of(pipe)
    projection = family.modules[family.layers.read[-1]].to_q
    with guide(pipe) as guidance:

        def note(*_):
            computed.append(guidance._session._step.noise)

        with projection.register_forward_hook(note):
            run_small(pipe, num_inference_steps=20)
    detected = [seen.noise for seen in guidance.reports[0].history]
    assert guidance.reports[0].guided
    assert set(due) - set(computed)
    for last, noise in pairwise(detected):
        wait = lambda level: 49 if level > 500 else 199  # noqa: E731
        assert noise == next(level for level in computed if last - level >= wait(level))
    assert len(detected) >= 4


def test_the_short_way_is_the_stock_processor_bit_for_bit(pipe, monkeypatch):
    calls = []
    layer = pipe.unet.mid_block.attentions[0].transformer_blocks[0].attn2.to_k

    class Count(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.extend([1] * (func is F.linear and args[1] is layer.weight))
            return func(*args, **kwargs or {})

    with guide(pipe, boxes=BOXES, preset=Settings(end=0)), Count():
        short = run_small(pipe)
    assert len(calls) == 1
    monkeypatch.setattr(PlainAttention, "takes", lambda *_: False)
    with guide(pipe, boxes=BOXES, preset=Settings(end=0)):
        assert torch.equal(run_small(pipe), short)


def test_a_text_that_a_callback_changes_in_place_is_projected_again(pipe):
    def halve(pipe, step, timestep, tensors):
        tensors["prompt_embeds"][0] *= 0.5  # the negative's row
        return tensors

    options = {"callback_on_step_end_tensor_inputs": ["prompt_embeds"]}
    options |= {"callback_on_step_end": halve}
    with guide(pipe, boxes=BOXES):
        short = run_small(pipe, **options)
    with guide(pipe, boxes=BOXES), patch.object(PlainAttention, "takes", return_value=False):
        assert torch.equal(run_small(pipe, **options), short)


@pytest.mark.parametrize("make", [tiny.sd, sd3, flux])
def test_no_attention_call_is_wider_than_the_models(make):
    def widths(guidance):
        seen = set()

        class Widths(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                if "scaled_dot_product" in func.__name__:
                    seen.update(x.shape[-1] for x in args[:3])
                return func(*args, **kwargs or {})

        with guidance, Widths():
            run_small(pipe, "a red cat, a blue dog and a green pear", num_inference_steps=2)
        return seen

    pipe = make()
    assert widths(guide(pipe)) == widths(nullcontext()) != set()
