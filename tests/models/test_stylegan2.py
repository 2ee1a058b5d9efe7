"""StyleGAN2's files and generator. `test_stylegan2_oracle.py` compares them with NVIDIA's code."""

import io
import os
import pickle
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from bentwood import BentwoodError, Generator, animate, hand_bend, load_generator, train_bend
from bentwood.bending.layers import find_layer
from bentwood.media.images import image_settings
from bentwood.models.stylegan2 import Upsampling
from tests.fixtures import stylegan
from tests.fixtures.small import redness
from tests.fixtures.stylegan import Call, dump, persistent, torch_network


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return stylegan.tensorflow_pickle(tmp_path_factory.mktemp("stylegan") / "faces.pkl")


def load(file, **options):
    return load_generator(file, device="cpu", **options)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_small_network_gives_what_the_equations_do(tmp_path, protocol):
    content = {"G": None, "G_ema": torch_network(), "training_set_kwargs": stylegan.EasyDict(a=1)}
    generator = load(dump(content, tmp_path / "g.pkl", protocol))
    expected = 2**0.5 * ndimage.convolve(np.eye(4), np.ones((3, 3)), mode="constant") / 3
    image = generator.module(generator.latents(1)).detach()
    assert np.allclose(image, np.broadcast_to(expected, (1, 3, 4, 4)), atol=1e-6)


@pytest.mark.parametrize("protocol", [4, 5])
def test_arrays_read_alike_in_every_protocol_and_order(file, tmp_path, protocol):
    found = {name: np.array(value, order="F") for name, value in stylegan.variables().items()}
    other = dump(stylegan.tensorflow_network(found), tmp_path / "gs.pkl", protocol)
    assert torch.allclose(load(other).pictures([0]), load(file).pictures([0]), atol=1e-5)


def test_a_progressively_grown_network_uses_its_last_output(tmp_path):
    found = stylegan.variables(architecture="orig")
    grown = {name.replace("32x32/ToRGB", "ToRGB_lod0"): value for name, value in found.items()}
    grown |= {"synthesis/ToRGB_lod1/bias": np.ones(3, "f4"), "synthesis/lod": np.float32(0)}
    files = (dump(stylegan.tensorflow_network(v), tmp_path / "g.pkl") for v in (found, grown))
    assert torch.equal(*(load(file).pictures([0]) for file in files))


def test_upsampling_is_zeros_between_pixels_and_then_convolutions():
    x, kernel = np.random.default_rng(0).normal(size=(2, 3, 3))
    taps, spread = np.array([1.0, 3, 3, 1]), np.zeros((6, 6))
    spread[::2, ::2] = x
    smooth = signal.convolve2d(spread, np.outer(taps, taps) / 16)
    layer, maps = Upsampling(torch.tensor(taps)), torch.tensor(x)[None, None]
    assert np.allclose(layer.doubled(maps)[0, 0], smooth[1:7, 1:7])
    convolved = layer.doubled(maps, torch.tensor(kernel)[None, None])[0, 0]
    assert np.allclose(convolved, signal.convolve2d(smooth, kernel)[2:8, 2:8])


class Nested:
    """A tensor's storage, whose own pickle is `content`."""

    def __init__(self, content):
        self.content = content

    def __reduce__(self):
        torch.save(self.content, inner := io.BytesIO(), _use_new_zipfile_serialization=False)
        return torch.storage._load_from_bytes, (inner.getvalue(),)


@pytest.mark.parametrize(
    "extra",
    [
        lambda marker: Call(os.mkdir, marker),
        lambda marker: Call(exec, f"open({marker!r}, 'w')"),
        lambda marker: Nested(Call(os.mkdir, marker)),
        lambda marker: Call(pickle.loads, pickle.dumps(Call(os.mkdir, marker))),
        lambda marker: np.array([Call(os.mkdir, marker)], object),
    ],
)
def test_a_pickle_that_names_other_code_is_refused_unrun(tmp_path, extra):
    marker = tmp_path / "marker"
    pickle.loads(pickle.dumps(extra(str(marker))))  # the usual way of loading does run it
    marker.rename(tmp_path / "ran")
    file = dump({"G_ema": torch_network(), "D": extra(str(marker))}, tmp_path / "g.pkl")
    with pytest.raises(BentwoodError, match=r"This pickle names .* not run"):
        load(file)
    assert not marker.exists()


def test_the_source_text_is_not_run(tmp_path):
    network = torch_network(f"open({str(tmp_path / 'marker')!r}, 'w')")
    assert load(dump({"G_ema": network}, tmp_path / "g.pkl")).images([0])[0].size == (4, 4)
    assert not (tmp_path / "marker").exists()


