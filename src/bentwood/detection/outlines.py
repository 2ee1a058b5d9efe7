"""Carry coarse regions over to an image's own edges."""

from typing import Any

import numpy as np
import torch
from kornia.filters import guided_blur
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from bentwood.detection.boxes import Map, Mask
from bentwood.media.images import resized

SIDE = 160  # the longest side at which regions are spread
REACH = 2.0  # in cells: how far a region spreads over even colour
SLACK = 0.8  # in cells: how far off a coarse mask may be
DOUBT = 0.1  # the odds of background in the middle of a coarse mask
BINS, ROUNDS = 12, 4


def _laplacian(pixels: Map) -> sparse.csc_array:
    """Of the graph of neighbouring pixels, whose ties weaken with their difference in colour."""
    ids = np.arange(pixels[..., 0].size).reshape(pixels.shape[:2])
    first = np.concatenate([ids[:-1].ravel(), ids[:, :-1].ravel()])
    second = np.concatenate([ids[1:].ravel(), ids[:, 1:].ravel()])
    colours = pixels.reshape(ids.size, -1)
    steps = np.square(colours[first] - colours[second]).sum(1)
    ties = np.exp(-steps / (0.5 * steps.mean() + 1e-12)) + 1e-3
    graph = sparse.coo_array((ties, (first, second)), shape=(ids.size, ids.size))
    return sparse.csgraph.laplacian(graph + graph.T).tocsc()


def _likelihoods(pixels: Map, shares: Mask) -> Map:
    """How usual each pixel's colour is in each of the (regions, height, width)."""
    bins: Any = tuple((pixels * (BINS - 1)).round().astype(int).reshape(-1, 3).T)
    counts = np.zeros((len(shares), BINS, BINS, BINS))
    for histogram, share in zip(counts, shares, strict=True):
        np.add.at(histogram, bins, share.ravel())
    counts = ndimage.gaussian_filter(counts, (0, 0.7, 0.7, 0.7))
    usual = counts / (counts.sum((1, 2, 3), keepdims=True) + 1e-12) + 1e-6
    return usual[:, *bins].reshape(shares.shape)


def _spread(coarse: Map, pixels: Map, cell: float) -> Map:
    laplacian = _laplacian(pixels)
    ones = sparse.eye_array(laplacian.shape[0], format="csc")
    walker = splu(ones + (REACH * cell) ** 2 * laplacian)
    # Attention gathers at an image's rim, so what lies beyond it counts as background.
    objects = ndimage.gaussian_filter(coarse[:-1], (0, SLACK * cell, SLACK * cell), mode="constant")
    nearby, shares = np.array([*objects, 1 + DOUBT - objects.sum(0)]), coarse
    for _ in range(ROUNDS):
        priors = nearby * _likelihoods(pixels, shares == shares.max(0))
        priors = (priors / priors.sum(0)).reshape(len(coarse), -1)
        shares = walker.solve(priors.T).T.reshape(coarse.shape)
    return shares


def outlines(masks: Mask, image: Tensor) -> Tensor:
    """Soft (objects, height, width) masks on a (3, height, width) image. They sum to 1 at most.

    Each region, and the background, spreads as in Grady's random walker, from priors of place and
    colour. A guided filter then fits the result to the image's full resolution.
    """
    image = image.detach().float().cpu().nan_to_num().clamp(0, 1)[None]
    size = image.shape[2:]
    small = [max(2, round(side * min(1, SIDE / max(size)))) for side in size]
    coarse = resized(torch.from_numpy(np.array([*masks, ~masks.any(0)]))[None].float(), small)[0]
    pixels = resized(image, small)[0].movedim(0, -1).double().numpy()
    spread = _spread(coarse.double().numpy(), pixels, small[0] / masks.shape[1])
    shares = resized(torch.from_numpy(spread).float()[None], size)
    labels = (shares == shares.amax(1, keepdim=True)).float()
    radius = min(max(1, round(max(size) / SIDE)), min(size) - 1)
    soft = guided_blur(image, labels, 2 * radius + 1, 1e-3)[0].clamp(0, 1)
    soft = torch.where(soft < 0.02, 0, soft)
    return (soft / soft.sum(0).clamp(min=1e-6))[:-1]
