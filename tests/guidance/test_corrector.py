"""The edit of an attention call, beside that of its whole matrix of probabilities."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from bentwood import Settings
from bentwood.detection.attention import ALL, Attention
from bentwood.detection.maps import Maps, token_matrix
from bentwood.detection.regions import placed_regions
from bentwood.guidance import joint
from bentwood.guidance.corrector import Corrector
from bentwood.guidance.plan import Plan

TOKENS, CAT, DOG = 9, [1, 2, 3], [5, 6]
KINDS = ("cross", "text first", "text last")


def call(seed, pixels, kind, masked=False, width=8):
    """A call on two rows, and its whole matrix. Its last token may be masked."""
    random = partial(torch.randn, generator=torch.Generator().manual_seed(seed))
    queries, keys, spans = {
        "cross": (pixels, TOKENS, (ALL, slice(TOKENS))),
        "text first": (pixels + TOKENS, pixels + TOKENS, (slice(TOKENS, None), slice(TOKENS))),
        "text last": (pixels + TOKENS, pixels + TOKENS, (slice(pixels), slice(-TOKENS, None))),
    }[kind]
    query, (key, value) = random(2, 3, queries, width), random(2, 2, 3, keys, width)
    seen = torch.arange(keys).view(1, 1, 1, -1) != (range(keys)[spans[1]][-1] if masked else -1)
    stock = partial(F.scaled_dot_product_attention, query, key, value, seen, scale=0.4)
    attention = Attention(query, key, value, seen if masked else None, 0.4, stock, *spans)
    return attention, (0.4 * query @ key.mT + seen.log()).softmax(-1)


@given(
    st.integers(0, 999),
    st.sampled_from(KINDS),
    st.booleans(),
    st.booleans(),
    st.sampled_from([2, 8]),
)
def test_the_edit_is_that_of_the_whole_matrix(seed, kind, masked, fused, width):
    attention, P = call(seed, 4, kind, masked, width)
    regions = placed_regions(2, {0: (0, 0, 0.5, 1), 1: (0.75, 0, 1, 1)}, (1, 4)).settled()
    plan = Plan("", [], [CAT, DOG], [], [[False, True], [True, False]], {}, [], None)
    corrector = Corrector([plan], TOKENS, Settings(margin=0), 1, None)
    corrector.use({0: regions})
    corrector.begin_pass(0.75, False)
    with nullcontext() if fused else sdpa_kernel(SDPBackend.MATH):
        assert (joint.attend(attention)[1] is not None) == fused
        stock = None if attention.joint else attention.output()
        found = corrector.apply("a", attention, (1, 4), [slice(1, 2)], stock)

    text = P[1, :, attention.pixels, attention.text]
    for pixel, own, rivals in ((0, CAT, DOG), (1, CAT, DOG), (3, DOG, CAT)):
        held, freed = (text[:, pixel, tokens].sum(-1, keepdim=True) for tokens in (own, rivals))
        text[:, pixel, own] *= 1 + 0.75 * freed / held
        text[:, pixel, rivals] *= 0.25
    torch.testing.assert_close(found, P @ attention.value, atol=1e-4, rtol=0)
    assert torch.equal(found[0], attention.output()[0]) or not fused


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_joint_maps_are_shares_of_all_the_attention(kind, stride):
    attention, P = call(0, 24, kind)
    maps = Maps(token_matrix([[CAT, DOG]], TOKENS), (4 // stride, 6 // stride), ["a"])
    maps.add("a", attention, slice(1, 2), (4, 6))
    shares = P[1, :, attention.pixels, attention.text].mean(0).view(4, 6, TOKENS)
    shares = shares[stride // 2 :: stride, stride // 2 :: stride]
    wanted = torch.stack([shares[..., CAT].sum(-1), shares[..., DOG].sum(-1)])
    torch.testing.assert_close(maps.result()[0, :, 0], wanted)


def test_a_kernel_with_another_logarithm_is_not_used(monkeypatch):
    def base_two(*args):
        output, log_sums = joint._flash(*args)
        return output, log_sums / torch.tensor(2.0).log()

    monkeypatch.setitem(joint.KERNELS, SDPBackend.FLASH_ATTENTION.value, base_two)
    assert joint.attend(call(0, 4, "text first")[0])[1] is None


@pytest.mark.parametrize(
    ("backend", "masked"),
    [("FLASH", False), *((name, m) for name in ("EFFICIENT", "CUDNN") for m in (False, True))],
)
def test_the_cuda_kernels_are_called_as_torch_declares_them(backend, masked):
    query = torch.empty(2, 3, 21, 64, device="meta", dtype=torch.float16)
    bias = torch.empty(2, 1, 1, 21, device="meta", dtype=torch.bool) if masked else None
    kernel = joint.KERNELS[getattr(SDPBackend, f"{backend}_ATTENTION").value]
    output, log_sums = joint._run(kernel, Attention(query, query, query, bias, 0.1, None))
    assert (output.shape, log_sums.shape) == (query.shape, (2, 3, 21, 1))
