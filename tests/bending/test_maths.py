"""Each loss, module and operation against a calculation of its own, gradients included."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from torch import nn
from torch.nn import functional as F

from bentwood import BentwoodError
from bentwood.bending.modules import BendingModule, soft_sort
from bentwood.bending.operations import Operation
from bentwood.training.bends.objectives import great_circle, info_nce
from bentwood.training.bends.regularisers import chequers, lost_structure, mesh


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    weights = randn(*ours.shape)
    gradients = [torch.autograd.grad(y, inputs, weights, retain_graph=True) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@given(st.integers(0, 1000))
def test_great_circle_is_half_the_squared_angle(seed):
    raw = randn(5, 6, seed=seed).requires_grad_()
    a, b = F.normalize(raw).split([3, 2])
    assert_same_with_gradients(great_circle(a, b), (a @ b.T).acos() ** 2 / 2, raw)


def test_great_circle_has_a_gradient_at_both_poles():
    a = torch.tensor([[1.0, 0.0], [-1.0, 0.0]], requires_grad=True)
    distances = great_circle(a, torch.tensor([[1.0, 0.0]]))
    assert distances.flatten().tolist() == pytest.approx([0, math.pi**2 / 2], abs=0.02)
    assert torch.autograd.grad(distances.sum(), a)[0].isfinite().all()


@given(st.integers(0, 1000), st.sampled_from([1, 0.07, 0.001]))
def test_info_nce_is_cross_entropy_against_the_other_pictures(seed, temperature):
    raw = randn(5, 6, seed=seed).requires_grad_()
    q, prompt = F.normalize(raw).split([4, 1])
    logits = torch.stack([torch.cat([prompt, q[:i], q[i + 1 :]]) @ q[i] for i in range(4)])
    expected = F.cross_entropy(logits / temperature, torch.zeros(4, dtype=int), reduction="none")
    assert_same_with_gradients(info_nce(q, prompt, temperature)[:, 0], expected, raw)


def convolve(x, conv):
    kernels, biases = conv.weight.detach().numpy(), conv.bias.detach().numpy()
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1)))
    return (
        np.stack([signal.correlate(padded, k, "valid")[0] for k in kernels]) + biases[:, None, None]
    )


def bitonic(values, rows, steepness):
    """Batcher's network with Cauchy swaps (Petersen et al.), moving each value's row along."""
    values, rows, size = list(values), list(rows), 2
    while size <= len(values):
        gap = size // 2
        while gap:
            for i in range(len(values)):
                if i < i ^ gap:
                    low, high = (i ^ gap, i) if i & size else (i, i ^ gap)
                    stay = 0.5 + math.atan(steepness * (values[high] - values[low])) / math.pi
                    for items in (values, rows):
                        a, b = items[low], items[high]
                        items[low], items[high] = b + stay * (a - b), a + stay * (b - a)
            gap //= 2
        size *= 2
    return np.stack(rows)


def paper_module(module, x, activation, coordinates, sort):
    axes = {"none": [], "width": [2], "height": [1], "both": [2, 1]}[sort]
    for axis, scorer in zip(axes, module.scorers, strict=True):
        scores = convolve(convolve(x, scorer[0]).clip(min=0), scorer[2]).mean((0, 3 - axis))
        x = np.moveaxis(bitonic(scores, np.moveaxis(x, axis, 0), 50), 0, axis)
    down, across = np.mgrid[0 : 1 : x.shape[1] * 1j, 0 : 1 : x.shape[2] * 1j]
    planes = {"x": across, "y": down, "r": np.sqrt((across - 0.5) ** 2 + (down - 0.5) ** 2)}
    x = np.stack([*x, *(planes[name] for name in coordinates if name in planes)])
    hidden = convolve(x, module.first)
    return convolve(np.sin(hidden) if activation == "sine" else hidden.clip(min=0), module.second)


@pytest.mark.parametrize(
    "kind",
    [
        ("relu", "none", "none"),
        ("sine", "xy", "none"),
        ("relu", "xyr", "none"),
        ("relu", "none", "width"),
        ("sine", "none", "height"),
        ("relu", "xy", "both"),
    ],
)
def test_the_papers_modules(kind):
    torch.manual_seed(0)
    module = BendingModule(3, 3, *kind, steepness=50).double()
    x, probe = randn(1, 3, 4, 8).requires_grad_(), randn(3, 4, 8, seed=1)

    def reference():
        return torch.tensor(paper_module(module, x.detach().numpy()[0], *kind))

    y = module(x)[0]
    torch.testing.assert_close(y, reference(), rtol=0, atol=1e-6)
    inputs = [x, *module.parameters()]
    for tensor, gradient in zip(inputs, torch.autograd.grad(y, inputs, probe), strict=True):
        nudge, here = 1e-7 * randn(*tensor.shape, seed=2), reference()
        tensor.data += nudge
        change = ((reference() - here) * probe).sum().item()
        tensor.data -= nudge
        assert (gradient * nudge).sum().item() == pytest.approx(change, rel=1e-3, abs=1e-12)


@given(st.integers(2, 20), st.sampled_from([2, 3]), st.integers(0, 100))
def test_a_steep_sort_of_any_length_is_a_sort(size, dim, seed):
    x, scores = randn(1, 2, size, size, seed=seed), randn(1, size, seed=seed + 1)
    expected = x.index_select(dim, scores[0].argsort())
    torch.testing.assert_close(soft_sort(x, scores, dim, 1e12), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "amounts", "reference"),
    [
        ("ablate", [], lambda x: 0 * x),
        ("scale", [3], lambda x: 3 * x),
        ("invert", [], np.negative),
        ("threshold", [0.3], lambda x: (x > 0.3 * np.mean(x**2) ** 0.5) * np.mean(x**2) ** 0.5),
        ("shift", [0.25, -0.5], lambda x: ndimage.shift(x, (0, -4, 2), order=0, mode="grid-wrap")),
        ("rotate", [90], lambda x: np.rot90(x, axes=(1, 2))),
        ("rotate", [30], lambda x: ndimage.rotate(x, 30, (1, 2), False, order=1, mode="mirror")),
        ("mirror", [], lambda x: x[..., ::-1]),
        ("erode", [2], lambda x: ndimage.grey_erosion(x, (1, 5, 5))),
        ("dilate", [], lambda x: ndimage.grey_dilation(x, (1, 3, 3))),
    ],
)
def test_operations(name, amounts, reference):
    x = randn(2, 3, 8, 8)
    expected = np.stack([reference(one) for one in x.numpy()])
    np.testing.assert_allclose(Operation(name, amounts)(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "amounts"), [("spin", []), ("mirror", [1]), ("erode", [0.5]), ("scale", [math.nan])]
)
def test_a_wrong_operation_is_refused(name, amounts):
    with pytest.raises(BentwoodError):
        Operation(name, amounts)


def test_the_mesh_penalty_tells_a_mesh_from_texture():
    texture = randn(1, 3, 64, 64)
    repeated = texture[..., :4, :4].tile(16, 16)
    assert mesh(repeated, 4) == pytest.approx(repeated.std().item(), rel=0.2)
    assert mesh(texture, 4) < 0.3


def test_which_layers_chequer():
    layers = [nn.ConvTranspose2d(1, 1, 4, 2), nn.PixelShuffle(2), nn.ConvTranspose2d(1, 1, 4)]
    assert list(map(chequers, [*layers, nn.Upsample(2)])) == [True, True, False, False]


def test_structure_is_about_edges_and_not_colours():
    square = F.pad(torch.ones(1, 3, 20, 20), (4, 40, 4, 40))
    assert lost_structure(0.8 - 0.5 * square, square) < 1e-4
    assert lost_structure(square.flip(2, 3), square) > 0.9
