from itertools import pairwise, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks import layouts
from benchmarks.layouts import edit
from bentwood.detection.boxes import Detection, assign, box_around, box_mask, boxes_around, suppress
from bentwood.detection.regions import correct_boundary, otsu, smallest_first, widen
from bentwood.detection.tracker import Tracker

seeds = st.integers(0, 10_000)
Y, X = np.mgrid[:24, :32]


def disc(x, y, radius):
    return np.hypot(X - x, Y - y) <= radius


def maps_of(*lights, seed=0):
    """Faint, noisy maps like a real model's, in which each noun lights up the given cells."""
    noise = np.random.default_rng(seed).gamma(4, 0.001, (len(lights), *X.shape))
    return 0.05 * np.array(lights, dtype=float) + noise


def holds(mask, shape, share=0.85):
    return (mask & shape).sum() >= share * shape.sum()


@given(seeds)
def test_otsu_minimises_the_variance_within_classes(seed):
    values = np.random.default_rng(seed).gamma(1, size=40)

    def within(cut):
        return sum(part.var() * len(part) for part in (values[values < cut], values[values >= cut]))

    assert otsu(values) == min(np.sort(values)[1:], key=within)


@given(seeds, st.integers(3, 5))
def test_assignment_is_the_best_permutation(seed, boxes):
    scores = np.random.default_rng(seed).random((boxes, 3))
    best = max(permutations(range(boxes), 3), key=lambda rows: scores[rows, range(3)].sum())
    owners = assign(scores, [1, 1, 1])
    assert owners == [best.index(b) if b in best else scores[b].argmax() for b in range(boxes)]


def test_every_object_gets_a_box_before_any_gets_two():
    assert assign(np.array([[0.9, 0.0], [0.8, 0.1]]), [2, 1]) == [0, 1]


def test_a_count_settles_a_doubt_but_does_not_overrule_the_maps():
    assert assign(np.array([[0.9, 0.1], [0.45, 0.55], [0.1, 0.9]]), [2, 1]) == [0, 0, 1]
    assert assign(np.array([[0.9, 0.1], [0.15, 0.85], [0.1, 0.9]]), [2, 1]) == [0, 1, 1]


def test_a_suppressed_box_hands_its_score_over():
    def found(box, *scores):
        return Detection(box, np.array(scores), np.ones((2, 2)))

    left, nearly, right = (0, 0, 0.5, 1), (0, 0, 0.45, 1), (0.5, 0, 1, 1)
    kept = suppress([found(nearly, 0, 0.7), found(left, 0.9, 0), found(right, 0.8, 0)])
    assert [(d.box, d.scores.tolist()) for d in kept] == [(left, [0.9, 0.7]), (right, [0.8, 0])]
    assert assign(np.array([d.scores for d in kept]), [1, 1]) == [1, 0]


def test_boundary_correction():
    tree, giraffe = disc(12, 12, 9), disc(19, 12, 4)
    cut = [correct_boundary(box_around(s), maps_of(s | disc(29, 2, 2))[0]) for s in (tree, giraffe)]
    assert np.array_equal(smallest_first(cut), [tree & ~giraffe, giraffe])


def test_a_box_thinner_than_a_cell_keeps_one():
    assert box_mask((0.99, 0.5, 1.0, 0.51), (4, 4)).sum() == 1


def test_widening_stops_at_the_neighbour_and_at_the_margin():
    masks = np.zeros((2, 1, 16), dtype=bool)
    masks[0, 0, 3] = masks[1, 0, 6] = True
    wide = widen(masks, 0.5)  # two cells
    assert [row.nonzero()[1].tolist() for row in wide] == [[1, 2, 3, 4], [5, 6, 7, 8]]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("radii", [(6, 6), (7, 4)])
def test_touching_look_alikes_that_both_nouns_light_up(seed, radii):
    left, right = disc(9, 11, radii[0]), disc(9 + sum(radii), 13, radii[1])
    masks = Tracker([1, 1]).update(maps_of(left | right, left | right, seed=seed)).masks
    first, second = masks if holds(masks[0], left) else masks[::-1]
    assert holds(first, left)
    assert holds(second, right)


def test_look_alikes_keep_their_names_from_step_to_step():
    both, tracker = disc(8, 12, 6) | disc(23, 12, 6), Tracker([1, 1])
    lefts = {bool(tracker.update(maps_of(both, both, seed=s)).masks[0, 12, 8]) for s in range(12)}
    assert len(lefts) == 1


def test_a_slight_preference_settles_who_is_who():
    left, right = disc(8, 12, 6), disc(23, 12, 6)
    masks = Tracker([1, 1]).update(maps_of(0.9 * left + right, 0.5 * left + 0.4 * right)).masks
    assert holds(masks[0], right)
    assert holds(masks[1], left)


