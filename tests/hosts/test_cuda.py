"""Guidance, LoRAs and bends on a real GPU, in half precision."""

from functools import partial
from itertools import product
from unittest import mock

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import loras
from benchmarks.quality import cases, images_of, verdicts
from bentwood import Settings, guide, load_bend, load_pipeline
from bentwood.core.devices import DTYPES
from bentwood.detection.attention import Attention
from bentwood.guidance import joint
from tests.fixtures.masked_bends import a_bend
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, run_small

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.parametrize("dtype", ["fp16", "bf16"]),
]


@pytest.mark.parametrize(
    ("backend", "masked"), [("FLASH", False), *product(["EFFICIENT", "CUDNN"], [False, True])]
)
def test_each_kernel_gives_the_stock_output_and_its_log_sums(backend, masked, dtype):
    numbers = torch.randn(3, 2, 3, 333, 64, generator=torch.Generator().manual_seed(0))
    query, key, value = numbers.to("cuda", DTYPES[dtype])
    seen = torch.arange(333, device="cuda") % 5 > 0 if masked else torch.ones(333).cuda() > 0
    bias = seen.view(1, 1, 1, -1) if masked else None
    stock = partial(F.scaled_dot_product_attention, query, key, value, bias, scale=0.125)
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        output, log_sums = joint.attend(Attention(query, key, value, bias, 0.125, stock))
        assert torch.equal(output, stock())
    wanted = (0.125 * query.float() @ key[:, :, seen].float().mT).logsumexp(-1, True)
    torch.testing.assert_close(log_sums, wanted, atol=0.01, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_guided_or_left_alone(family, dtype):
    pipe = FAMILIES[family]().to("cuda", DTYPES[dtype])
    stock = run_small(pipe)
    for options in ({}, {"boxes": BOXES}):
        with guide(pipe, **options) as guidance:
            picture = run_small(pipe)
        assert guidance.reports[0].guided
        assert picture.isfinite().all()
        assert not torch.equal(picture, stock)
    with guide(pipe, strength=0):
        assert torch.equal(run_small(pipe), stock)


@pytest.mark.parametrize("model", ["builtin", "tests/transformer_model"])
def test_guidance_removes_failures(model, dtype):
    pipe, todo = load_pipeline(model, device="cuda", dtype=dtype), cases(50, 3, 100)
    assert verdicts(todo, images_of(pipe, todo, Settings())).sum() >= 45


def test_a_lora_on_each_object_gives_both_characters(dtype):

    with mock.patch.object(loras, "load_pipeline", partial(load_pipeline, dtype=dtype)):
        right, _ = loras.measure("builtin", ["objects"], 30)
    assert right["objects"].sum() >= 26


@pytest.mark.parametrize(
    ("family", "part"),
    [p for p in product(FAMILIES, ["decoder", "denoiser"]) if p != ("sana-sprint", "denoiser")],
)
def test_a_bend_trains_and_acts(family, part, dtype, tmp_path):
    pipe = FAMILIES[family]().to("cuda", DTYPES[dtype])
    images = partial(run_small, pipe, num_inference_steps=2, output_type="pt")
    stock = images()
    a_bend(pipe, part).save(tmp_path / "bend.safetensors")
    with load_bend(tmp_path / "bend.safetensors").attach(pipe):
        bent = images()
    assert bent.isfinite().all()
    assert not torch.equal(bent, stock)
    assert torch.equal(images(), stock)
