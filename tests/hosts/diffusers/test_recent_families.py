"""Qwen-Image, FLUX.2, Z-Image and Chroma: their texts, calls, codecs and commands."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoTokenizer

from bentwood import guide, hand_bend, load_pipeline
from bentwood.detection.trained import Reading
from bentwood.hosts.diffusers import parts
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.sampling import generate, with_defaults
from bentwood.training.detectors.captions import captions
from bentwood.training.detectors.probe import Probe
from tests.fixtures import tiny_readers
from tests.fixtures.inputs import INPAINT, PHOTO
from tests.fixtures.probes import planned, refused
from tests.fixtures.tiny import PROMPT
from tests.fixtures.tiny_transformers import (
    BOXES,
    FAMILIES,
    check_guided,
    chroma,
    flux2,
    marked,
    pipeline_class,
    qwen_image,
    run_small,
    small_options,
    z_image,
)

NAMES = ["chroma", "qwen-image", "flux2", "flux2-klein", "z-image"]
SIZE = {"height": 32, "width": 48}
SHORT = SIZE | {"num_inference_steps": 2, "max_sequence_length": 24}
REFERENCE = PHOTO.resize((64, 80))
LONGER = "a pear and a car next to a bear and an apple"  # than the prompt
slow = pytest.mark.slow


@pytest.fixture(params=NAMES)
def pipe(request):
    return FAMILIES[request.param]()


def passes_of(pipe, run):
    """The arguments and the output of each pass of the denoiser."""
    family, seen = family_of(pipe), []

    def note(_, args, kwargs, output):
        seen.append((family.arguments(args, kwargs), output[0]))

    with family.denoiser.register_forward_hook(note, with_kwargs=True):
        run()
    return seen


def guided_words(pipe, prompts, objects=None, **options):
    """The text at each object's positions, read from what the denoiser gets.

    The encoder's states are replaced by its token ids, so that they pass through the pipeline's
    own template, dropping, masking and cutting.
    """

    def ids_for_states(_, args, kwargs, output):
        ids = kwargs["input_ids"][..., None].expand_as(output.hidden_states[0]).float()
        output.hidden_states = [ids] * len(output.hidden_states)

    run = partial(run_small, pipe, prompts, seeds=range(len(prompts)), num_inference_steps=1)
    with (
        pipe.text_encoder.register_forward_hook(ids_for_states, with_kwargs=True),
        guide(pipe, objects=objects, strength=0) as guidance,
    ):
        arguments, _ = passes_of(pipe, partial(run, **options))[0]
    texts = arguments.get("cap_feats") or arguments["encoder_hidden_states"]
    decode = getattr(pipe.tokenizer, "tokenizer", pipe.tokenizer).decode
    return [
        [decode(text[tokens, 0].long()).strip() for tokens in plan.tokens]
        for text, plan in zip(texts, guidance._session.plans, strict=False)
    ]


PHRASES = {
    "a striped tiger and a spotted leopard": ["striped tiger", "spotted leopard"],
    "Tabby kittens, next to an axolotl.": ["Tabby kittens", "axolotl"],
    "\n\n  naïve café 🦊: a {red} fox,\n\ta crème brûlée ": ["fox", "crème brûlée"],
    "一只 橘猫 和 一条 小狗": ["橘猫", "小狗"],
    "the user, the system and the assistant": ["user", "system", "assistant"],
}


@slow
@pytest.mark.parametrize("make", [qwen_image, flux2, z_image])
def test_positions_with_the_real_tokenizer_and_its_chat_template(make, shared):
    words = AutoTokenizer.from_pretrained(shared / "qwen_tokenizer")
    found = guided_words(make(words=words), [*PHRASES], PHRASES, max_sequence_length=64)
    assert found == [*PHRASES.values()]


@pytest.mark.parametrize("name", ["qwen-image", "flux2", "flux2-klein", "z-image"])
def test_positions_in_a_batch_of_unequal_prompts(name):
    found = guided_words(FAMILIES[name](), [PROMPT, " a car next to a white bear and an apple"])
    assert found == [["red cat", "blue dog"], ["car", "white bear", "apple"]]


@pytest.mark.parametrize("name", marked(["qwen-image", "flux2", "z-image"]))
def test_positions_anywhere_up_to_the_cut(name):
    pipe, counts = FAMILIES[name](), set()

    @given(st.text(" \n,.é1🦊x", max_size=8), st.integers(0, 24))
    def check(opening, filler):
        prompt = f"{opening}{' a' * filler} cat and dog"
        (found,) = guided_words(pipe, [prompt], ["cat", "dog"], height=8, width=8)
        assert found == ["cat", "dog"][: len(found)]
        counts.add(len(found))

    check()
    assert counts == {0, 1, 2}


@pytest.fixture
def small_references(monkeypatch):
    """Qwen-Image's editing pipelines enlarge every reference image to a million pixels."""
    for name, size in [("edit", (56, 84, None)), ("edit_plus", (56, 84))]:
        where = f"diffusers.pipelines.qwenimage.pipeline_qwenimage_{name}.calculate_dimensions"
        monkeypatch.setattr(where, lambda *_, size=size: size)


