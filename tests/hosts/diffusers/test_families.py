"""The contract that every family keeps, on small models of the real pipeline classes."""

from contextlib import ExitStack, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from bentwood import BentwoodError, Settings, animate, bend_picture, guide, hand_bend, train_bend
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.workflows.generate import generate_image
from bentwood.workflows.settings import GenerationSettings
from tests.fixtures.inputs import PHOTO
from tests.fixtures.probes import count_transfers
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, run_small, small_options


@pytest.fixture(params=FAMILIES)
def pipe(request):
    return FAMILIES[request.param]()


def denoiser(pipe):
    return getattr(pipe, family_of(pipe).part)


def first_attention(pipe):
    """The first module that attends to the text, and its projection of the text's values."""
    for name, module in denoiser(pipe).named_modules():
        if getattr(module, "add_v_proj", None):
            return module, module.add_v_proj
        if name.endswith("attn2"):
            return module, module.to_v


def seen_tokens(pipe, prompt):
    """The text of each position that the denoiser sees, from the ids that the encoders get."""
    pieces = {}

    def note(name, tokenizer):
        return lambda _, args: (
            pieces.setdefault(name, tokenizer.convert_ids_to_tokens(args[0][0])) and None
        )

    with ExitStack() as hooks:
        for suffix in ("", "_2", "_3"):
            if encoder := getattr(pipe, f"text_encoder{suffix}", None):
                hook = note(type(encoder).__name__[:2], getattr(pipe, f"tokenizer{suffix}"))
                hooks.enter_context(encoder.register_forward_pre_hook(hook))
        run_small(pipe, prompt, num_inference_steps=2)
    if "Ge" in pieces:
        return [pieces["Ge"][0], *pieces["Ge"][1 - small_options(pipe)["max_sequence_length"] :]]
    clip = [] if "Flux" in type(pipe).__name__ else pieces.get("CL", [])
    return clip + pieces.get("T5", [])


def attention_to(pipe, prompt, tokens, guidance):
    """How much each pixel's output in that module moves with these tokens' values."""
    module, values = first_attention(pipe)

    def output(push):
        def pushed(_, __, result):
            result[:, tokens] += push

        def stop(_, __, result):
            raise StopIteration((result[0] if isinstance(result, tuple) else result)[-1])

        with guidance, values.register_forward_hook(pushed), module.register_forward_hook(stop):
            try:
                run_small(pipe, prompt)
            except StopIteration as stopped:
                return stopped.value

    moved = (output(100) - output(0)).norm(dim=-1)
    return moved.view(round((len(moved) * 32 / 48) ** 0.5), -1)


@pytest.mark.parametrize("prompt", [PROMPT, "  a picture of a red cat next to a blue dog "])
def test_the_right_tokens_are_edited_in_the_right_pixels(pipe, prompt):
    first_attention(pipe)[0].to_q.weight.data /= 12  # so that each pixel attends to every token
    pieces = [piece.strip("▁").removesuffix("</w>") for piece in seen_tokens(pipe, prompt)]
    corners = {"red": 0, "cat": 0, "blue": 1, "dog": 1}
    assert {*corners} <= {*pieces}
    for token, piece in enumerate(pieces):
        if piece in corners:
            assert attention_to(pipe, prompt, token, nullcontext()).all()
            moved = attention_to(pipe, prompt, token, guide(pipe, boxes=BOXES))
            quarters = moved.unflatten(0, (2, -1)).unflatten(2, (2, -1)).amax((1, 3))
            assert (quarters > 0.01 * moved.max()).nonzero().tolist() == [[corners[piece]] * 2]
        elif piece in ("a", "and", "to"):
            assert attention_to(pipe, prompt, token, guide(pipe, boxes=BOXES)).all()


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
        return hooks, set(vars(pipe)), dict(denoiser(pipe).attn_processors)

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


def test_a_generation_reports_its_progress(pipe):
    shares = []
    picture, report = generate_image(
        pipe, GenerationSettings(PROMPT, 0, "a pear", 48, 32, steps=4), shares.append
    )
    assert (picture.size, report.guided, shares) == ((48, 32), True, [0.25, 0.5, 0.75, 1])


