"""The contract of `tests/hosts/test_contract.py`, for each family of ComfyUI's."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from bentwood import Settings
from tests.fixtures.comfyui import (
    BOXES,
    FAMILIES,
    PROMPT,
    encoded,
    guided,
    reports,
    sample,
    small,
)
from tests.fixtures.probes import count_transfers

LONG = "(masterpiece:1.3), " + "sharp focus, " * 26 + "a (red:1.2) cat BREAK ((a blue dog))"


@pytest.fixture(params=FAMILIES)
def pair(request):
    return small(request.param)


def first_attention(pair):
    """The first projection of the text's values, which part of it they are, and the module that
    takes the pixels' result."""
    ends = {
        "attn2.to_v": (1, "attn2.to_out"),
        "context_block.attn.qkv": (3, "x_block.attn.proj"),
        "txt_attn.qkv": (3, "img_attn.proj"),
        "cross_attn.kv_linear": (2, "cross_attn.proj"),
        "attn.add_v_proj": (1, "attn.to_out.0"),
    }
    modules = dict(pair.model.model.named_modules())
    for name, module in modules.items():
        for end, (parts, result) in ends.items():
            if name.endswith(end):
                return module, parts, modules[name.removesuffix(end) + result]


def seen_tokens(pair, prompt):
    """The text of each position that the denoiser sees."""
    tokens, owner = pair.clip.tokenize(prompt), pair.clip.tokenizer
    streams = {"sd": ["l"], "sdxl": ["g"], "sd3": ["l", "t5xxl"], "sd3.5-no-t5": ["l"]}
    pieces = []
    for name in streams.get(pair.name, [*tokens][-1:]):
        own = getattr(owner, f"clip_{name}", None) or getattr(owner, name)
        pieces += [own.inv_vocab[token] for window in tokens[name] for token, _ in window]
    if pair.name == "qwen-image":
        pieces = pieces[pieces.index("user") + 2 :]
    assert len(pieces) == encoded(pair, prompt)[0][0].shape[1]
    return [piece.strip("▁Ġ").removesuffix("</w>") for piece in pieces]


def attention_to(pair, model, positive, token):
    """How much each pixel's result in that layer moves with this token's values."""
    values, parts, result = first_attention(pair)

    def output(push):
        def pushed(_, __, projected):
            projected[:, token, -projected.shape[-1] // parts :] += push

        def stop(_, args):
            raise StopIteration(args[0][0])

        with (
            values.register_forward_hook(pushed),
            result.register_forward_hook(lambda _, args, __: stop(_, args)),
            pytest.raises(StopIteration) as stopped,
        ):
            sample(pair, model, positive, positive, cfg=1)
        return stopped.value.value

    moved = (output(1000) - output(0)).norm(dim=-1)
    return moved.view(round((len(moved) * 2 / 3) ** 0.5), -1)


@pytest.mark.parametrize(
    "prompt", [PROMPT, "  a picture of a red cat next to a blue dog ", LONG], ids=len
)
def test_the_right_tokens_are_edited_in_the_right_pixels(pair, prompt):
    if prompt == LONG and pair.name == "qwen-image":  # it takes no weights
        prompt = "sharp focus, " * 26 + "a red cat BREAK a blue dog"
    pieces, corners = seen_tokens(pair, prompt), {"red": 0, "cat": 0, "blue": 1, "dog": 1}
    model, positive = guided(pair, prompt, BOXES)
    assert {*corners} <= {*pieces}
    for token, piece in enumerate(pieces):
        if piece in corners:
            assert attention_to(pair, pair.model, positive, token).all()
            moved = attention_to(pair, model, positive, token)
            quarters = moved.unflatten(0, (2, -1)).unflatten(2, (2, -1)).amax((1, 3))
            assert (quarters > 0.01 * moved.max()).nonzero().tolist() == [[corners[piece]] * 2]
        elif piece in ("a", "and", "to"):
            assert attention_to(pair, model, positive, token).all()


def test_found_regions_change_the_picture(pair):
    model, positive = guided(pair)
    (report,) = reports(model, picture := sample(pair, model, positive))
    assert report.guided
    assert 3 * report.masks.shape[1] == 2 * report.masks.shape[2]
    noises = [seen.noise for seen in report.history]
    assert noises == sorted(set(noises), reverse=True)
    assert noises[0] > 500
    assert picture.isfinite().all()
    assert not torch.allclose(picture, sample(pair), atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "strength"), [("a red cat", 1), (PROMPT, 0), (LONG, 0), ("", 1)]
)
def test_nothing_to_do_is_bit_identical(pair, prompt, strength):
    model, positive = guided(pair, prompt, strength=strength)
    picture = sample(pair, model, positive)
    assert not reports(model, picture)[0].guided
    assert torch.equal(picture, sample(pair, positive=prompt))


def test_a_batch_matches_single_runs(pair):
    """A sampler has one prompt, so only the seeds differ."""
    model, positive = guided(pair)
    together, stock = sample(pair, model, positive, count=3), sample(pair, count=3)
    singles = ({"samples": torch.zeros(1, 4, *pair.size), "batch_index": [i]} for i in range(3))
    alone = torch.cat([sample(pair, model, positive, latent_image=one) for one in singles])
    assert (together - alone).abs().max() < 0.002 * (together - stock).abs().max()


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_restored(pair, fails):
    def state():
        parts = pair.model.model.modules()
        hooks = [(*m._forward_hooks, *m._forward_pre_hooks, vars(m).get("forward")) for m in parts]
        return hooks, deepcopy(pair.model.model_options), deepcopy(pair.model.wrappers)

    def fail(*_):
        if fails:
            raise KeyboardInterrupt

    stock = sample(pair)
    before, weights = state(), deepcopy(pair.model.model.state_dict())
    with suppress(KeyboardInterrupt), first_attention(pair)[0].register_forward_hook(fail):
        sample(pair, *guided(pair, boxes=BOXES))
    assert state() == before
    torch.testing.assert_close(pair.model.model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(sample(pair), stock)


@pytest.mark.parametrize("name", FAMILIES)
def test_bf16(name):
    model, positive = guided(pair := small(name, torch.bfloat16), boxes={"cat": BOXES["cat"]})
    picture = sample(pair, model, positive, steps=2)
    assert picture.isfinite().all()
    assert reports(model, picture)[0].guided


def test_the_device_is_read_only_to_detect(pair):
    """A UNet's text is compared in each pass, where ComfyUI keeps it: on the CPU."""
    from bentwood.hosts.comfyui.steering import guide_of, steered

    model, positive = guided(pair)
    model = steered(model, guide=replace(guide_of(model), settings=Settings(reuse=1000)))

    def reads(steps):
        with count_transfers() as ours:
            sample(pair, model, positive, positive, steps=steps, cfg=1)
        with count_transfers() as stock:
            sample(pair, None, positive, positive, steps=steps, cfg=1)
        return ours[0] - stock[0] - steps * (pair.name in ("sd", "sdxl"))

    assert reads(12) == reads(6)
