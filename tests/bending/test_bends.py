"""Playing bends, and their files."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from bentwood import BentwoodError, hand_bend, load_bend, train_bend
from bentwood.bending.layers import feature_maps
from tests.fixtures import small

LAYER = "main.4"


@pytest.fixture(scope="module")
def trained():
    return train_bend(small.generator(), small.redness, layer=LAYER, steps=6, sort="width")


def maps(generator, bend, **options):
    with bend.attach(generator.module, **options):
        return feature_maps(generator, LAYER, 0)


def pictures(generator, bend, **options):
    with bend.attach(generator.module, **options):
        return generator.pictures([0, 1])


def test_strength_0_and_detaching_are_bit_identical(generator, trained):
    plain = generator.pictures([0, 1])
    assert not torch.equal(pictures(generator, trained), plain)
    assert torch.equal(pictures(generator, trained, strength=0), plain)
    with pytest.raises(KeyError), trained.attach(generator.module):
        raise KeyError
    assert torch.equal(generator.pictures([0, 1]), plain)
    assert not any(part._forward_hooks for part in generator.module.modules())


@given(st.floats(-2, 2), st.sets(st.integers(0, 11), min_size=1), st.integers(0, 99))
def test_strength_channels_and_mask_multiply(strength, channels, seed):
    generator = small.generator()
    mask = np.random.default_rng(seed).random((8, 8), np.float32)
    expected = feature_maps(generator, LAYER, 0).numpy()
    expected[list(channels)] *= 1 + 2 * strength * mask
    bend = hand_bend(generator, "scale", 3, layer=LAYER)
    got = maps(generator, bend, strength=strength, channels=channels, mask=mask)
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_chain_acts_in_order(generator):
    x = feature_maps(generator, LAYER, 0)
    shift, mirror = (hand_bend(generator, name, layer=LAYER) for name in ("shift", "mirror"))
    assert torch.equal(maps(generator, shift + mirror), x.roll(2, 2).flip(2))
    assert torch.equal(maps(generator, mirror + shift), x.flip(2).roll(2, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"strength": math.nan},
        {"channels": [12]},
        {"channels": [-1]},
        {"channels": []},
        {"mask": np.zeros((4, 4))},
        {"mask": np.full((4, 4), 255)},
        {"mask": "absent.png"},
    ],
)
def test_a_wrong_control_is_refused(generator, trained, options):
    with pytest.raises(BentwoodError):
        maps(generator, trained, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_bend_follows_its_generator_to_another_precision(generator, trained, dtype):
    wanted = pictures(generator, trained)
    generator.module.to(dtype)
    assert (pictures(generator, trained) - wanted).abs().mean() < 0.01


def test_a_bend_works_under_autocast(generator, trained):
    chain = trained + hand_bend(generator, "rotate", 10)
    wanted = pictures(generator, chain)
    with torch.autocast("cpu", torch.bfloat16):
        assert (pictures(generator, chain) - wanted).abs().mean() < 0.01


def test_a_bend_knows_its_generator(generator, trained):
    other = small.generator(seed=1)
    with pytest.raises(BentwoodError, match="another generator"):
        pictures(other, trained)
    with pytest.raises(BentwoodError, match="two generators"):
        trained + hand_bend(other, "invert")
    assert not torch.equal(pictures(other, trained.moved_to(other)), other.pictures([0, 1]))


def test_a_file_holds_a_whole_chain(generator, trained, tmp_path):
    turn = hand_bend(generator, "rotate", 30).adjusted(0.5, [1, 2], np.tri(5))
    chain = trained + turn + trained.adjusted(0.3)
    chain.save(tmp_path / "chain.safetensors")
    loaded = load_bend(tmp_path / "chain.safetensors")
    assert torch.equal(pictures(generator, loaded), pictures(generator, chain))
    assert loaded.stages[0].recipe["targets"] == [{"function": "redness", "weight": 1}]
    assert loaded.stages[0].layer == trained.stages[0].layer


def rewritten(file, **changes):
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata() | changes
    save_file({key: t.clone() for key, t in load_file(file).items()}, file, metadata)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "Cannot read"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4] + b"oops"), "damaged"),
        (lambda file: file.write_bytes(b""), "Cannot read"),
        (lambda file: file.unlink(), "no file"),
        (lambda file: rewritten(file, stages="[]"), "damaged"),
        (lambda file: rewritten(file, version="5"), "upgrade bentwood"),
        (lambda file: rewritten(file, format="pt"), "not a bentwood bend"),
    ],
)
def test_a_bad_file_is_named(trained, tmp_path, spoil, message):
    trained.save(file := tmp_path / "bend.safetensors")
    spoil(file)
    with pytest.raises(BentwoodError, match=message):
        load_bend(file)


def test_saving_never_replaces_another_kind_of_file(trained, tmp_path):
    (file := tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(BentwoodError, match="exists"):
        trained.save(file)
    assert file.read_text() == "mine"
