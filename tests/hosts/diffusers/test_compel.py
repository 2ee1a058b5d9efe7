"""Real compel on the real tokenizers. Its own token ids say which positions are right."""

import pytest
import torch

from bentwood import guide
from bentwood.hosts.diffusers.sampling import generate
from tests.fixtures import foreign, tiny
from tests.fixtures import tiny_transformers as small
from tests.fixtures.clip import with_real_tokenizers
from tests.fixtures.probes import planned, refused, watch_edits

pytestmark = pytest.mark.slow

OBJECTS = ["red cat", "blue axolotl"]
PROSE = "Soft light falls on the wet stones, and the air is still. " * 7
LONG = f"A red cat sits. {PROSE}A blue axolotl swims."
PROMPTS = {
    "plain": "a red cat and a blue axolotl",
    "numbers": "a (red cat)1.3 and a (blue)1.2 axolotl",
    "signs": "photo++ of a red++ cat and a (blue axolotl)+",
    "lighter": "a (blurry)0.4 photo-- of a (red)0.7 cat and a blue axolotl-",
    "nested": '(a "wet" (red cat)++, ganyu \\(genshin\\))1.1 and.attend(1.2) a blue axolotl',
    "colons": "(photo:1.2) of a red cat,(best) a blue axolotl",
    "sentences": LONG,
    "commas": "red cat, " + "soft warm light, " * 24 + "blue axolotl",
    "words": "a red cat " + "phantasmagorically " * 31 + "blue axolotl",
    "long and weighted": f"A (red cat)1.4 sits. {PROSE}{PROSE}A (dim)0.6 blue axolotl++ swims.",
    "conjoined": '("a red cat", "a blue axolotl").and()',
    "conjoined and weighted": '("a photo", "a (red cat)++", "big, blue axolotl").and(1, 1.2, 0.8)',
    "conjoined and long": f'("A red cat. {PROSE}", "a blue axolotl").and()',
    "marks": "wow!!! a red cat, a blue axolotl++",  # SDXL's tokenizers differ on "!"
}


@pytest.fixture(scope="module", params=[tiny.sd, tiny.sdxl])
def real(request, shared):
    return with_real_tokenizers(request.param(), shared)


def compelled(pipe, prompt, negative=""):
    """The call's keywords, and each tokenizer's ids for each prompt."""
    xl = hasattr(pipe, "tokenizer_2")
    kind = foreign.compel().CompelForSDXL if xl else foreign.compel().CompelForSD
    made = kind(pipe)(prompt, negative_prompt=negative)
    given = {"prompt_embeds": made.embeds, "negative_prompt_embeds": made.negative_embeds}
    if xl:
        given["pooled_prompt_embeds"] = made.pooled_embeds
        given["negative_pooled_prompt_embeds"] = made.negative_pooled_embeds
    ids = [rows for key, rows in made.tokenization_info.items() if key.endswith("positive")]
    return given, [row for rows in ids for row in rows]


def positions(pipe, ids):
    """Of each object, less those that the other has in another tokenizer."""
    found = []
    for name in OBJECTS:
        wanted = torch.tensor(pipe.tokenizer(name, add_special_tokens=False).input_ids)
        found.append({int(p) for row in ids for p in torch.isin(row.flatten(), wanted).nonzero()})
    return found[0] ^ found[1]


def edited(pipe, prompt, given, **options):
    objects = ["red + cat", "blue + axolotl"]
    with guide(pipe, prompt=prompt, objects=objects), watch_edits() as edits:
        tiny.run(pipe, None, **given, **options)
    return edits.tokens


@pytest.mark.parametrize("name", PROMPTS)
def test_the_right_tokens_are_edited(real, name):
    if name == "conjoined and weighted" and hasattr(real, "tokenizer_2"):
        prompt = PROMPTS[name].replace("1, 1.2, 0.8", "")  # compel fails on these weights in SDXL
    else:
        prompt = PROMPTS[name]
    given, ids = compelled(real, prompt)
    assert edited(real, prompt, given) == positions(real, ids)


@pytest.mark.parametrize("mode", ["BRUTAL", "WORDS", "PHRASES", "SENTENCES"])
def test_every_way_to_end_a_window(shared, mode):
    real = with_real_tokenizers(tiny.sd(), shared)
    compel, modes = foreign.compel(), foreign.compel().SplitLongTextMode
    encode = compel.Compel(
        real.tokenizer,
        real.text_encoder,
        truncate_long_prompts=False,
        split_long_text_mode=modes[mode] | modes.COPY_FIRST_CLS_TOKEN,
        returned_embeddings_type=compel.ReturnedEmbeddingsType(2),
    )
    embeds, ids = encode(prompt := f"Big big {LONG}", return_tokenization=True)
    given = {"prompt_embeds": embeds, "negative_prompt_embeds": 0 * embeds}
    assert edited(real, prompt, given) == positions(real, ids)


def test_a_batch_of_several_lengths(real):
    prompts = [PROMPTS["signs"], LONG]
    given, ids = compelled(real, prompts)
    expected = positions(real, ids[::2]) | positions(real, ids[1::2])
    assert edited(real, prompts, given, seeds=(0, 1)) == expected


def test_the_bare_words_still_do_where_they_are_the_tokens(real):
    given, ids = compelled(real, "a (red cat)1.3 and a (blue)0.8 axolotl")
    assert edited(real, PROMPTS["plain"], given) == positions(real, ids)


def test_what_cannot_be_known_is_refused(real):
    with refused("cannot be found"):
        edited(real, "a red cat, a blue axolotl", compelled(real, PROMPTS["conjoined"])[0])
    with refused("several words at one position"):
        blend = '("a red cat", "a blue axolotl").blend(1, 1)'
        edited(real, blend, compelled(real, blend)[0])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a (red cat:1.3) and a ((blue)) dog", "a (red cat)1.3 and a blue++ dog"),
        ("a red cat BREAK a (blue:1.2) dog", '("a red cat", "a (blue)1.2 dog").and()'),
        (f"{PROSE}A (red:1.5) cat", f"{PROSE}A (red)1.5 cat"),
    ],
)
def test_generate_encodes_as_compel_does(real, ours, theirs):
    seen = []
    options = {"num_inference_steps": 1, "output_type": "latent", "negative_prompt": "(ugly:1.4)"}
    hook = real.unet.register_forward_pre_hook(lambda *a: seen.append(a[2]), with_kwargs=True)
    with hook:
        generate(real, [ours], [0], **options)
    given, _ = compelled(real, theirs, "(ugly)1.4")
    expected = torch.cat([given["negative_prompt_embeds"], given["prompt_embeds"]])
    torch.testing.assert_close(seen[0]["encoder_hidden_states"], expected, atol=1e-4, rtol=1e-4)
    if hasattr(real, "tokenizer_2"):  # compel's own pooled vector reads the markup as text
        first = real.tokenizer_2("ugly", padding="max_length", return_tensors="pt").input_ids
        pooled = seen[0]["added_cond_kwargs"]["text_embeds"]
        torch.testing.assert_close(pooled[:1], real.text_encoder_2(first).text_embeds)


def test_flux():
    pipe, prompt = small.flux(), "(a photo)1.2 of a (red cat)++ and a blue dog"
    made = foreign.compel().CompelForFlux(pipe)(prompt)
    ids = made.tokenization_info["main_positive"][0].flatten()
    with guide(pipe, prompt=prompt) as guidance:
        tiny.run(pipe, None, prompt_embeds=made.embeds, pooled_prompt_embeds=made.pooled_embeds)
    assert pipe.tokenizer_2.decode(ids[planned(guidance)]) == "red cat blue dog"