@pytest.mark.parametrize(
    ("kind", "image", "prompts"),
    [("Edit", PHOTO, [PROMPT, "a car next to a white bear"]), ("EditPlus", [PHOTO] * 2, [PROMPT])],
)
def test_positions_after_reference_images(kind, image, prompts, small_references):
    pipe = qwen_image(f"QwenImage{kind}Pipeline")
    pipe.prompt_template_encode_start_idx = 3
    found = guided_words(pipe, prompts, image=image, **SIZE)
    assert found == [["red cat", "blue dog"], ["car", "white bear"]][: len(prompts)]


TWO = {"num_images_per_prompt": 2, "seeds": (0, 1)}
IMG2IMG = {"image": PHOTO.resize((48, 32)), "strength": 0.9} | SIZE
CALLS = {
    "chroma-negative": (chroma, {"negative_prompt": LONGER} | TWO),
    "chroma-img2img": (partial(chroma, "ChromaImg2ImgPipeline"), IMG2IMG),
    "qwen-image-negative": (qwen_image, {"negative_prompt": LONGER} | TWO),
    "qwen-image-img2img": (partial(qwen_image, "QwenImageImg2ImgPipeline"), IMG2IMG),
    "qwen-image-inpaint": (partial(qwen_image, "QwenImageInpaintPipeline"), INPAINT),
    "qwen-image-edit": (partial(qwen_image, "QwenImageEditPlusPipeline"), {"image": PHOTO} | SIZE),
    "flux2-reference": (FAMILIES["flux2"], {"image": REFERENCE} | SIZE | TWO),
    "flux2-distilled": (partial(flux2, is_distilled=True), {"guidance_scale": 1}),
    "flux2-kv": (partial(flux2, "Flux2KleinKVPipeline"), {"image": REFERENCE} | SIZE),
    "flux2-inpaint": (partial(flux2, "Flux2KleinInpaintPipeline"), INPAINT),
    "z-image-turbo": (z_image, {"guidance_scale": 0}),
    "z-image-negative": (z_image, {"negative_prompt": LONGER * 4, "max_sequence_length": 64} | TWO),
    "z-image-truncated-cfg": (z_image, {"cfg_truncation": 0.2}),
    "z-image-img2img": (partial(z_image, "ZImageImg2ImgPipeline"), IMG2IMG | TWO),
}


@pytest.mark.parametrize("name", marked(CALLS))
def test_call(name, small_references):
    make, options = CALLS[name]
    check_guided(make(), options)


@pytest.mark.parametrize("make", [chroma, qwen_image, z_image])
def test_the_negative_is_not_edited(make):
    run = partial(run_small, pipe := make(), negative_prompt=LONGER, num_inference_steps=2)
    stock = [row for _, output in passes_of(pipe, run) for row in output]
    with guide(pipe, boxes=BOXES):
        guided = [row for _, output in passes_of(pipe, run) for row in output]
    assert [*map(torch.equal, stock[:2], guided)] == [False, True]