def test_the_device_is_read_only_to_detect(pipe):
    def reads(steps):
        with guide(pipe, preset=Settings(reuse=1000)), count_transfers() as guided:
            run_small(pipe, num_inference_steps=steps)
        with count_transfers() as stock:
            run_small(pipe, num_inference_steps=steps)
        return guided[0] - stock[0]

    assert reads(12) == reads(6)


def test_latents_are_the_pipelines_own(pipe):
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    model = pipeline_part(pipe, [PROMPT], **size)
    noise = torch.Generator().manual_seed(2**32)
    stock = pipe(PROMPT, generator=noise, output_type="pt", **size).images
    latent = model.samples[0].latent
    torch.testing.assert_close(family_of(pipe).decode(latent).clamp(0, 1), stock, atol=2e-3, rtol=0)
    assert family_of(pipe).encode(stock).shape == latent.shape


def red(pictures):
    return -pictures[:, 0].mean()


@pytest.mark.parametrize("part", ["decoder", "denoiser"])
def test_a_bend_trains_and_acts(pipe, part, tmp_path):
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    layer = family_of(pipe).part if part == "denoiser" else None
    options = {"samples": [PROMPT], "layer": layer, "sampling": size, "steps": 3, "batch": 1}
    if layer and "Sprint" in type(pipe).__name__:
        with pytest.raises(BentwoodError, match="cannot be noised"):
            train_bend(pipe, red, **options)
        return
    bend = train_bend(pipe, red, **options)
    assert 3 * bend.stages[0].layer.shape[1] == 2 * bend.stages[0].layer.shape[2]
    stock = run_small(pipe, output_type="pt")
    with bend.attach(pipe):
        assert not torch.equal(run_small(pipe, output_type="pt"), stock)
    assert torch.equal(run_small(pipe, output_type="pt"), stock)
    assert animate(pipe, bend, tmp_path / "a.gif", seconds=1, fps=2, prompt=PROMPT, **size).exists()
    if part == "decoder":
        bent = bend_picture(pipe, bend, PHOTO, 30)
        assert bent.size == PHOTO.size
        assert not np.array_equal(bent, PHOTO)


@pytest.mark.parametrize("part", ["decoder", "denoiser"])
def test_one_object_is_bent_in_its_own_place(pipe, part, monkeypatch):
    if part == "denoiser" and "Sprint" in type(pipe).__name__:
        pytest.skip("it takes no denoiser's bend")
    monkeypatch.setattr("bentwood.guidance.object_bends.shows", lambda *_: True)
    size = {"height": 32, "width": 48, "num_inference_steps": 2} | small_options(pipe)
    model = pipeline_part(
        pipe, [PROMPT], family_of(pipe).part if part == "denoiser" else None, **size
    )
    bend = hand_bend(model, "invert")
    bend = replace(bend, stages=(replace(bend.stages[0], noise=(0, 1000)),))
    options = {"output_type": "pt" if part == "decoder" else "latent", "num_inference_steps": 2}
    outputs = []

    def keep(_, __, output):
        outputs.append(family_of(pipe).unpack(output[0], 24)[-1:])

    with denoiser(pipe).register_forward_hook(keep):
        with guide(pipe, boxes=BOXES):
            plain = run_small(pipe, **options)
        with guide(pipe, boxes=BOXES, bends={"dog": bend}) as guidance:
            bent = run_small(pipe, **options)
    assert list(guidance.reports[0].bent) == ["blue dog"]
    first = next(i for i in (0, 1) if part == "decoder" or not torch.equal(*outputs[i::2]))
    change = (bent - plain if part == "decoder" else outputs[2 + first] - outputs[first])[0].abs()
    height, width = change.shape[1:]
    assert change[:, height // 2 :, width // 2 :].mean() > 0.01
    assert not change[:, : height // 4].any()
    assert not change[:, :, : width // 4].any()
