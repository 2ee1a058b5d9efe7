"""The contract that every family keeps, and so does a host that has no diffusers in it."""

from contextlib import ExitStack, nullcontext, suppress
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch

import bentwood
from bentwood import Bend, Settings
from bentwood.bending.layers import Layer
from bentwood.bending.operations import Operation
from bentwood.bending.stage import Stage
from bentwood.hosts.diffusers.families import family_of
from tests.fixtures.plain_host import PlainHost
from tests.fixtures.pretend_device import DEVICE, PretendDevice
from tests.fixtures.probes import count_transfers
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, marked, run_small, small_options

HOSTS = FAMILIES | {"plain-torch": PlainHost}


@pytest.fixture(params=marked(HOSTS))
def pipe(request):
    return HOSTS[request.param]()


def denoiser(pipe):
    return pipe if isinstance(pipe, PlainHost) else family_of(pipe).denoiser


@pytest.fixture(autouse=True, params=["cpu", pytest.param("pretend", marks=pytest.mark.slow)])
def device(request):
    """Each test runs again on a device that rejects mixed devices."""
    pipes = [request.getfixturevalue("pipe")] if "pipe" in request.fixturenames else []
    with PretendDevice() if request.param == "pretend" else nullcontext() as pretend:
        for pipe in pipes if pretend else ():
            pipe.to(DEVICE)
        yield


def guide(pipe, **options):
    return pipe.guide(**options) if isinstance(pipe, PlainHost) else bentwood.guide(pipe, **options)


def first_attention(pipe):
    """The first module that attends to the text, and its projection of the text's values."""
    for name, module in denoiser(pipe).named_modules():
        if getattr(module, "add_v_proj", None):
            return module, module.add_v_proj
        if name.endswith("attn2") or name == "layers.0.attention":
            return module, module.to_v


def seen_tokens(pipe, prompt):
    """The text of each position that the denoiser sees, from the ids that the encoders get."""
    pieces = {}

    def note(name, tokenizer):
        def hook(_, args, kwargs):
            ids = args[0] if args else kwargs["input_ids"]
            names = getattr(tokenizer, "tokenizer", tokenizer).convert_ids_to_tokens(ids[0])
            pieces.setdefault(name, names)

        return hook

    with ExitStack() as hooks:
        for suffix in ("", "_2", "_3"):
            if encoder := getattr(pipe, f"text_encoder{suffix}", None):
                hook = note(type(encoder).__name__[:2], getattr(pipe, f"tokenizer{suffix}"))
                hooks.enter_context(encoder.register_forward_pre_hook(hook, with_kwargs=True))
        run_small(pipe, prompt, num_inference_steps=2)
    if chat := pieces.get("Qw") or pieces.get("Mi"):
        image = [""] * 96 * ("ZImage" in type(pipe).__name__)  # one projection serves both
        return image + chat[34 * ("QwenImage" in type(pipe).__name__) :]
    if "Ge" in pieces:
        return [pieces["Ge"][0], *pieces["Ge"][1 - small_options(pipe)["max_sequence_length"] :]]
    clip = [] if "Flux" in type(pipe).__name__ else pieces.get("CL") or pieces.get("Em", [])
    return clip + pieces.get("T5", [])


def attention_to(pipe, prompt, tokens, guidance):
    """How much each pixel's output in that module moves with these tokens' values."""
    module, values = first_attention(pipe)
    row = 0 if "ZImage" in type(pipe).__name__ else -1  # the prompt's

    def output(push):
        def pushed(_, __, result):
            result[:, tokens] += push

        def stop(_, __, result):
            raise StopIteration((result[0] if isinstance(result, tuple) else result)[row])

        with guidance(), values.register_forward_hook(pushed), module.register_forward_hook(stop):
            try:
                run_small(pipe, prompt)
            except StopIteration as stopped:
                return stopped.value

    moved = (output(100) - output(0)).norm(dim=-1)
    moved = moved[:96] if "ZImage" in type(pipe).__name__ else moved  # the text follows
    return moved.view(round((len(moved) * 32 / 48) ** 0.5), -1)


