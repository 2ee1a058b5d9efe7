"""Generators, their layers, and critics."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

from bentwood import BentwoodError, Critic, Generator, hand_bend, list_layers, load_generator
from bentwood.bending.layers import find_layer, first_convolution
from bentwood.models import WEIGHTS
from bentwood.models.lightweight_gan import LightweightGAN
from tests.fixtures import foreign, small


def as_trainer_saves(network, file):
    state = network.state_dict()
    others = {f"GE.{key}": torch.zeros_like(value) for key, value in state.items()}
    own = {f"G.{key}": value for key, value in state.items()}
    torch.save(
        {"GAN": own | others | {"D.head": torch.ones(1), "D_aug.D.head": torch.ones(1)}}, file
    )
    return file


def oracle(blur, **options):
    module = foreign.oracle()
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        if not blur:
            patch.setattr(module, "Blur", nn.Identity)
        network = module.Generator(**options)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1 or len(weight) == 1)
        for part in network.modules():
            part.momentum = 1
        network(torch.randn(2, options.get("latent_dim", 256)))
    return network.eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blur", "options"),
    [
        (False, {"image_size": 512, "attn_res_layers": [32]}),
        (True, {"image_size": 128, "latent_dim": 32, "fmap_max": 64, "attn_res_layers": [32, 64]}),
        (True, {"image_size": 1024, "latent_dim": 16, "fmap_max": 16, "transparent": True}),
        (False, {"image_size": 32, "latent_dim": 16, "fmap_max": 32, "greyscale": True}),
    ],
)
def test_the_lightweight_gan_matches_its_oracle(tmp_path, blur, options):
    reference = oracle(blur, **options)
    ours = load_generator(as_trainer_saves(reference, tmp_path / "model.pt"), device="cpu")
    z = ours.latents(1)
    with torch.no_grad():
        assert reference(z).std() > 0.05
        torch.testing.assert_close(ours.module(z), reference(z), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_with_the_butterfly_models_keys_loads(shared, tmp_path):
    keys = json.loads((shared / "butterfly_keys.json").read_text())
    torch.save({"GAN": {f"G.{k}": torch.ones(v) for k, v in keys.items()}}, tmp_path / "model.pt")
    generator = load_generator(tmp_path, device="cpu")
    assert {key: list(t.shape) for key, t in generator.module.state_dict().items()} == keys
    assert first_convolution(generator, 1 / 2).name == "layers.5.0.2"
    assert first_convolution(generator, 1 / 8).name == "layers.3.0.2"
    assert find_layer(generator, None).name == "layers.3.0"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("layers.1.0.3.bias"), "lacks layers.1.0.3.bias"),
        (lambda state: state.update(stray=torch.ones(1)), "unknown stray"),
        (lambda state: state.update({"layers.0.0.4.running_mean": torch.ones(1)}), "0.21"),
        (lambda state: state.update({"layers.0.0.0.net.0.weight": torch.ones(1)}), "1.0"),
        (lambda state: state.update({"out_conv.bias": torch.ones(9)}), "Cannot load"),
        (lambda state: state.update(code=nn.ReLU()), "Cannot load"),
        (dict.clear, "not a lightweight-GAN"),
    ],
)
def test_loading_is_strict(tmp_path, change, message):
    state = dict(LightweightGAN(8, [8, 4]).state_dict())
    change(state)
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(BentwoodError, match=message):
        load_generator(tmp_path / "model.pt")


def test_the_builtin_generator_draws_what_its_recipe_teaches():
    from recipes import wings

    assert (WEIGHTS / "butterflies.safetensors").stat().st_size < 8e6
    torch.manual_seed(0)
    z = torch.randn(8, wings.LATENT)
    with torch.no_grad():
        drawn = load_generator("builtin", device="cpu").module(z)
    assert (drawn - wings.draw(z)).abs().mean() < 0.4 * (drawn.roll(1, 0) - drawn).abs().mean()


def test_a_seed_gives_one_picture_and_leaves_the_callers_randomness(generator):
    state = torch.get_rng_state()
    assert torch.equal(generator.pictures([4, 5])[1], generator.pictures([5])[0])
    assert not torch.equal(*generator.pictures([4, 5]))
    assert torch.equal(state, torch.get_rng_state())


def test_layers_are_listed_with_their_shapes(generator):
    shapes = {layer.name: layer.shape for layer in list_layers(generator)}
    assert shapes["main.0"] == (16, 4, 4)
    assert shapes["main.10"] == (3, 32, 32)
    assert find_layer(generator, None).name == "main.9"
    with pytest.raises(BentwoodError, match=r"nearest are 'main\.7'"):
        find_layer(generator, "mian.7")


class Odd(nn.Module):
    """Keyword inputs, a vector, tokens, a tuple, a layer that never runs, and a dict of grey."""

    def __init__(self):
        super().__init__()
        self.vector, self.unused = nn.Linear(4, 64), nn.Linear(1, 1)
        self.tokens = nn.GRU(4, 4, batch_first=True)

    def forward(self, z, label):
        tokens, _ = self.tokens(self.vector(z + label[:, None]).view(-1, 16, 4))
        return {"sample": tokens.view(-1, 1, 8, 8)}


def test_any_module_can_be_bent():
    generator = Generator(Odd(), lambda n: {"z": torch.randn(n, 4), "label": torch.arange(n)})
    shapes = {layer.name: layer.shape for layer in list_layers(generator)}
    assert shapes == {"vector": (64, 1, 1), "tokens": (4, 4, 4)}
    plain = generator.pictures([0])
    with hand_bend(generator, "invert", layer="tokens").attach(generator):
        torch.testing.assert_close(generator.pictures([0]), 1 - plain)
    with pytest.raises(BentwoodError, match="never called"):
        hand_bend(generator, "invert", layer="unused")
    with pytest.raises(BentwoodError, match="one pixel"):
        hand_bend(generator, "rotate", layer="vector")


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_critic_agrees_with_its_own_library(tmp_path, kind):
    folder = small.save_critic(tmp_path, kind)
    critic = Critic(folder, device="cpu", dtype="fp32")
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)
    padding = "max_length" if kind == "Siglip" else False
    expected = transformers.AutoModel.from_pretrained(folder)(
        input_ids=critic.tokenizer(["a red cat"], padding=padding, return_tensors="pt").input_ids,
        **processor(Image.fromarray(pixels), return_tensors="pt"),
    )
    picture = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    torch.testing.assert_close(critic.pictures(picture), expected.image_embeds)
    torch.testing.assert_close(critic.texts(["A red cat"]), expected.text_embeds)
    with pytest.raises(BentwoodError, match="tokens"):
        critic.texts(["cat " * 40])