def test_z_images_text_follows_the_padded_image():
    """77 tokens of the image are padded to 96; a longer negative pads the end of the sequence."""
    pipe, outputs = z_image(), []
    attention, red = pipe.transformer.layers[0].attention, 96 + 4  # after the role and "a"
    options = {"height": 28, "width": 44, "negative_prompt": LONGER * 4, "max_sequence_length": 64}
    assert pipe.tokenizer.tokenize(f"<|im_start|>user\n{PROMPT}")[4] == "Ġred"

    def pushed(push, _, __, values):
        values[:, red] += push

    for push in (0, 100):
        with (
            guide(pipe, boxes=BOXES),
            attention.to_v.register_forward_hook(partial(pushed, push)),
            attention.register_forward_hook(lambda *call: outputs.append(call[2][0, :77])),
        ):
            run_small(pipe, num_inference_steps=1, **options)
    moved = (outputs[1] - outputs[0]).norm(dim=-1).view(7, 11)
    assert moved[4:, 6:].max() < 0.01 * moved[:3, :5].max()


@slow
def test_prompt_embeds_are_guided_as_their_text(pipe):
    options, known = small_options(pipe), family_of(pipe).takes
    with torch.no_grad():
        encoded, negative = (pipe.encode_prompt(prompt=[text], **options) for text in (PROMPT, ""))
    embeddings = {"prompt_embeds": encoded[0]}
    if known("guidance_scale") and known("negative_prompt_embeds") and not known("true_cfg_scale"):
        embeddings["negative_prompt_embeds"] = negative[0]
    if known("prompt_attention_mask"):
        embeddings["prompt_attention_mask"] = encoded[2]
        embeddings["negative_prompt_attention_mask"] = negative[2]
    with guide(pipe, prompt=PROMPT) as guidance:
        wanted, positions = run_small(pipe), planned(guidance)
    with guide(pipe, prompt=PROMPT) as guidance:
        assert torch.equal(run_small(pipe, None, **embeddings), wanted)
    assert guidance.reports[0].guided
    assert planned(guidance) == positions


def test_pipelines_of_other_layouts_are_refused(small_references):
    omni = z_image("ZImageOmniPipeline", siglip=None, siglip_processor=None)
    for pipe in (omni, qwen_image("QwenImageLayeredPipeline")):
        with refused("not of a supported family"):
            guide(pipe)
    pipe = qwen_image("QwenImageEditPipeline")
    with refused("reference image's tokens"), guide(pipe, prompt=PROMPT):
        run_small(pipe, None, prompt_embeds=torch.ones(1, 9, 16), image=PHOTO, **SIZE)


def stock_encoding(pipe, image):
    """The denoiser's clean input, by the family's own img2img pipeline, as its tokens."""
    if "Flux2" in type(pipe).__name__:
        return pipe._pack_latents(pipe._encode_vae_image(2 * image - 1, None))
    edit = qwen_image("QwenImageEditPipeline")
    latents = edit._encode_vae_image(2 * image[:, :, None] - 1, None)
    return edit._pack_latents(latents, 1, 4, 16, 24)


@pytest.mark.parametrize("make", [qwen_image, flux2])
def test_images_are_encoded_as_the_pipeline_does(make):
    family, image = family_of(pipe := make()), torch.rand(1, 3, 32, 48)
    torch.testing.assert_close(family.pack(family.encode(image)), stock_encoding(pipe, image))


