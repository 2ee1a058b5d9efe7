"""Weights, BREAK and long prompts: in `generate`, and behind `prompt_embeds`."""

import numpy as np
import pytest
import torch

from bentwood import guide
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.methods.excite import Excite
from bentwood.evaluation.methods.structured import Structured
from bentwood.evaluation.methods.table import METHODS, Method
from bentwood.hosts.diffusers.sampling import generate
from tests.fixtures import tiny
from tests.fixtures import tiny_transformers as small
from tests.fixtures.probes import notes_on_the_prompt, planned, refused
from tests.fixtures.tiny import CAT, DOG, PROMPT, run

SIZE = {"height": 16, "width": 16, "num_inference_steps": 1}
QUICK = SIZE | {"output_type": "latent"}
WEIGHTED, BROKEN = "a (red cat:1.3) and a [blue] dog", "a red cat BREAK a (blue:1.2) dog"
LONG = "a red cat. " + "a photo, " * 25 + "a blue dog"


def edited(pipe, prompt, **options):
    with guide(pipe, prompt=prompt) as guidance:
        run(pipe, None, **QUICK, **options)
    return planned(guidance), guidance.reports[0].notes


def encoded(encoder, *windows):
    with torch.no_grad():
        return torch.cat([encoder(torch.tensor([ids]))[0] for ids in windows], 1)


def embeds_of(pipe, text):
    embeds = encoded(pipe.text_encoder, pipe.tokenizer(text).input_ids)
    return {"prompt_embeds": embeds, "negative_prompt_embeds": 0 * embeds}


@pytest.mark.parametrize("make", [tiny.sd, tiny.sdxl])
def test_prose_gives_the_stock_image_and_so_does_a_weight_of_one(make):
    pipe, prose = make(), "a cat (red) and a dog (16:9)"
    assert torch.equal(generate(pipe, [prose], [0], **QUICK).images, run(pipe, prose, **QUICK))
    stock = run(pipe, **QUICK)
    one, more = (
        generate(pipe, [f"a (red cat:{weight}) and a blue dog"], [0], **QUICK).images
        for weight in (1, 1.5)
    )
    assert torch.equal(one, stock)
    assert not torch.equal(more, stock)


@pytest.mark.parametrize("make", [tiny.sd, tiny.sdxl])
@pytest.mark.parametrize(
    ("prompt", "tokens"),
    [
        (WEIGHTED, CAT + DOG),
        ("(a:0) (red:-1) cat and a blue dog", CAT + DOG),
        (BROKEN, [*CAT, 79, 80]),
        (LONG, [*CAT, 156, 157]),  # windows end at the full stop and the last comma
    ],
)
def test_generate_guides_the_right_tokens(make, prompt, tokens):
    pipe = make()
    with guide(pipe, objects=["red + cat", "blue + dog"]) as guidance:
        output = generate(pipe, [prompt], [0], **QUICK)
    assert planned(guidance) == tokens
    assert notes_on_the_prompt(guidance.reports[0]) == output.notes == []


def test_a_long_negative_prompt_counts_to_its_end(pipe):
    a, b = (
        generate(pipe, [PROMPT], [0], negative_prompt=LONG + end, **QUICK).images
        for end in (" cat", " dog")
    )
    assert not torch.equal(a, b)


def test_a_textual_inversion_of_two_vectors(pipe):
    tiny.load_textual_inversion(pipe, "<fur>", 2)
    with guide(pipe, objects=["<fur> cat", "blue dog"]) as guidance:
        generate(pipe, ["a (<fur> cat:1.2) and a blue dog"], [0], **QUICK)
    assert planned(guidance) == [2, 3, 4, 7, 8]


@pytest.mark.parametrize(("prompt", "tokens"), [("BREAK", []), (f"({PROMPT}:0)", CAT + DOG)])
def test_a_prompt_of_which_nothing_is_left(pipe, prompt, tokens):
    with guide(pipe) as guidance:
        generate(pipe, [prompt], [0], **QUICK)
    assert planned(guidance) == tokens


def test_clip_skip_holds():
    pipe, options = tiny.sdxl(), QUICK | {"clip_skip": 1}
    with guide(pipe, strength=0):
        output = generate(pipe, ["a (red cat:1.0) and a blue dog"], [0], **options)
    assert torch.equal(output.images, run(pipe, **options))