@pytest.mark.parametrize("count", [2, None, 1])
def test_one_object_in_several_regions(count):
    cats, dog = disc(5, 12, 4) | disc(27, 12, 4), disc(16, 12, 4)
    regions = Tracker([count, 1]).update(maps_of(cats + 0.3 * dog, dog + 0.3 * cats))
    assert holds(regions.masks[0], cats)
    assert holds(regions.masks[1], dog)
    assert [len(boxes) for boxes in regions.boxes] == [2, 1]


@pytest.mark.parametrize("front", [disc(16, 12, 4), (abs(X - 16) < 3) & (abs(Y - 12) < 11)])
def test_occlusion(front):
    back = (abs(X - 16) < 12) & (abs(Y - 12) < 7) & ~front
    masks = Tracker([1, 1]).update(maps_of(back + 0.2 * front, front + 0.2 * back)).masks
    assert holds(masks[0], back)
    assert holds(masks[1], front)


def test_a_copy_of_a_single_object_is_cut_loose_but_not_a_long_or_hidden_body():
    dog = disc(16, 4, 3)
    first, copy = disc(7, 16, 5), disc(25, 16, 4)
    tied = Tracker([1, 1]).update(maps_of(first | copy, dog)).tied[0]
    assert tied[copy].max() < 0.1 < 0.9 < tied[16, 7]
    assert Tracker([2, 1]).update(maps_of(first | copy, dog)).tied[0].min() == 1

    train, post = (abs(X - 16) < 14) & (abs(Y - 16) < 3), (abs(X - 16) < 2) & (Y > 5)
    for maps in (maps_of(train, dog), maps_of(train & ~post, post)):
        assert Tracker([1, 1]).update(maps).tied[0][16, [4, 28]].min() > 0.5


@pytest.mark.parametrize("radius", [1, 3.2], ids=["width", "area"])
@pytest.mark.parametrize("x", [24, 28], ids=["near", "far"])
def test_sizes_that_differ_tenfold(radius, x):
    large, small = disc(11, 12, 10), disc(x, 12, radius)
    masks = Tracker([1, 1]).update(maps_of(large + 0.2 * small, small + 0.1 * large)).masks
    assert holds(masks[0], large)
    assert holds(masks[1], small)


@pytest.mark.parametrize("echo", [0, 0.5], ids=["flat", "copying"])
def test_a_missing_object_gets_free_room_and_is_not_suppressed_without(echo):
    cat = disc(8, 12, 5)
    maps = maps_of(cat, echo * cat)
    regions = Tracker([1, 1]).update(maps)
    assert holds(regions.masks[0], cat)
    assert regions.placed.tolist() == [False, True]
    assert regions.masks[1].sum() > cat.sum() / 2

    regions = Tracker([1, 1], room=False).update(maps)
    assert regions.found.tolist() == [True, False]
    change = edit([[1], [2]], regions, torch.randn(*X.shape, 4).softmax(-1))
    assert (change[..., 2] == 0).all()


@given(arrays(np.float32, (3, 5, 7), elements=st.floats(0, 1, width=32)), st.booleans())
def test_any_maps_give_disjoint_regions(maps, settled):
    regions = Tracker([1, 2, None]).update(maps, settled=settled)
    assert regions.masks.sum(0).max() <= 1
    assert [bool(boxes) for boxes in regions.boxes] == regions.found.tolist()


@given(seeds, st.sampled_from([2.0**-12, 2.0**8]))
def test_the_scale_of_the_maps_does_not_matter(seed, scale):
    maps = maps_of(disc(9, 9, 5), disc(18, 14, 6), seed=seed)
    one, other = (Tracker([1, 1]).update(scaled).masks for scaled in (maps, maps * scale))
    assert np.array_equal(one, other)


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [False, True], ids=["tracked", "each step alone"])
def test_real_stable_diffusion_maps(shared, fresh):
    steps = np.load(shared / "sd14_cross_attention.npz")["maps"][10:26]
    tokens, tracker = layouts.SD14_TOKENS, Tracker([1, 1, 1])
    for P in steps:
        tracker = Tracker([1, 1, 1]) if fresh else tracker
        regions = tracker.update(np.stack([P[..., own].sum(-1) for own in tokens]))
        assert regions.masks.sum(0).max() == 1
        assert not regions.placed.any()

        edited = torch.from_numpy(P) + edit(tokens, regions, torch.from_numpy(P))
        assert edited.isfinite().all()
        untouched = [0, *range(12, 77)]
        assert np.array_equal(edited[..., untouched], P[..., untouched])
        for mask, own in zip(regions.masks, tokens, strict=True):
            assert mask.flat[P[..., own[1]].argmax()]
            rivals = [k for other in tokens if other != own for k in other]
            assert edited[mask][:, rivals].abs().max() < 1e-3 * P[mask][:, rivals].max()