@slow
def test_the_denoiser_is_shown_and_read_as_the_pipeline_does(pipe):
    """Two steps from given noise, made by hand, end where the pipeline's do."""
    family, noise = family_of(pipe), torch.randn(1, 4, 16, 24)
    options = SIZE | small_options(pipe) | {"num_inference_steps": 2, "output_type": "latent"}
    options |= {"guidance_scale": family.unguided_scale, "latents": family.initial(noise)}
    outputs = []
    seen = passes_of(pipe, lambda: outputs.append(generate(pipe, [PROMPT], [0], **options)))
    (conditions,), latents = family.conditions(seen[0][0], 1), noise
    for timestep, step in zip(pipe.scheduler.timesteps, pipe.scheduler.sigmas.diff(), strict=True):
        output = family.denoiser(**conditions | family.inputs(latents, timestep[None]))[0]
        latents = latents + step * family.prediction(output, 24)
    torch.testing.assert_close(family.final(outputs[0].images, 24), latents, atol=1e-3, rtol=0)

    probe = Probe(pipe, [Reading(family.shapes(), "shares")], (32, 48))
    (maps,) = probe._pass(noise, timestep[None], captions(family.tokenizer, ["cat", "dog"]))
    assert maps.shape == (1, 2, len(family.layers.read), 8, 12)
    assert (maps.amax((3, 4)) > 0).all()


@pytest.mark.parametrize(
    ("make", "options", "before"),
    [
        (chroma, {}, 24),
        (FAMILIES["flux2"], {"image": REFERENCE}, 24),
        (partial(flux2, "Flux2KleinKVPipeline"), {"image": REFERENCE}, 24 + 16 * 20),
    ],
)
@slow
def test_a_bend_keeps_to_the_images_tokens(make, options, before):
    small = SIZE | small_options(pipe := make()) | {"num_inference_steps": 1}
    bend = hand_bend(parts.pipeline_part(pipe, [PROMPT], "transformer", **small), "invert")
    bend, outputs = replace(bend, stages=(replace(bend.stages[0], noise=(0, 1000)),)), []
    block = pipe.transformer.single_transformer_blocks[-1]

    def keep(*call):
        outputs.append(call[2])

    with block.register_forward_hook(keep), bend.attach(pipe), block.register_forward_hook(keep):
        run_small(pipe, **small | options)
    changed = (outputs[0] != outputs[1]).any(-1)[0].nonzero().flatten()
    assert changed.tolist() == list(range(before, before + 96))


@slow
@pytest.mark.parametrize("make", [qwen_image, flux2])
def test_latents_that_are_decoded_later_keep_their_objects_bends(make, monkeypatch):
    monkeypatch.setattr("bentwood.guidance.object_bends.shows", lambda *_: True)
    family = family_of(pipe := make())
    bend = hand_bend(parts.pipeline_part(pipe, [PROMPT], **SHORT), "invert")
    with guide(pipe, boxes=BOXES, bends={"dog": bend}), torch.no_grad():
        latents = family.final(run_small(pipe, **SHORT), 24)
        wanted = run_small(pipe, output_type="pt", **SHORT)
        torch.testing.assert_close(family.decode(latents).clamp(0, 1), wanted, atol=1e-3, rtol=0)
    assert (family.decode(latents).clamp(0, 1) - wanted).abs().max() > 0.05


def test_a_video_decoder_runs_its_blocks_again_for_the_same_gradient():
    model, runs = parts.pipeline_part(pipe := qwen_image(), [PROMPT], **SHORT), []
    latent = model.samples[0].latent.clone().requires_grad_()
    convolution = pipe.vae.decoder.up_blocks[-1].resnets[-1].conv1

    def gradient(heavy):
        model.heavy = heavy
        with model.frozen(), convolution.register_forward_pre_hook(lambda *_: runs.append(heavy)):
            return torch.autograd.grad(model.family.decode(latent).sum(), latent)

    torch.testing.assert_close(gradient(False), gradient(True))
    assert runs == [False, True, True]