def test_too_many_windows_are_cut_with_a_note(pipe):
    assert "cut after 32" in generate(pipe, ["a cat BREAK " * 33], [0], **QUICK).notes[0]


def test_where_weights_are_read_as_text_a_note_says_so(pipe):
    with guide(pipe) as guidance:
        run(pipe, WEIGHTED, **QUICK)
    assert "not applied" in guidance.reports[0].notes[0]
    flux = small.flux()
    output = generate(flux, [WEIGHTED], [0], **QUICK, **small.small_options(flux))
    assert "not applied" in output.notes[0]
    assert torch.equal(output.images, small.run_small(flux, WEIGHTED, **QUICK))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_applies_them_and_pads_no_other_prompt(pipe, name):
    method = Method(excite=Excite(refine=False)) if METHODS[name].excite else METHODS[name]
    options = {"height": 32, "width": 32, "num_inference_steps": 3}

    def images(*prompts):
        return np.array(method.generate(pipe, cases_for(prompts), None, **options).images, int)

    plain = images(PROMPT)[0]
    assert np.array_equal(images("a (red cat:1.0) and a blue dog")[0], plain)
    assert not np.array_equal(images("a (red cat:1.9) and a blue dog")[0], plain)
    mixed, other = images(PROMPT, LONG, BROKEN), images(PROMPT, LONG[:-3] + "bear", BROKEN)
    assert np.array_equal(mixed[0], plain)
    assert not np.array_equal(mixed[1], other[1])


def test_structured_diffusion_at_weight_zero_is_the_plain_image(pipe):
    expected = generate(pipe, [BROKEN], [0], **QUICK).images
    with Structured(weight=0).attach(pipe, [BROKEN]):
        torch.testing.assert_close(generate(pipe, [BROKEN], [0], **QUICK).images, expected)


def test_the_layout_of_sd_embed(pipe):
    """It pads nothing, scales each vector, and takes BREAK for a word."""
    given = embeds_of(pipe, "a red cat BREAK a blue dog")
    given["prompt_embeds"][:, 2:4] *= 1.1
    given["prompt_embeds"][:, 4:-4] *= -1
    last = given["prompt_embeds"].shape[1] - 2
    assert edited(pipe, "a (red cat) BREAK a blue dog", **given)[0] == [*CAT, last - 1, last]


def test_the_layout_of_sd_embed_in_t5():
    pipe = small.flux()
    ids = [i for text in ("a", "red cat", "and a blue dog") for i in pipe.tokenizer_2.encode(text)]
    given = {"prompt_embeds": encoded(pipe.text_encoder_2, ids)}
    given["pooled_prompt_embeds"] = torch.zeros(1, pipe.transformer.config.pooled_projection_dim)
    assert edited(pipe, "a (red cat:1.3) and a blue dog", **given) == ([2, 3, 7, 8], [])


def test_embeddings_of_another_text_are_refused(pipe):
    with refused("cannot be found in prompt_embeds"):
        edited(pipe, PROMPT, **embeds_of(pipe, f"a photo of {PROMPT}"))


def test_with_no_text_encoder_only_plain_text_will_do(pipe):
    given, prose = embeds_of(pipe, PROMPT), embeds_of(pipe, f"({PROMPT})")
    window = pipe.tokenizer(PROMPT, padding="max_length").input_ids
    long = encoded(pipe.text_encoder, window, window)
    pipe.text_encoder = None
    assert edited(pipe, PROMPT, **given) == (CAT + DOG, [])
    assert "cannot be checked" in edited(pipe, f"({PROMPT})", **prose)[1][0]
    for prompt in (WEIGHTED, "a red++ cat and a blue dog"):
        with refused("cannot be checked"):
            edited(pipe, prompt, **given)
    with refused("cannot be checked"):
        edited(pipe, LONG, prompt_embeds=long, negative_prompt_embeds=long)


@pytest.mark.parametrize("prompt", ["a red pear and a blue car", "a red pear"])
def test_objects_reach_the_third_prompt(prompt):
    """The parser takes no colour for an object."""
    pipe, third = small.sd3(), "a photo of blue and red"
    with guide(pipe, objects=["red", "blue"]) as guidance:
        small.run_small(pipe, prompt, prompt_3=third, **QUICK)
    ids = pipe.tokenizer_3.encode(third)
    t5 = [ids[p - 77] for p in planned(guidance) if p >= 77]
    assert pipe.tokenizer_3.decode(t5) == "blue red"
