import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bentwood.guidance import correction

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


def test_hand_over_on_a_worked_example():
    L0 = torch.tensor([[0.6, 0.03, 0.01, 0.16, 0.2]]).log()
    own, rivals = torch.tensor([[0, 1, 1, 0, 0]]).bool(), torch.tensor([[0, 0, 0, 0, 1]]).bool()
    expected = torch.tensor([[0.6, 0.18, 0.06, 0.16, 0]])
    torch.testing.assert_close(correction.hand_over(L0.softmax(-1), rivals, own), expected)


@given(seeds, st.sampled_from([0.1, 3, 300]))
def test_hand_over_moves_only_the_rivals_share(seed, spread):
    generator = torch.Generator().manual_seed(seed)
    L0, (rivals, own) = torch.randn(2, 12, 6, generator=generator) * spread, masks(generator)
    P0, P = L0.softmax(-1), correction.hand_over(L0.softmax(-1), rivals, own)
    torch.testing.assert_close(P.sum(-1), torch.ones(2, 12))
    assert (P[:, rivals] == 0).all()
    assert (P[:, own] >= P0[:, own]).all()
    assert torch.equal(P[:, ~rivals & ~own], P0[:, ~rivals & ~own])


def test_far_from_the_centre_less_is_handed_over_and_copies_fade():
    L0 = torch.tensor([[0.6, 0.1, 0.3]]).log().expand(3, 3)
    own, rivals = torch.tensor([False, True, False]), torch.tensor([False, False, True])
    near, tied = torch.tensor([[1.0], [0], [0]]), torch.tensor([[1.0], [1], [0]])
    P0, inside = L0.softmax(-1), torch.ones(3, 1)
    P = correction.hand_over(P0, rivals, own, near)
    P = correction.fade_copies(P0, P, own, near, tied, inside)
    torch.testing.assert_close(P, torch.tensor([[0.6, 0.4, 0], [0.6, 0.05, 0], [0.6, 0, 0]]))


def test_what_a_copy_loses_goes_to_the_body():
    P0, own = torch.tensor([[0.8, 0.2], [0.9, 0.1]]), torch.tensor([False, True])
    ones, tied = torch.ones(2, 1), torch.tensor([[1.0], [0]])
    P = correction.fade_copies(P0, P0, own, ones, tied, ones)
    torch.testing.assert_close(P, torch.tensor([[0.8, 0.3], [0.9, 0]]))


def test_a_faint_object_is_lifted_in_its_region_and_kept_elsewhere():
    P = torch.tensor([[0.799, 0.2, 0.001], [0.998, 0.001, 0.001], [0.998, 0.001, 0.001]])
    owner, words = torch.tensor([[1.0, 0], [0, 1], [0, 0]]), torch.eye(3)[1:]
    lifted = correction.lift(P.log(), owner, words, torch.tensor([[0.0, 1]])).softmax(-1)
    torch.testing.assert_close(lifted[:, 2], torch.tensor([0.001, 0.201, 0.001]))


def test_gather_lifts_a_placed_object_to_the_share_of_a_present_one():
    P = torch.tensor([[0.799, 0.2, 0.001], [0.998, 0.001, 0.001], [0.998, 0.001, 0.001]])
    owner, words = torch.tensor([[1.0, 0], [0, 1], [0, 0]]), torch.eye(3)[1:]
    fixed = torch.ones(3, 1), words, torch.tensor([[0.0, 1]])
    share = correction.gather(P.log(), owner, *fixed).softmax(-1)[:, 2]
    torch.testing.assert_close(share, torch.tensor([0, 0.201, 0]))
    assert torch.equal(correction.gather(P.log(), 0 * owner, *fixed), P.log())