@slow
def test_a_video_decoder_is_bent_in_tiles():
    pipe = qwen_image()
    bend = hand_bend(parts.pipeline_part(pipe, [PROMPT], **SHORT), "invert")
    pipe.vae.enable_tiling(24, 24, 16, 16)
    left = Image.fromarray(np.repeat([[255] * 12 + [0] * 36], 32, 0).astype(np.uint8))
    stock = run_small(pipe, output_type="pt")
    with bend.attach(pipe, mask=left):
        tiled = run_small(pipe, output_type="pt") - stock
    assert tiled[..., :12].any()
    assert not tiled[..., 24:].any()


@pytest.mark.parametrize("make", [chroma, qwen_image, flux2, z_image])
@slow
def test_the_scale_and_the_negative_reach_the_model(make):
    options = SIZE | small_options(pipe := make()) | {"num_inference_steps": 2}

    def image(**more):
        output = generate(pipe, [PROMPT], [0], output_type="latent", **options | more)
        assert not output.notes
        return output.images

    usual = image(guidance_scale=3)
    assert not torch.equal(image(guidance_scale=6), usual)
    assert not torch.equal(image(guidance_scale=3, negative_prompt="a pear"), usual)
    if make is qwen_image:
        stock = run_small(pipe, true_cfg_scale=3, negative_prompt=" ", num_inference_steps=2)
        assert torch.equal(usual, stock)


def test_qwen_images_schedule_needs_two_steps():
    with refused("one step"):
        generate(qwen_image(), [PROMPT], [0], num_inference_steps=1, **SIZE)


def test_distilled_klein_takes_four_steps_and_no_negative():
    pipe, shares = flux2(is_distilled=True), []
    options = SIZE | small_options(pipe) | {"negative_prompt": "a pear"}
    assert "not applied" in generate(pipe, [PROMPT], [0], shares.append, **options).notes[0]
    assert shares == [0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("kind", "denoiser", "vae", "channels", "read"),
    [
        ("Chroma", "Chroma", "AutoencoderKL", 16, 28),
        ("QwenImage", "QwenImage", "AutoencoderKLQwenImage", 16, 27),
        ("Flux2", "Flux2", "AutoencoderKLFlux2", 32, 28),
        ("ZImage", "ZImage", "AutoencoderKL", 16, 14),
    ],
)
@slow
def test_the_real_layouts(kind, denoiser, vae, channels, read, shared):
    """diffusers' defaults are the released models', and two of them use FLUX.1's VAE."""
    vae, flux = pipeline_class(vae), shared / "configs/FLUX.1-dev"
    with torch.device("meta"):
        vae = vae.from_config(vae.load_config(flux / "vae")) if kind[0] in "CZ" else vae()
        transformer = pipeline_class(f"{denoiser}Transformer2DModel")()
    texts = {"text_encoder": None, "tokenizer": tiny_readers.qwen_tokenizer(), "scheduler": None}
    pipe = pipeline_class(f"{kind}Pipeline")(vae=vae, transformer=transformer, **texts)
    family = family_of(pipe)
    assert with_defaults(pipe, {}) == {"height": 1024, "width": 1024, "num_inference_steps": 20}
    assert (family.channels, len(family.layers.read)) == (channels, read)
    with refused("multiple of 16"):
        with_defaults(pipe, {"height": 1000})


@slow
def test_the_command_generates_from_a_saved_folder(pipe, cli, tmp_path):
    pipe.save_pretrained(tmp_path / "model")
    loaded = load_pipeline(tmp_path / "model", device="cpu")
    assert type(family_of(loaded)) is type(family_of(pipe))
    model = parts.pipeline_part(pipe, [PROMPT], **SHORT)
    hand_bend(model, "invert").save(tmp_path / "bend.safetensors")
    options = "--model model --size 48x32 --steps 2 --scale 3 --negative pear --compare".split()
    files, notes = cli("generate", PROMPT, *options, "--bend", "bend.safetensors")
    guided, plain = (np.array(Image.open(file)) for file in files[:2])
    assert guided.shape == (32, 48, 3)
    assert not np.array_equal(guided, plain)
    assert "as it was" not in notes
    assert ("not applied" in notes) == (type(pipe).__name__ == "Flux2Pipeline")
