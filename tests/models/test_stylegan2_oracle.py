"""StyleGAN2 against NVIDIA's own code, which is non-commercial and so is not kept here.

BENTWOOD_STYLEGAN3 names a checkout of github.com/NVlabs/stylegan3.
"""

import os
import pickle
import re
import sys
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from bentwood import BentwoodError, animate, hand_bend, load_generator, train_bend
from bentwood.bending.layers import find_layer
from tests.fixtures import stylegan
from tests.fixtures.inputs import ROOT
from tests.fixtures.small import redness

FOLDER = os.environ.get("BENTWOOD_STYLEGAN3")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOLDER, reason="BENTWOOD_STYLEGAN3 names no checkout of stylegan3"),
]
SMALL = {"z_dim": 16, "c_dim": 0, "w_dim": 12, "img_resolution": 32, "img_channels": 3}
SMALL |= {"channel_base": 256, "channel_max": 24}
ACTIVATIONS = "linear relu tanh sigmoid elu selu softplus swish".split()


@pytest.fixture(scope="module")
def nvidia():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        patch.setitem(sys.modules, "pkg_resources", mock.Mock(parse_version=str))
        names = "legacy", "training.networks_stylegan2", "training.networks_stylegan3"
        legacy, second, third = map(import_module, names)
        augment = import_module("training.augment").AugmentPipe()
        yield SimpleNamespace(legacy=legacy, second=second, third=third, augment=augment)


def snapshot(nvidia, network, file, protocol=3):
    """As training writes it. The weights that start at zero are given values."""
    with torch.no_grad():
        for name, weight in network.state_dict().items():
            if name.endswith(("bias", "noise_strength", "w_avg")):
                weight += (20 if re.match(r"mapping\.fc", name) else 0.3) * torch.randn_like(weight)
    critic = nvidia.second.Discriminator(0, 8, 3, channel_base=32)
    content = {"G": nvidia.second.Generator(**SMALL), "D": critic, "G_ema": network.eval()}
    content |= {"augment_pipe": nvidia.augment, "training_set_kwargs": {"path": "faces.zip"}}
    file.write_bytes(pickle.dumps(content, protocol))
    return file


def check(network, file):
    """Seeds, as NVIDIA's `gen_images.py` samples them; and a batch with a W for each layer."""
    network.to(memory_format=torch.contiguous_format)  # or its gradient is wrong on a CPU
    label = network.c_dim - 1 if network.c_dim else None
    labels, errors = torch.eye(network.c_dim or 1)[-1:, : network.c_dim], []
    for seed, psi in enumerate((1, 0.7, -0.5)):
        ours = load_generator(file, device="cpu", truncation=psi, label=label)
        z = torch.from_numpy(np.random.RandomState(seed).randn(1, network.z_dim))
        expected = network(z, labels, truncation_psi=psi, noise_mode="const")
        if network.img_channels != 4:
            errors.append(2 * ours.sample(seed) - 1 - expected)
    w = torch.randn(3, network.num_ws, network.w_dim, requires_grad=True)
    images = ours.module(w), network.synthesis(w, noise_mode="const")
    assert images[1].std() > 0.01
    worst = max(error.abs().max().item() for error in [*errors, images[0] - images[1]])
    print(f"largest error {worst:.1e}")
    assert worst < 1e-4
    found, expected = (torch.autograd.grad(image.square().mean(), w)[0] for image in images)
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    "options",
    [
        *({"architecture": name} for name in ("skip", "orig", "resnet")),
        *({"architecture": name, "conv_clamp": 0.8} for name in ("skip", "resnet")),
        *({"activation": name, "mapping_kwargs": {"activation": name}} for name in ACTIVATIONS),
        *({"resample_filter": f} for f in ([1, 1], [1, 2, 1], [1, 2, 5, 1], [*range(1, 9)])),
        *({"img_channels": count} for count in (1, 4)),
        {"conv_clamp": None, "num_fp16_res": 0},
        {"use_noise": False},
        {"kernel_size": 5},
        {"fp16_channels_last": True},
        {"img_resolution": 4},
        {"img_resolution": 256, "channel_base": 1024},
        {"c_dim": 5},
        {"c_dim": 5, "z_dim": 0},
        {"c_dim": 3, "mapping_kwargs": {"embed_features": 7, "layer_features": 9}},
        {"mapping_kwargs": {"num_layers": 2, "lr_multiplier": 0.1}},
    ],
    ids=str,
)
def test_it_matches_the_oracle(nvidia, tmp_path, options):
    torch.manual_seed(0)
    network = nvidia.second.Generator(**SMALL | options)
    check(network, snapshot(nvidia, network, tmp_path / "g.pkl", 3 + len(str(options)) % 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"architecture": "orig"},
        {"architecture": "resnet", "conv_clamp": 1},
        {"label_size": 4, "mapping_lrmul": 0.02, "resample_kernel": [1, 2, 1]},
        {"nonlinearity": "relu", "mapping_nonlinearity": "swish"},
    ],
    ids=str,
)
def test_tensorflow_files_match_the_oracles_conversion(nvidia, tmp_path, options):
    found = stylegan.variables(32, options.get("architecture", "skip"), options.get("label_size"))
    file = stylegan.dump(stylegan.tensorflow_network(found, **options), tmp_path / "g.pkl")

    def stub(network):
        parts = {name: stub(part) for name, part in network.components.items()}
        return SimpleNamespace(**vars(network) | {"components": parts})

    given = stub(stylegan.tensorflow_network(found, **options))
    check(nvidia.legacy.convert_tf_generator(given), file)


def test_the_documented_factory_bends_stylegan3(nvidia, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = nvidia.third.Generator(**SMALL, num_layers=6)
    file = snapshot(nvidia, network, tmp_path / "stylegan3-t-ffhq-1024x1024.pkl")
    with pytest.raises(BentwoodError, match="StyleGAN3"):
        load_generator(file)
    page, names = (ROOT / "docs/bending.md").read_text(), {}
    exec(re.search(r"### StyleGAN3.*?```py\n(.*?)```", page, re.DOTALL)[1], names)
    generator = names["stylegan3"]()
    assert find_layer(generator, None).name.startswith("L")
    bend, before = train_bend(generator, redness, steps=6, hidden=8), generator.pictures(range(4))
    with bend.attach(generator):
        assert redness(generator.pictures(range(4))) < redness(before)
    assert animate(generator, hand_bend(generator, "mirror"), "loop.gif", seconds=0.2).exists()
