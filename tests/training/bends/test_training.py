"""train_bend."""

import itertools
import math
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from bentwood import BentwoodError, Critic, Generator, load_bend, load_generator, train_bend
from bentwood.training.bends.objectives import Objective, read_targets
from tests.fixtures import small
from tests.fixtures.probes import refused


def weights(bend):
    return torch.cat([t.flatten() for t in bend.stages[0].edit.state_dict().values()])


@pytest.fixture(scope="module")
def critic(clip):
    return Critic(clip, device="cpu", dtype="fp32")


def stop_at(step):
    def on_step(now):
        if now.done == step:
            raise KeyboardInterrupt

    return on_step


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.slow
def test_training_lowers_a_loss_on_unseen_seeds(generator, dtype):
    generator.module.to(dtype)
    before = small.redness(generator.pictures(range(4)))
    with torch.no_grad():
        bend = train_bend(generator, small.redness, steps=30)
    with bend.attach(generator):
        assert small.redness(generator.pictures(range(4))) < before - 0.05


def test_a_text_attracts_and_a_negative_one_repels(generator, critic):
    def cosines(**options):
        with train_bend(generator, "a cat", critic=critic, steps=25, **options).attach(generator):
            return (critic.pictures(generator.pictures(range(4))) @ texts.T).mean(0)

    texts = critic.texts(["a cat", "blue pears"])
    unbent = (critic.pictures(generator.pictures(range(4))) @ texts.T).mean(0)
    plain, with_negative = cosines(), cosines(negative=("blue pears", 1))
    assert plain[0] > unbent[0] + 0.02
    assert with_negative[1] < plain[1] - 0.02


def test_weights_are_shares_of_the_positive_total(critic):
    red = Image.new("RGB", (32, 32), "red")
    targets = read_targets([("a cat", 3), red], negative="a dog")
    q = F.normalize(torch.randn(2, len(critic.texts(["a cat"])[0])))
    pixels = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 32, 32)
    ends = torch.cat([critic.texts(["a cat", "a dog"]), critic.pictures(pixels)])
    cat, dog, picture = ((q @ ends.T).acos() ** 2 / 2).mean(0)
    expected = (3 * cat + picture - 0.5 * dog) / 4
    torch.testing.assert_close(Objective(targets, critic).distance(q), expected)


def test_a_text_may_hold_weights_unless_it_is_given_one():
    targets = read_targets(["moss::3 | rust::1", ("a::b", 2)], negative="text | logo::2")
    pairs = [("moss", 3), ("rust", 1), ("a::b", 2), ("text", -0.5), ("logo", -2)]
    assert [(target.what, target.weight) for target in targets] == pairs


def test_the_paper_preset_is_adam_on_a_module_that_replaces_the_activation():
    """The same latent for every picture, so that a plain loop sees the same batches."""
    z = torch.randn(1, 8, 1, 1, generator=torch.Generator().manual_seed(0))
    generator = Generator(small.network().eval(), lambda n: z.expand(n, -1, -1, -1))
    bend = train_bend(generator, small.redness, preset="paper", steps=5, seed=3)
    recipe = bend.stages[0].recipe
    assert [recipe[key] for key in ("batch", "steepness", "temperature")] == [16, 50, 0.001]

    torch.manual_seed(3)
    module = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))
    main, adam = generator.module.main, torch.optim.Adam(module.parameters(), 1e-3)
    for _ in range(5):
        adam.zero_grad()
        small.redness((main[8:](module(main[:8](z))) + 1) / 2).backward()
        adam.step()
    expected = nn.utils.parameters_to_vector(module.parameters())
    torch.testing.assert_close(weights(bend), expected, rtol=0, atol=1e-5)


def test_drawing_again_to_save_memory_changes_nothing(generator, critic, monkeypatch):
    kept = train_bend(generator, "a cat", critic=critic, steps=3)
    monkeypatch.setattr("bentwood.training.bends.step.KEPT_PIXELS", 1)
    again = train_bend(generator, "a cat", critic=critic, steps=3)
    torch.testing.assert_close(weights(again), weights(kept))


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"sort": "width", "coordinates": "xyr"}])
@pytest.mark.slow
def test_a_large_layer_learns_the_same_in_bf16(clip, options):
    generator, losses = load_generator("builtin", device="cpu"), []
    options = options | {"critic": clip, "layer": "layers.4.0", "steps": 3, "batch": 2, "hidden": 8}
    for dtype in ("fp32", "bf16"):
        bend = train_bend(generator, "a cat", dtype=dtype, on_step=losses.append, **options)
        assert weights(bend).dtype == torch.float32
    exact, quick = torch.tensor([now.loss for now in losses]).chunk(2)
    torch.testing.assert_close(quick, exact, rtol=0.02, atol=0)


def test_training_leaves_the_generator_and_the_random_state(generator, critic):
    module = generator.module
    module.main[1].eval()
    module.main[0].bias.requires_grad_(False)

    def flags():
        modes = [(part.training, len(part._forward_hooks)) for part in module.modules()]
        return modes, [(weight.requires_grad, weight.grad) for weight in module.parameters()]

    before = flags(), deepcopy(module.state_dict()), torch.get_rng_state()
    train_bend(generator, "a cat", critic=critic, steps=2)
    assert flags() == before[0]
    torch.testing.assert_close(
        (module.state_dict(), torch.get_rng_state()), before[1:], rtol=0, atol=0
    )