def test_other_files_are_named_for_what_they_are(file, tmp_path):
    found = stylegan.variables()
    first = {name.replace("mod_", "StyleMod/"): value for name, value in found.items()}
    third = persistent({"synthesis": persistent({"input": persistent()})})
    del found["synthesis/8x8/Conv1/bias"]
    for content, message in [
        ({"G_ema": third}, "a StyleGAN3 generator.*factory"),
        (stylegan.tensorflow_network(first), "the first StyleGAN"),
        (stylegan.tensorflow_network(found), "without 'synthesis.b8.conv1.bias'"),
        (torch_network(gate=torch.ones(1)), "unknown 'synthesis.b4.gate'"),
        (persistent(), "another network"),
        ([1, 2], "no network"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            load(dump(content, tmp_path / "other.pkl"))
    for content in (file.read_bytes()[:5000], b"<html>Quota exceeded</html>", b""):
        (tmp_path / "other.pkl").write_bytes(content)
        with pytest.raises(BentwoodError, match="Cannot load the generator"):
            load(tmp_path / "other.pkl")
    with pytest.raises(BentwoodError, match="does not exist"):
        load("absent.pkl")


def test_truncation_moves_toward_the_average(file):
    average = torch.tensor(stylegan.variables()["dlatent_avg"])
    styles = {}
    for psi in (1, 0.5, 0):
        torch.manual_seed(3)
        styles[psi] = load(file, truncation=psi).latents(2)
    assert torch.allclose(styles[0], average.expand(2, 8, -1))
    assert torch.allclose(styles[0.5], (styles[1] + average) / 2, atol=1e-6)
    assert not torch.equal(load(file).latents(2), load(file).latents(2))


def test_labels_and_options_that_do_not_apply(file, tmp_path):
    classes = stylegan.tensorflow_pickle(tmp_path / "classes.pkl", 8, classes=3)
    each = [load(classes, label=label).pictures(range(12)) for label in range(3)]
    matches = torch.stack(each).eq(load(classes).pictures(range(12))).flatten(2).all(2)
    assert matches.sum(0).eq(1).all()
    assert matches.any(1).all()
    for name, options, message in [
        (classes, {"label": 3}, "from 0 to 2"),
        (file, {"label": 0}, "no classes"),
        (file, {"truncation": float("nan")}, "such as 0.7"),
        ("builtin", {"truncation": 0.7}, "for a StyleGAN2"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            load(name, **options)


def test_nothing_passes_around_the_default_layer(file):
    """With one style after it, the seeds differ only in what comes through or around it."""
    generator = load(file)
    assert find_layer(generator, None).name == "b16"
    w = generator.latents(2)
    w[1, 5:] = w[0, 5:]
    with hand_bend(generator, "ablate").attach(generator):
        assert torch.allclose(*generator.module(w), atol=1e-6)
    with hand_bend(generator, "ablate", layer="b16.conv1").attach(generator):
        assert not torch.allclose(*generator.module(w), atol=0.01)


def test_in_a_factorys_network_the_default_layer_comes_before_the_rgb_output():
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.torgb = torch.nn.Conv2d(8, 8, 1), torch.nn.Conv2d(8, 3, 1)

        def forward(self, given):
            x, image = (maps.repeat(1, 1, 2, 2) for maps in given)
            return (x := self.conv(x)), image + self.torgb(x)

    module = torch.nn.Sequential(Block(), Block())
    module.register_forward_hook(lambda _, __, output: output[1])
    generator = Generator(module, lambda n: [(torch.randn(n, 8, 4, 4), torch.zeros(n, 3, 4, 4))])
    with hand_bend(generator, "ablate").attach(generator):
        assert torch.equal(*generator.pictures([0, 1]))


def test_training_changes_the_rgb_skip_path(file):
    generator = load(file)
    bend, before = train_bend(generator, redness, steps=6, hidden=8), generator.pictures(range(4))
    with bend.attach(generator, channels=range(stylegan.WIDTH, stylegan.WIDTH + 3)):
        assert redness(generator.pictures(range(4))) < redness(before) - 0.01


def test_a_loop_runs_through_w(file, tmp_path):
    """Its four keys span three dimensions of W, which a path through Z would leave."""
    generator, seen = load(file), []
    bend = hand_bend(generator, "mirror")
    with generator.module.register_forward_pre_hook(lambda _, given: seen.append(given[0][0, 0])):
        out = animate(generator, bend, tmp_path / "loop.mp4", seconds=1, fps=16)
    assert torch.linalg.matrix_rank(torch.stack(seen) - seen[0], rtol=1e-4) == 3
    with av.open(out) as video:
        assert '"truncation": 1.0' in video.metadata["comment"]


def test_the_commands(file, cli):
    named = "--generator", file, "--truncation", 0.5
    (sheet, _), _ = cli("bend", "render", *named, "--op", "mirror", "--save", "m.safetensors")
    assert image_settings(Path(sheet))["truncation"] == 0.5
    (sheet,), _ = cli("bend", "render", "m.safetensors", "--truncation", 0.7, "--count", 1)
    assert image_settings(Path(sheet))["truncation"] == 0.7
    _, error = cli("bend", "layers", "--model", "builtin", "--truncation", 0.7, code=1)
    assert "StyleGAN2" in error
