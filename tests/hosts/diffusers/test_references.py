"""A reference image for each object, beside diffusers' own masks for IP-Adapter."""

from functools import partial

import pytest
import torch
from PIL import Image
from transformers import CLIPImageProcessorPil, CLIPVisionConfig, CLIPVisionModelWithProjection

from bentwood import guide
from tests.fixtures import tiny
from tests.fixtures.probes import refused
from tests.fixtures.tiny_transformers import flux

run = partial(tiny.run, num_inference_steps=2)
HALVES = {"cat": (0, 0, 0.5, 1), "dog": (0.5, 0, 1, 1)}
RED, BLUE = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))


@pytest.fixture
def pipe():
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "projection_dim": 8,
    }
    encoder = CLIPVisionModelWithProjection(
        CLIPVisionConfig(num_hidden_layers=1, image_size=32, **sizes)
    )
    pipe = tiny.sd()
    extractor = CLIPImageProcessorPil(size=32, crop_size=32)
    pipe.register_modules(image_encoder=encoder.eval(), feature_extractor=extractor)
    tiny.load_ip_adapter(pipe)
    pipe.set_ip_adapter_scale(0.6)
    return pipe


def test_references_in_boxes_are_diffusers_masked_images(pipe, tmp_path, monkeypatch):
    def nearest(mask, batch, count, width):
        rows = 16 if count == 16 * 24 else 8
        return mask[:, :: 32 // rows, :: 32 // rows].reshape(1, -1, 1)

    # Its bicubic masks ring at their edges, where ours average.
    monkeypatch.setattr("diffusers.image_processor.IPAdapterMaskProcessor.downsample", nearest)
    monkeypatch.setattr(
        "bentwood.guidance.object_masks.resample",
        lambda m, grid: torch.nn.functional.interpolate(m, grid),
    )
    left = (torch.arange(48) < 24).float().expand(32, 48)
    masks = {"ip_adapter_masks": [torch.stack([left, 1 - left])[None]]}
    wanted = run(pipe, ip_adapter_image=[[RED, BLUE]], cross_attention_kwargs=masks)
    RED.save(file := tmp_path / "red.png")
    with guide(pipe, boxes=HALVES, strength=0, references={"cat": file, "dog": BLUE}) as guidance:
        torch.testing.assert_close(run(pipe), wanted, atol=1e-3, rtol=0)
    assert list(guidance.reports[0].adapted) == ["red cat", "blue dog"]
    with guide(pipe, boxes=HALVES, strength=0, references={"cat": BLUE, "dog": RED}):
        assert (run(pipe) - wanted).abs().max() > 0.1


def test_an_image_without_the_object_keeps_the_calls_own_reference(pipe):
    options = {"prompt": [tiny.PROMPT, "a pear"], "seeds": (0, 1), "ip_adapter_image": BLUE}
    with guide(pipe):
        usual = run(pipe, **options)
    with guide(pipe, references={"cat": RED}):
        pictures = run(pipe, **options)
    assert (pictures == usual).flatten(1).all(1).tolist() == [False, True]


def test_errors(pipe):
    for other, reference, cause in [
        (tiny.sd(), RED, "load_ip_adapter"),
        (flux(), RED, "Stable Diffusion"),
        (pipe, torch.zeros(1, 8), "negative's"),
    ]:
        with refused(cause):
            guide(other, references={"cat": reference})