@pytest.mark.parametrize("prompt", [PROMPT, "  a picture of a red cat next to a blue dog "])
def test_the_right_tokens_are_edited_in_the_right_pixels(pipe, prompt):
    first_attention(pipe)[0].to_q.weight.data /= 12  # so that each pixel attends to every token
    pieces = [piece.strip("▁Ġ").removesuffix("</w>") for piece in seen_tokens(pipe, prompt)]
    corners = {"red": 0, "cat": 0, "blue": 1, "dog": 1}
    assert {*corners} <= {*pieces}
    for token, piece in enumerate(pieces):
        if piece in corners:
            assert attention_to(pipe, prompt, token, nullcontext).all()
            moved = attention_to(pipe, prompt, token, partial(guide, pipe, boxes=BOXES))
            quarters = moved.unflatten(0, (2, -1)).unflatten(2, (2, -1)).amax((1, 3))
            assert (quarters > 0.01 * moved.max()).nonzero().tolist() == [[corners[piece]] * 2]
        elif piece in ("a", "and", "to"):
            assert attention_to(pipe, prompt, token, partial(guide, pipe, boxes=BOXES)).all()


def test_found_regions_change_the_picture(pipe):
    with guide(pipe) as guidance:
        picture = run_small(pipe)
    (report,) = guidance.reports
    assert report.guided
    assert 3 * report.masks.shape[1] == 2 * report.masks.shape[2]
    noises = [seen.noise for seen in report.history]
    assert noises == sorted(set(noises), reverse=True)
    assert noises[0] > 500
    assert picture.isfinite().all()
    assert not torch.allclose(picture, run_small(pipe), atol=1e-4)


@pytest.mark.parametrize(("prompt", "strength"), [("a red cat", 1), (PROMPT, 0)])
def test_nothing_to_do_is_bit_identical(pipe, prompt, strength):
    with guide(pipe, strength=strength) as guidance:
        picture = run_small(pipe, prompt)
    assert not guidance.reports[0].guided
    assert torch.equal(picture, run_small(pipe, prompt))


def test_a_mixed_batch_matches_single_runs(pipe):
    prompts = [PROMPT, "a pear", "a photo of a car, a white bear and an apple"]
    stock = run_small(pipe, prompts, seeds=(0, 1, 2))
    with guide(pipe) as guidance:
        together = run_small(pipe, prompts, seeds=(0, 1, 2))
        assert [report.guided for report in guidance.reports] == [True, False, True]
        alone = torch.cat(
            [run_small(pipe, text, seeds=(seed,)) for seed, text in enumerate(prompts)]
        )
    assert torch.equal(together[1], stock[1])
    assert (together - alone).abs().max() < 0.002 * (together - stock).abs().max()


@pytest.mark.parametrize("fails", [False, True])
def test_the_pipeline_is_restored(pipe, fails):
    def state():
        hooks = [(*m._forward_hooks, *m._forward_pre_hooks) for m in denoiser(pipe).modules()]
        return hooks, set(vars(pipe)), dict(getattr(denoiser(pipe), "attn_processors", {}))

    def fail(*_):
        if fails:
            raise KeyboardInterrupt

    stock = run_small(pipe)
    before, weights = state(), deepcopy(denoiser(pipe).state_dict())
    values = first_attention(pipe)[1]
    with suppress(KeyboardInterrupt), guide(pipe, boxes=BOXES), values.register_forward_hook(fail):
        run_small(pipe)
    assert state() == before
    torch.testing.assert_close(denoiser(pipe).state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(run_small(pipe), stock)


def test_bf16(pipe):
    pipe.to(torch.bfloat16)
    with guide(pipe, boxes={"cat": BOXES["cat"]}) as guidance:
        assert run_small(pipe, num_inference_steps=2).isfinite().all()
    assert guidance.reports[0].guided


def test_the_device_is_read_only_to_detect(pipe):
    def reads(steps):
        with guide(pipe, preset=Settings(reuse=1000)), count_transfers() as guided:
            run_small(pipe, num_inference_steps=steps)
        with count_transfers() as stock:
            run_small(pipe, num_inference_steps=steps)
        return guided[0] - stock[0]

    assert reads(12) == reads(6)


def test_the_plain_host_bends_one_object_in_its_place(monkeypatch):
    monkeypatch.setattr("bentwood.guidance.object_bends.shows", lambda *_: True)
    host = PlainHost()
    bend = Bend(None, (Stage(Layer("out", "", (16, 8, 12)), Operation("invert", [])),))
    with guide(host, boxes=BOXES):
        plain = run_small(host, num_inference_steps=1)
    with guide(host, boxes=BOXES, bends={"dog": bend}) as guidance:
        changed = (run_small(host, num_inference_steps=1) != plain).any(1)[0]
    assert np.array_equal(changed, guidance.reports[0].bent["blue dog"])
    assert changed[5:, 8:].all()
