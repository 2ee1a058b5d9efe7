"""The promises of `guide`: what it changes, what it leaves, and how it refuses."""

import diffusers
import numpy as np
import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor2_0
from PIL import Image

from bentwood import Settings, guide
from bentwood.hosts.diffusers.families import family_of
from tests.fixtures import tiny
from tests.fixtures.probes import count_transfers, refused, watch_edits
from tests.fixtures.tiny import CAT, DOG, PROMPT, run

HALVES = {"cat": (0, 0, 0.5, 1), "dog": (0.5, 0, 1, 1)}


def traces(pipe):
    hooks = [
        (len(m._forward_hooks), len(m._forward_pre_hooks), *vars(m)) for m in pipe.unet.modules()
    ]
    return hooks, "encode_prompt" in vars(pipe), torch._C._len_torch_function_stack()


@pytest.mark.parametrize(
    ("prompt", "options", "reason"),
    [
        ("a red cat", {}, "one object"),
        ("", {}, "no object"),
        (PROMPT, {"strength": 0}, "strength is 0"),
        (PROMPT, {"strength": 0, "boxes": HALVES}, "strength is 0"),
        (PROMPT, {"conflicts": []}, "No two"),
        ("a cat and a cat", {}, "No two"),
    ],
)
def test_nothing_to_do_is_bit_identical(pipe, prompt, options, reason):
    with guide(pipe, **options) as guidance:
        picture = run(pipe, prompt)
    assert torch.equal(picture, run(pipe, prompt))
    assert reason in guidance.reports[0].reason


def test_flat_attention_is_left_alone(pipe):
    for module in family_of(pipe).modules.values():
        module.to_q.weight.data.zero_()
    with guide(pipe) as guidance:
        picture = run(pipe)
    assert torch.equal(picture, run(pipe))
    assert "No confident regions" in guidance.reports[0].reason


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_inside_an_attention_layer_leaves_no_trace(pipe, error):
    stock, before = run(pipe), traces(pipe)

    def fail(*_):
        raise error

    layer = pipe.unet.mid_block.attentions[0].transformer_blocks[0].attn2
    with layer.to_k.register_forward_hook(fail), pytest.raises(error), guide(pipe, boxes=HALVES):
        run(pipe)
    assert traces(pipe) == before
    assert torch.equal(run(pipe), stock)


