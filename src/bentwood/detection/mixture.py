"""Group an image's foreground cells into instances, with a mixture of Gaussians.

Each cell has a place and a signature: how its attention divides among the objects. An instance
is compact in place, at a size and slant of its own, and even in signature. So signatures draw
the line where the nouns differ, and shape draws it where both nouns light up both objects.
"""

import numpy as np
from numpy.typing import NDArray

from bentwood.detection.boxes import Map

SIGNATURE_SPREAD = 0.25  # how much a signature varies within one instance
ROUNDNESS = 0.1  # how far each instance's shape is drawn toward a circle
ROUNDS = 10
SEEDINGS = 6


def _seedings(features: Map, weights: Map, count: int) -> Map:
    """(seedings, cells, count) memberships from k-means++ seeds, the same on every call."""
    draws = np.random.default_rng(0).random((count, SEEDINGS, 1))
    nearest = np.ones((SEEDINGS, len(features)))
    distances = []
    for draw in draws:
        odds = np.cumsum(weights * nearest, axis=1)
        seeds = (odds >= draw * odds[:, -1:]).argmax(1)
        distances.append(np.square(features - features[seeds, None]).sum(-1))
        nearest = np.min(distances, axis=0)
    return np.eye(count)[np.argmin(distances, axis=0)]


def _log_likelihoods(places: Map, signatures: Map, weighted: Map) -> Map:
    """Fit the instances to (..., cells, count) weighted memberships, and score every cell."""
    mass = weighted.sum(-2)[..., None, :] + 1e-9
    share = (weighted / mass).swapaxes(-1, -2)
    dy, dx = (places[:, axis, None] - (share @ places[:, axis])[..., None, :] for axis in (0, 1))
    yy, xx, xy = ((weighted * m).sum(-2, keepdims=True) / mass for m in (dy**2, dx**2, dy * dx))
    # A cell has a width, and objects are rounder than a few cells can show.
    floor = 0.25 + ROUNDNESS * (yy + xx)
    yy, xx = yy + floor, xx + floor
    determinant = yy * xx - xy**2
    place = (xx * dy**2 - 2 * xy * dy * dx + yy * dx**2) / determinant
    means = (share @ signatures).swapaxes(-1, -2)
    signature = np.square(means).sum(-2, keepdims=True) - 2 * signatures @ means
    return -0.5 * (np.log(determinant) + place + signature / SIGNATURE_SPREAD**2)


def instances(
    places: Map, signatures: Map, weights: Map, count: int, guesses: list[Map]
) -> NDArray[np.int_]:
    """Label each cell with one of `count` instances. `guesses` are memberships to start from."""
    scale = np.sqrt(np.cov(places.T, aweights=weights, bias=True).trace()) + 1e-9
    features = np.concatenate([places / scale, signatures], axis=1)
    padded = [np.pad(guess, ((0, 0), (0, count - guess.shape[1])))[None] for guess in guesses]
    members = np.concatenate([*padded, _seedings(features, weights, count)])
    for _ in range(ROUNDS):
        scores = _log_likelihoods(places, signatures, members * weights[:, None])
        earlier, members = members, scores == scores.max(-1, keepdims=True)
        if np.array_equal(earlier, members):
            break
    labels = scores[(scores.max(-1) @ weights).argmax()].argmax(-1)
    # Seedings that find the same instances tie, so name each instance after its first cell.
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[inverse]
