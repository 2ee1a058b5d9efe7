import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bentwood import Settings
from bentwood.detection.regions import placed_regions
from bentwood.guidance import correction
from bentwood.guidance.editor import Editor
from bentwood.guidance.plan import Plan

seeds = st.integers(0, 10_000)


def masks(generator, pixels=12):
    """Tokens 1 and 2 are one object's, 4 the other's; a third of the pixels are background."""
    owner = torch.randint(3, (pixels,), generator=generator)
    words = torch.tensor([[0, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 0], [0] * 6], dtype=torch.bool)
    return words[torch.tensor([1, 0, 2])[owner]], words[owner]


def test_the_papers_steps_on_a_worked_example():
    L0, Lu = torch.tensor([[1.0, 4.0, 2.0]]), torch.tensor([[9.0, -1.0, 9.0]])
    L1 = correction.eliminate_conflicts(L0, Lu, torch.tensor([[False, True, False]]))
    assert L1.tolist() == [[1, -1, 2]]
    L2 = correction.enhance_target(L0, L1)
    assert L2.tolist() == [[2, -2, 4]]
    assert correction.blend(L0, L2, 0.25).tolist() == [[1.25, 2.5, 2.5]]


@pytest.mark.parametrize("top", [0.0, -0.5, 1e-30])
def test_enhancement_neither_explodes_nor_flips(top):
    L1 = torch.tensor([[top, -3.0]])
    assert torch.equal(correction.enhance_target(torch.tensor([[top, 2.0]]), L1), L1)


def test_involvement_is_the_papers_ramp_at_fifty_steps():
    ramp = [correction.involvement(t, 800) for t in (820, 800, 780, 760, 740, 0)]
    assert ramp == [0, 0.25, 0.5, 0.75, 1, 1]


def handed_over(P, rivals, own, near=1.0, fade=1.0):
    near, fade, s = map(torch.as_tensor, (near, fade, 1.0))
    masks = correction.handover(*(mask.expand_as(P) for mask in (rivals, own)), near, fade, s)
    return P + correction.hand_over(P, masks)


def test_hand_over_on_a_worked_example():
    P0 = torch.tensor([[0.6, 0.03, 0.01, 0.16, 0.2]])
    own, rivals = torch.tensor([[0, 1, 1, 0, 0]]).bool(), torch.tensor([[0, 0, 0, 0, 1]]).bool()
    expected = torch.tensor([[0.6, 0.18, 0.06, 0.16, 0]])
    torch.testing.assert_close(handed_over(P0, rivals, own), expected)


@given(seeds, st.sampled_from([0.1, 3, 300]))
def test_hand_over_moves_only_the_rivals_share(seed, spread):
    generator = torch.Generator().manual_seed(seed)
    L0, (rivals, own) = torch.randn(2, 12, 6, generator=generator) * spread, masks(generator)
    P = handed_over(P0 := L0.softmax(-1) + correction.TINY, rivals, own)
    torch.testing.assert_close(P.sum(-1), torch.ones(2, 12))
    assert (P[:, rivals] == 0).all()
    assert (P[:, own] >= P0[:, own]).all()
    assert torch.equal(P[:, ~rivals & ~own], P0[:, ~rivals & ~own])


def test_far_from_the_centre_less_is_handed_over_and_copies_fade():
    P0 = torch.tensor([[0.6, 0.1, 0.3]]).expand(3, 3)
    own, rivals = torch.tensor([False, True, False]), torch.tensor([False, False, True])
    near, tied = np.array([[[1.0], [0], [0]]]), np.array([[[1.0], [1], [0]]])
    fade = correction.fade_copies(0.1 + 0 * near, near > 0, near, tied)
    P = handed_over(P0, rivals, own, near[0].astype("f"), fade[0].astype("f"))
    torch.testing.assert_close(P, torch.tensor([[0.6, 0.4, 0], [0.6, 0.05, 0], [0.6, 0, 0]]))


def test_what_a_copy_loses_goes_to_the_body():
    maps, ones, tied = np.array([[[0.2, 0.1]]]), np.ones((1, 1, 2)), np.array([[[1.0, 0]]])
    fade = correction.fade_copies(maps, ones > 0, ones, tied)
    assert (maps * fade).ravel() == pytest.approx([0.3, 0])


@pytest.mark.parametrize(
    ("placed", "lift", "shares"), [(False, 1, [0.001, 0.201, 0.001]), (True, 0, [0, 0.201, 0])]
)
def test_an_object_that_needs_room_gets_the_share_of_a_present_one(placed, lift, shares):
    """A faint one is kept elsewhere, and a placed one is not."""
    P = torch.tensor([[0.2, 0.001], [0.001, 0.001], [0.001, 0.001]])[None, None]
    regions = placed_regions(2, {0: (0, 0, 1 / 3, 1), 1: (1 / 3, 0, 2 / 3, 1)}, (1, 3))
    regions.placed[:], regions.lift[:], regions.near[:] = [False, placed], [0, lift], 1
    plan = Plan("", [], [[0], [1]], [], [[False, True], [True, False]], {}, [], None)
    editor = Editor(
        [plan], {0: regions}, torch.eye(2)[None], Settings(margin=0, eliminate=False), 1
    )
    amounts, total = editor.change(P, (1, 3), 1)
    torch.testing.assert_close(((P + amounts) / total)[0, 0, :, 1], torch.tensor(shares))