def test_calls_do_not_affect_each_other(pipe):
    guidance = guide(pipe)
    with guidance:
        first = run(pipe)
        run(pipe, ["a pear and a car", "a bear"], seeds=(1, 2))
        assert len(guidance.reports) == 2
        assert torch.equal(run(pipe), first)
    with guidance:
        assert torch.equal(run(pipe), first)


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}, {"boxes": {"dog": (0, 0, 0.4, 1)}}])
@pytest.mark.slow
def test_an_image_does_not_depend_on_its_batch_mates(pipe, options):
    prompts = [PROMPT, "a bear", "a pear, a white car and two tigers"]
    with guide(pipe, **options) as guidance:
        batch = run(pipe, prompts, seeds=range(6), num_images_per_prompt=2)
    for index, report in enumerate(guidance.reports):
        own = {} if "boxes" in options and index > 1 else options
        with guide(pipe, **own) as alone:
            picture = run(pipe, prompts[index // 2], seeds=[index])
        assert report.prompt == prompts[index // 2]
        assert np.array_equal(report.masks, alone.reports[0].masks)
        torch.testing.assert_close(batch[index], picture[0], atol=5e-3, rtol=1e-3)


class Reference(AttnProcessor2_0):
    """The paper's formulas written out, for a cat on the left and a dog on the right."""

    def __init__(self, empty):
        self.empty = empty

    def __call__(self, attn, pixels, encoder_hidden_states=None, attention_mask=None):
        heads, text = attn.head_to_batch_dim, encoder_hidden_states
        query = heads(attn.to_q(pixels))
        L0 = query @ heads(attn.to_k(text)).mT * attn.scale
        Lu = query @ heads(attn.to_k(self.empty)).mT * attn.scale
        width = {16 * 24: 24, 8 * 12: 12}[pixels.shape[1]]
        L1 = L0.clone()
        for pixel in range(pixels.shape[1]):
            rivals = DOG if pixel % width < width / 2 else CAT
            L1[:, pixel, rivals] = Lu[:, pixel, rivals]
        before, after = L0.amax(-1, keepdim=True), L1.amax(-1, keepdim=True)
        L2 = torch.where((before > 0) & (after > 0), L1 * before / after, L1)
        mixed = (0.5 * L2 + 0.5 * L0).softmax(-1) @ heads(attn.to_v(text))
        return attn.to_out[0](attn.batch_to_head_dim(mixed))


def test_the_paper_preset_matches_a_processor_written_from_the_paper(pipe, monkeypatch):
    monkeypatch.setattr("bentwood.guidance.correction.make_room", lambda *_: 0)
    with guide(pipe, preset="paper", boxes=HALVES, strength=0.5):
        picture = run(pipe, guidance_scale=1, num_inference_steps=2)
    with torch.no_grad():
        empty = pipe.encode_prompt("", "cpu", 1, False)[0]
    for module in family_of(pipe).modules.values():
        module.set_processor(Reference(empty))
    expected = run(pipe, guidance_scale=1, num_inference_steps=2)
    torch.testing.assert_close(picture, expected, atol=1e-3, rtol=1e-3)


def test_boxes_move_the_right_tokens_in_the_right_pixels(pipe):
    with (
        guide(pipe, boxes=HALVES, preset=Settings(single=False)) as guidance,
        watch_edits() as edits,
    ):
        run(pipe)
    assert guidance.reports[0].boxes == [[HALVES["cat"]], [HALVES["dog"]]]
    for (height, width), change in edits.changes[: len(family_of(pipe).modules)]:
        left, right = change.view(-1, height, width, 77).chunk(2, dim=2)
        assert left[..., DOG].max() <= 1e-6 < left[:, height // 2, width // 4, CAT].sum()
        assert right[..., CAT].max() <= 1e-6 < right[:, height // 2, width // 4, DOG].sum()


def test_only_the_named_conflicts_are_edited(pipe):
    settings = Settings(room=False)
    with guide(pipe, conflicts=[("cat", "pear")], preset=settings), watch_edits() as edits:
        run(pipe, "a red cat, a blue dog and a green pear")
    assert edits.tokens == {2, 3, 10, 11}


def test_objects_overrule_the_parser_prompt_by_prompt(pipe):
    with guide(pipe, objects={PROMPT: ["dog", "red"]}) as guidance:
        run(pipe, [PROMPT, "a pear and a car"], seeds=(0, 1))
    texts = [[obj.text for obj in report.objects] for report in guidance.reports]
    assert texts == [["red", "dog"], ["pear", "car"]]


def test_strength_scales_the_edit(pipe):
    firsts = []
    for strength in (0.25, 1):
        with guide(pipe, strength=strength, preset=Settings(room=False)), watch_edits() as edits:
            run(pipe)
        firsts.append(edits.changes[0][1])
    torch.testing.assert_close(4 * firsts[0], firsts[1])


@pytest.mark.parametrize("switch", ["boundary", "eliminate", "enhance", "smooth"])
@pytest.mark.parametrize("edit", ["shares", "logits"])
def test_each_step_can_be_switched_off(pipe, switch, edit):
    pictures = []
    for on in (True, False):
        with guide(pipe, preset=Settings(start=900, edit=edit, **{switch: on})):
            pictures.append(run(pipe, num_inference_steps=10, height=16, width=24))
    assert not torch.equal(*pictures)


def test_the_correction_stops_at_its_end(pipe):
    counts = []
    count = pipe.unet.register_forward_hook(lambda *_: counts.append(len(edits.changes)))
    with guide(pipe, boxes=HALVES, preset=Settings(end=300)), watch_edits() as edits, count:
        run(pipe, num_inference_steps=5, height=16, width=24)
    edited = np.diff([0, *counts]) > 0
    assert edited.tolist() == (pipe.scheduler.timesteps >= 300).tolist() != [True] * 5


def test_steps_that_reuse_regions_read_nothing_from_the_device(pipe):
    counts = []
    guidance = guide(pipe, preset=Settings(end=0))
    with guidance, count_transfers() as counter, watch_edits() as edits:
        marks = []
        with (
            pipe.unet.register_forward_pre_hook(lambda *_: marks.append(counter[0]), prepend=True),
            pipe.unet.register_forward_hook(lambda *_: counts.append(counter[0] - marks[-1])),
        ):
            run(pipe, num_inference_steps=25, height=16, width=24)
    looked = {round(seen.noise) for seen in guidance.reports[0].history}
    steps = list(zip(pipe.scheduler.timesteps.tolist(), counts, strict=True))[1:]
    assert all((count > 0) == (t in looked) for t, count in steps)
    assert len(looked) < 12
    assert len(edits.changes) > 20 * len(family_of(pipe).modules)


@pytest.mark.parametrize(
    ("config", "prefix", "count"),
    [
        ({"sample_size": 64}, "up_blocks.1", 3),
        ({"sample_size": 96}, "up_blocks.1", 3),
        (
            {
                "sample_size": 128,
                "block_out_channels": (320, 640, 1280),
                "down_block_types": ("DownBlock2D", *("CrossAttnDownBlock2D",) * 2),
                "up_block_types": (*("CrossAttnUpBlock2D",) * 2, "UpBlock2D"),
                "transformer_layers_per_block": (1, 2, 10),
            },
            "up_blocks.0.attentions.0",
            8,
        ),
    ],
    ids=["sd1", "sd2", "sdxl"],
)
def test_the_published_telling_layers_are_read(pipe, config, prefix, count):
    with torch.device("meta"):
        pipe.unet = diffusers.UNet2DConditionModel(**config)
    read = family_of(pipe).layers.read
    assert len(read) == count
    assert all(name.startswith(prefix) for name in read)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"objects": ["red cat", "zebra"]}, "'zebra' is not in"),
        ({"objects": "cat"}, "must list"),
        ({"objects": {"a pear": ["pear"]}}, "not this call's prompt"),
        ({"objects": ["red cat", "cat"]}, "share 'cat'"),
        ({"boxes": {"zebra": (0, 0, 1, 1)}}, "'zebra' is not among"),
        ({"boxes": {"cat": (0, 0, 1, 1), "red cat": (0, 0, 1, 1)}}, "two boxes"),
        ({"boxes": {"cat": (0, 0, 256, 256)}}, "fractions"),
        ({"boxes": {"cat": (0.5, 0, 0.2, 1)}}, "not valid"),
        ({"boxes": {"cat": (0, 0, 1)}}, "not valid"),
        ({"boxes": {"cat": (0, 0, float("nan"), 1)}}, "not valid"),
        ({"conflicts": [("cat", "zebra")]}, "'zebra' is not among"),
        ({"conflicts": ["cat", "dog"]}, "pairs"),
        ({"strength": 2}, "out of range"),
        ({"preset": "best"}, "no preset"),
    ],
    ids=str,
)
def test_bad_options(pipe, options, match):
    with refused(match), guide(pipe, **options):
        run(pipe)


def test_an_ambiguous_key(pipe):
    with refused("'red cat' or 'blue cat'"), guide(pipe, boxes={"cat": (0, 0, 1, 1)}):
        run(pipe, "a red cat and a blue cat")


def test_too_many_objects(pipe):
    with refused("17 objects"), guide(pipe):
        run(pipe, " and ".join(["a cat"] * 17))


def test_embeddings_without_their_text(pipe):
    with refused("carry no text"), guide(pipe):
        run(pipe, None, prompt_embeds=torch.zeros(1, 77, tiny.WIDTH))


def test_other_pipelines():
    for other in (object(), tiny.sd(diffusers.StableDiffusionInstructPix2PixPipeline)):
        with refused("not of a supported family"):
            guide(other)


def test_nesting(pipe):
    before = traces(pipe)
    with guide(pipe), refused("already guided"), guide(pipe):
        pass
    assert traces(pipe) == before


def test_a_mask_places_an_object_as_its_box_does(pipe, tmp_path):
    left = np.zeros((200, 300), bool)
    left[:, :150] = True
    left[50:150, 50:100] = False
    Image.fromarray(left).save(tmp_path / "left.png")
    for mask in (left, torch.from_numpy(left), tmp_path / "left.png"):
        with guide(pipe, boxes=HALVES | {"cat": mask}) as guidance:
            run(pipe, num_inference_steps=1)
        (report,) = guidance.reports
        assert np.array_equal(report.history[0].regions.masks[0], left[::25, ::25])
        assert report.history[0].regions.boxes[0] == [HALVES["cat"]]
    with refused("all black"):
        guide(pipe, boxes={"cat": np.zeros((4, 4))})


def test_an_earlier_calls_regions_are_kept_at_another_size(pipe):
    prompts, options = [PROMPT, "a pear"], {"seeds": (0, 1), "height": 64, "width": 96}
    with guide(pipe) as first:
        run(pipe, prompts, seeds=(2, 3))
    with guide(pipe, regions=first.reports) as second:
        pictures = run(pipe, prompts, **options)
        assert np.array_equal(second.reports[0].masks, first.reports[0].masks)
        assert [len(report.history) for report in second.reports] == [1, 0]
        with refused("other objects"):
            run(pipe, prompts[::-1], **options)
    same = (pictures == run(pipe, prompts, **options)).flatten(1).all(1)
    assert same.tolist() == [False, True]