@pytest.mark.parametrize("options", [{"sort": "both"}, {"preset": "paper", "loss": "infonce"}])
def test_a_stopped_run_resumes_to_the_same_bend(generator, critic, tmp_path, options):
    options, file = options | {"critic": critic, "steps": 6}, tmp_path / "bend.safetensors"
    part = train_bend(generator, "a cat", checkpoint=file, on_step=stop_at(3), **options)
    assert part.stages[0].recipe["done"] == 3
    assert torch.equal(weights(load_bend(file)), weights(part))
    with pytest.raises(BentwoodError, match="differs in targets"):
        train_bend(generator, "a dog", checkpoint=file, **options)
    steps = []
    train_bend(generator, "a cat", checkpoint=file, on_step=steps.append, **options)
    assert [now.done for now in steps] == [4, 5, 6]
    assert torch.equal(weights(load_bend(file)), weights(train_bend(generator, "a cat", **options)))


@pytest.mark.parametrize("spoil", [lambda x: x * math.nan, lambda x: (0 * x).sqrt()])
def test_a_nan_keeps_the_last_good_bend(generator, tmp_path, spoil):
    calls, seen, file = itertools.count(1), [], tmp_path / "bend.safetensors"

    def loss(pictures):
        return small.redness(pictures if next(calls) < 5 else spoil(pictures))

    with pytest.raises(BentwoodError, match="NaN at step 5") as error:
        train_bend(generator, loss, checkpoint=file, on_step=seen.append)
    assert torch.equal(weights(load_bend(file)), weights(seen[2].bend))
    assert torch.equal(weights(error.value.bend), weights(seen[2].bend))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_each_option_changes_the_bend(generator, critic, clip, preset):
    changes = [
        {},
        {"layer": "main.8"},
        {"steps": 4},
        {"batch": 4},
        {"rate": 0.02},
        {"loss": "infonce"},
        {"loss": "infonce", "temperature": 1},
        {"activation": "sine"},
        {"coordinates": "xy"},
        {"coordinates": "xyr"},
        {"sort": "width"},
        {"sort": "width", "steepness": 2},
        {"sort": "height"},
        {"hidden": 5},
        {"structure": 0.9},
        {"variety": 0.9},
        {"seed": 1},
        {"negative": "a dog"},
        {"critic": clip, "dtype": "bf16"},
    ]
    base = {"critic": critic, "steps": 3, "batch": 2, "preset": preset}
    bends = [train_bend(generator, "a cat", **base | change) for change in changes]
    assert len({weights(bend).numpy().tobytes() for bend in bends}) == len(changes)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a cat", {"layer": "main.77"}, r"nearest are 'main\.7'"),
        ("a cat", {"step": 3}, "nearest are 'steps'"),
        ("a cat", {"steps": 0}, "steps is 0"),
        ("a cat", {"rate": math.inf}, "rate is inf"),
        ("a cat", {"activation": "tanh"}, "'relu', 'sine'"),
        ("a cat", {"temperature": 0.1}, "no effect without the infonce"),
        ("a cat", {"steepness": 5}, "no effect without a sort"),
        ("a cat", {"loss": "infonce", "batch": 1}, "batch of 2"),
        ("a cat", {"critic": "./absent"}, "does not exist"),
        ("a cat", {"seed": -1}, "seed"),
        (" ", {}, "not a prompt"),
        (("a cat", -1), {}, "nothing to bend toward"),
        (small.redness, {"critic": "any"}, "no effect without a text"),
        (lambda pictures: pictures.mean().item(), {}, "no differentiable"),
    ],
)
def test_bad_input_is_named(generator, prompt, options, message):
    with pytest.raises(BentwoodError, match=message):
        train_bend(generator, prompt, **options)


def test_a_size_that_cannot_be_sorted_is_named(generator):
    generator = replace(generator, module=nn.Sequential(nn.Identity(), generator.module))
    with pytest.raises(BentwoodError, match="side of 1 cannot be sorted"):
        train_bend(generator, small.redness, layer="0", sort="width")


def toward(channel):
    return lambda images: -images[:, channel].mean()


@pytest.mark.parametrize("stop", [None, 2])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (toward(0), toward(1)),
        (partial(torch.mean), partial(torch.std)),
        (lambda x: (x - x.detach())[:, 0].mean(), lambda x: (x - x.detach())[:, 1].mean()),
    ],
)
def test_a_checkpoint_knows_its_loss_function(generator, tmp_path, first, second, stop):
    options = {"checkpoint": tmp_path / "bend.safetensors", "steps": 3}
    train_bend(generator, first, on_step=stop_at(stop), **options)
    with pytest.raises(BentwoodError, match="differs in the loss function"):
        train_bend(generator, second, **options)
    assert (
        train_bend(generator, first, **options).checksum
        == train_bend(generator, first, steps=3).checksum
    )


def test_a_loss_with_randomness_of_its_own_still_resumes(generator, tmp_path):
    rng, options = np.random.default_rng(0), {"checkpoint": tmp_path / "b.safetensors", "steps": 3}

    def shaken(images):
        return small.redness(images) * rng.uniform(1, 2)

    train_bend(generator, shaken, on_step=stop_at(1), **options)
    assert train_bend(generator, shaken, **options).stages[0].recipe["done"] == 3


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_nan_weight_is_named(generator, value):
    bend = train_bend(generator, small.redness, steps=1)
    generator.module.main[0].weight.data[:, 1] = value
    for work in (lambda: generator.images([0]), lambda: train_bend(generator, small.redness)):
        with refused(r"main\.0\.weight holds NaN"):
            work()
    with bend.moved_to(generator).attach(generator):  # the canvas is read at no NaN place
        assert generator.module(generator.latents(2)).isnan().any()
