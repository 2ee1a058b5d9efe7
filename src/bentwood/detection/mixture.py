"""Group an image's foreground cells into instances, with a mixture of Gaussians.

Each cell has a place and a signature: how its attention divides among the objects. An instance
is compact in place, at a size and slant of its own, and even in signature. So signatures draw
the line where the nouns differ, and shape draws it where both nouns light up both objects.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from bentwood.detection.boxes import Map, Mask

SIGNATURE_SPREAD = 0.25  # how much a signature varies within one instance
ROUNDNESS = 0.1  # how far each instance's shape is drawn toward a circle
ROUNDS = 10
SEEDINGS = 6


@cache
def _draws(count: int) -> Map:
    return np.random.default_rng(0).random((count, SEEDINGS, 1))


def _seedings(features: Map, weights: Map, count: int) -> Mask:
    """(seedings, count, cells) memberships from k-means++ seeds, the same on every call."""
    nearest, distances = np.ones((SEEDINGS, features.shape[1])), []
    for draw in _draws(count):
        odds = np.cumsum(weights * nearest, axis=1)
        seeds = (odds >= draw * odds[:, -1:]).argmax(1)
        distances.append(np.square(features[:, None] - features[:, seeds, None]).sum(0))
        nearest = np.min(distances, axis=0)
    return np.argmin(distances, axis=0)[:, None] == np.arange(count)[:, None]


def _log_likelihoods(terms: Map, weighted: Map) -> Map:
    """Fit an instance to each row of (instances, cells) weighted memberships; score every cell.

    `terms` are each cell's 1, y, x, yy, xx, xy and signature. A score is linear in them.
    """
    sums = terms @ weighted.T
    _, y, x, yy, xx, xy, *signature = means = sums / (sums[0] + 1e-9)
    yy, xx, xy = yy - y * y, xx - x * x, xy - y * x
    # A cell has a width, and objects are rounder than a few cells can show.
    floor = 0.25 + ROUNDNESS * (yy + xx)
    determinant = (yy + floor) * (xx + floor) - xy**2
    a, b, c = (xx + floor) / determinant, (yy + floor) / determinant, -xy / determinant  # inverse
    dy, dx, pull = a * y + c * x, b * x + c * y, means[-len(signature) :] / SIGNATURE_SPREAD**2
    constant = np.log(determinant) + y * dy + x * dx + (pull * signature).sum(0)
    return np.array([-constant / 2, dy, dx, -a / 2, -b / 2, -c, *pull]).T @ terms


def instances(
    places: Map, signatures: Map, weights: Map, count: int, guesses: list[Map]
) -> NDArray[np.int_]:
    """Label each cell with one of `count` instances. `guesses` are memberships to start from."""
    y, x = offsets = (places - weights @ places / weights.sum()).T
    scale = np.sqrt((y * y + x * x) @ weights / weights.sum()) + 1e-9
    terms = np.array([np.ones_like(y), y, x, y * y, x * x, y * x, *signatures.T])
    members = np.zeros((len(guesses) + SEEDINGS, count, len(places)), bool)
    for start, guess in zip(members, guesses, strict=False):
        start[: guess.shape[1]] = guess.T
    members[len(guesses) :] = _seedings(np.array([*offsets / scale, *signatures.T]), weights, count)
    for _ in range(ROUNDS):
        weighted = (members * weights).reshape(-1, len(places))
        scores = _log_likelihoods(terms, weighted).reshape(members.shape)
        best = scores.max(1, keepdims=True)
        earlier, members = members, scores == best
        if np.array_equal(earlier, members):
            break
    labels = scores[(best @ weights).argmax()].argmax(0)
    # Seedings that find the same instances tie, so name each instance after its first cell.
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[inverse]