FLICKER = pytest.mark.xfail(reason="doubtful cells come and go: the least IoU is 0.7", strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("evidence", [False, pytest.param(True, marks=FLICKER)])
@pytest.mark.parametrize("track", [True, False])
def test_real_regions_are_steady(shared, track, evidence):
    steps = np.load(shared / "sd14_cross_attention.npz")["maps"][10:26]
    tracker, tokens = Tracker([1, 1, 1], evidence=evidence, track=track), layouts.SD14_TOKENS
    masks = [tracker.update(np.stack([P[..., k].sum(-1) for k in tokens])).masks for P in steps]
    for a, b in pairwise(masks):
        assert ((a & b).sum((1, 2)) / (a | b).sum((1, 2))).min() > 0.75


def test_rounding_does_not_tip_the_regions():
    """A batch rounds otherwise than a single run, so no step may rest on an exact tie."""
    for seed in range(150):
        rng = np.random.default_rng(seed)
        maps = rng.gamma(2, size=(3, 8, 12))
        nudged = maps * (1 + 1e-9 * rng.normal(size=maps.shape))
        one, other = (Tracker([1, 1, 2]).update(m).masks for m in (maps, nudged))
        assert np.array_equal(one, other), seed


def test_a_subject_that_fills_the_frame_is_not_cut_in_two():
    held = disc(16, 9, 3)
    subject = (abs(X - 16) < 11) & (abs(Y - 12) < 11) & ~held
    maps = maps_of(subject * (1.3 - Y / 24) + 0.2 * held, 0.5 * held + 0.1 * subject)
    regions = Tracker([1, 1]).update(maps)
    assert holds(regions.masks[1], held)
    assert layouts.removed(regions, maps)[0][subject].mean() < 0.05


def test_a_quiet_noun_is_there_but_a_vague_one_is_lifted_until_the_layout_settles():
    cat, sign = disc(8, 12, 6), disc(24, 12, 4)
    quiet = Tracker([1, 1]).update(maps_of(cat, sign) * [[[1]], [[0.1]]])
    assert not quiet.missing.any()
    assert not quiet.lift.any()

    maps = maps_of(cat, 0.1 * sign)
    vague = Tracker([1, 1]).update(maps)
    assert vague.missing.tolist() == [False, True]
    assert vague.lift.tolist() == [0, 1]
    assert not Tracker([1, 1]).update(maps, settled=True).lift.any()
    assert not Tracker([1, 1], room=False).update(maps).lift.any()


def missing_in(maps, settled=True):
    return Tracker([1] * len(maps)).update(maps, settled=settled).missing.tolist()


@pytest.mark.parametrize("scale", [2.0**-12, 1])
def test_a_noun_that_only_echoes_the_others_is_missing_once_the_layout_settles(scale):
    cat, dog = disc(8, 12, 5), disc(23, 12, 5)
    maps = scale * maps_of(cat, dog * np.where(Y < 12, 1, 0.4), 0.5 * (cat | dog))
    assert missing_in(maps) == [False, False, True]
    assert not any(missing_in(maps, settled=False))
    assert not Tracker([1] * 3, adapted=True).update(maps, settled=True).missing.any()


def test_look_alikes_and_quiet_nouns_are_no_echoes():
    left, right, ball = disc(6, 8, 5), disc(25, 8, 5), disc(16, 19, 3)
    assert not any(missing_in(maps_of(left | right, left | right, ball)))
    quiet = maps_of(left + 0.15 * right, 0.6 * right) * [[[1]], [[0.15]]]
    assert not any(missing_in(quiet))


@pytest.mark.slow
def test_no_real_object_is_taken_for_missing(shared):
    for P in np.load(shared / "sd14_cross_attention.npz")["maps"][25:48]:
        assert not any(missing_in(np.stack([P[..., k].sum(-1) for k in layouts.SD14_TOKENS])))


def test_without_tracking_each_step_stands_alone():
    first, second = (maps_of(disc(x, 12, 5), disc(31 - x, 12, 5)) for x in (6, 11))
    for track in (False, True):
        tracker, fresh = Tracker([1, 1], track=track), Tracker([1, 1]).update(second)
        tracker.update(first)
        assert np.array_equal(tracker.update(second).masks, fresh.masks) != track


def test_small_pieces_join_the_nearest_box():
    left, crumb, right = disc(6, 12, 4), disc(12, 3, 1), disc(25, 12, 4)
    assert boxes_around(left | crumb | right, 2) == [box_around(left | crumb), box_around(right)]
    assert boxes_around(left & right, 1) == []


@pytest.mark.slow
def test_a_real_capybara_keeps_its_body(shared):
    on_the_sign, found, body_lost = layouts.capybara(shared).values()
    assert on_the_sign >= 0.95
    assert found >= 0.95
    assert body_lost <= 0.02


@pytest.mark.slow
def test_the_layouts_of_photographs(shared):
    lost, found, missing = layouts.coco(shared).values()
    assert lost <= 0.05
    assert found >= 0.85
    assert missing <= 0.02


@pytest.mark.slow
def test_no_real_object_gets_less_attention_than_stock(shared):
    assert layouts.sd14_gains(shared).min() > 1 - 1e-5
