"""Models that are shared: between pipelines, between threads, with a copy, with a compiler."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

import diffusers
import pytest
import torch
from torch.nn import functional as F

from bentwood import BentwoodError, guide, hand_bend, train_bend
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.hosts.diffusers.schedulers import set_scheduler
from tests.fixtures import tiny
from tests.fixtures.probes import refused
from tests.fixtures.small import redness
from tests.fixtures.tiny import PROMPT, run
from tests.fixtures.tiny_transformers import BOXES

SMALL = {"height": 16, "width": 24}
PARTS = [None, "unet"]


def inverted(pipe, layer):
    return hand_bend(pipeline_part(pipe, [PROMPT], layer, num_inference_steps=1, **SMALL), "invert")


def images(pipe, *args, **options):
    return run(pipe, *args, output_type="pt", **options)


def sibling(pipe, kind=diffusers.StableDiffusionPipeline):
    return tiny.quiet(kind.from_pipe(pipe))


@pytest.mark.parametrize("scheduler", ["ddim", "euler"])
@pytest.mark.parametrize("size", [{}, SMALL])
def test_a_pipeline_that_shares_the_denoiser_stays_stock(pipe, scheduler, size):
    set_scheduler(pipe, scheduler)
    other = sibling(pipe)
    stock = run(other, **size)
    with guide(pipe) as guidance:
        assert torch.equal(run(other, **size), stock)
        guided = run(pipe)
        assert torch.equal(run(other, **size), stock)
        assert torch.equal(run(pipe), guided)
    assert guidance.reports[0].guided


@pytest.mark.parametrize("layer", PARTS)
def test_it_stays_unbent_too(pipe, layer):
    other, bend = sibling(pipe), inverted(pipe, layer)
    stock = images(other)
    for block in (bend.attach(pipe), guide(pipe, boxes=BOXES, bends={"cat": bend})):
        with block:
            assert not torch.equal(images(pipe), stock)
            assert torch.equal(images(other), stock)


def test_two_pipelines_on_one_denoiser_are_both_guided(pipe):
    second, bends = (
        sibling(pipe, diffusers.StableDiffusionImg2ImgPipeline),
        {"cat": inverted(pipe, None)},
    )
    with guide(pipe, bends=bends):
        first = images(pipe)
    with guide(second, bends=bends):
        expected = images(second, image=first)
    with guide(pipe, bends=bends) as one, guide(second, bends=bends) as two:
        assert torch.equal(images(pipe), first)
        assert torch.equal(images(second, image=first), expected)
    assert one.reports[0].guided
    assert two.reports[0].guided


def test_blocks_may_end_in_any_order(pipe):
    other, bend = sibling(pipe), inverted(pipe, None)
    first, second, before = bend.attach(pipe), bend.attach(other), set(vars(pipe.vae))
    first.__enter__()
    with second:
        bent = images(other)
        first.__exit__(None, None, None)
        assert torch.equal(images(other), bent)
    assert set(vars(pipe.vae)) == before


def meanwhile(work):
    """The keywords that run `work` in another thread, in the middle of a call; and its future."""
    futures = []

    def callback(_, step, __, given):
        if step == 1:
            with ThreadPoolExecutor() as pool:
                futures.append(pool.submit(work))
        return given

    return {"callback_on_step_end": callback}, futures


def test_a_second_thread_is_refused_and_the_first_is_right(pipe):
    with guide(pipe), ThreadPoolExecutor() as pool:
        expected = run(pipe)
        options, futures = meanwhile(lambda: run(pipe, "a pear and a car"))
        assert torch.equal(run(pipe, **options), expected)
        with refused("Two threads"):
            futures[0].result()
        assert torch.equal(pool.submit(run, pipe).result(), expected)  # taking turns is fine
        with refused("Two threads"):  # the other call has changed the pipeline's scale
            run(pipe, **meanwhile(lambda: run(pipe, guidance_scale=2))[0])


def test_threads_at_once_are_right_or_refused(pipe):
    prompts, other = [PROMPT, "a green pear and a white car"], sibling(pipe)
    other.scheduler, other.tokenizer = deepcopy(pipe.scheduler), deepcopy(pipe.tokenizer)
    stock = run(other, **SMALL)

    def outcome(number):
        if number % 3 == 2:
            with lock:
                return torch.equal(run(other, **SMALL), stock)
        with suppress(BentwoodError):
            return torch.equal(run(pipe, prompts[number % 3], **SMALL), expected[number % 3])

    with guide(pipe), ThreadPoolExecutor(3) as pool:
        expected, lock = [run(pipe, prompt, **SMALL) for prompt in prompts], threading.Lock()
        outcomes = list(pool.map(outcome, range(30)))
    assert False not in outcomes
    assert outcomes[2::3] == [True] * 10
    assert True in outcomes[::3] + outcomes[1::3]


@pytest.mark.parametrize("layer", PARTS)
def test_a_copy_made_in_the_block_is_the_stock_pipeline(pipe, layer):
    stock, bend = images(pipe), inverted(pipe, layer)
    with guide(pipe):
        guided = images(pipe)
    with guide(pipe, bends={"cat": bend}), bend.attach(pipe):
        images(pipe)
        copy = deepcopy(pipe)
        assert torch.equal(images(copy), stock)
    pipe.text_encoder.to("meta")
    with guide(copy):
        assert torch.equal(images(copy), guided)


def test_a_copy_of_a_bent_generator_is_unbent(generator):
    stock = generator.pictures([0])
    with hand_bend(generator, "invert").attach(generator):
        copy = deepcopy(generator)
    assert torch.equal(copy.pictures([0]), stock)


compiled = partial(torch.compile, backend="eager")
COMPILERS = {
    "forward": lambda pipe: setattr(pipe.unet, "forward", compiled(pipe.unet.forward)),
    "wrapper": lambda pipe: setattr(pipe, "unet", compiled(pipe.unet)),
    "in place": lambda pipe: pipe.unet.compile(backend="eager"),
    "blocks": lambda pipe: pipe.unet.compile_repeated_blocks(backend="eager"),
    "decode": lambda pipe: setattr(pipe.vae, "decode", compiled(pipe.vae.decode)),
    "decoder": lambda pipe: setattr(pipe.vae, "decoder", compiled(pipe.vae.decoder)),
}


@pytest.mark.parametrize(
    "way", [pytest.param(w, marks=[pytest.mark.slow] * (w != "decode")) for w in COMPILERS]
)
def test_compiled_models_are_guided_and_bent(pipe, way):
    bend = inverted(pipe, None if "decode" in way else "unet")

    def steered():
        with guide(pipe, boxes=BOXES, bends={"cat": bend}) as guidance:
            guided = images(pipe)
        with bend.attach(pipe):
            return [guided, images(pipe)], guidance.reports[0].notes

    expected, _ = steered()
    torch.compiler.reset()
    COMPILERS[way](pipe)
    stock, before = images(pipe), [dict(vars(part)) for part in (pipe.unet, pipe.vae)]
    with pytest.warns(UserWarning, match="runs eagerly"):
        found, notes = steered()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert any("runs eagerly" in note for note in notes)
    assert [dict(vars(part)) for part in (pipe.unet, pipe.vae)] == before
    assert torch.equal(images(pipe), stock)


def test_compiled_code_behind_a_wrapper_is_refused(pipe):
    """Such code runs none of the hooks that were added after its first call."""
    bend, twin = inverted(pipe, None), tiny.sd()
    pipe.unet.forward = lambda *args, **kwargs: twin.unet(*args, **kwargs)
    pipe.vae.decode = lambda *args, **kwargs: twin.vae.decode(*args, **kwargs)
    for block in (guide(pipe), bend.attach(pipe)):
        with refused("hides compiled code"), block:
            images(pipe)


def test_a_compiled_generator_is_bent_and_trained(generator):
    bend = hand_bend(generator, "invert")
    with bend.attach(generator):
        expected = generator.pictures([0])
    wrapper = replace(generator, module=compiled(generator.module))
    with pytest.warns(UserWarning, match="runs eagerly"), bend.attach(wrapper):
        assert torch.equal(wrapper.pictures([0]), expected)
    assert train_bend(wrapper, redness, steps=1).stages[0].layer.name == "main.9"


def test_hooks_that_shrink_the_inner_layers_are_named(pipe):
    def resize(factor, _, args, kwargs):
        smaller = F.interpolate(args[0], scale_factor=factor)
        return (smaller, *args[1:]), kwargs

    block = pipe.unet.mid_block.attentions[0]
    block.register_forward_pre_hook(partial(resize, 0.5), with_kwargs=True)
    block.register_forward_hook(lambda *call: (F.interpolate(call[2][0], scale_factor=2),))
    assert run(pipe).isfinite().all()
    with refused("resizes the denoiser's inner layers"), guide(pipe):
        run(pipe)
