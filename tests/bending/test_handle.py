"""The strength of an attached bend can change."""

import pytest
import torch

from bentwood import BentwoodError, hand_bend, load_bend


def test_each_strength_is_that_of_a_fresh_attachment(generator):
    bend, unbent = hand_bend(generator, "invert").adjusted(0.8), generator.pictures([0])
    expected = {0: unbent}
    for strength in (0.3, 1):
        with bend.attach(generator, strength):
            expected[strength] = generator.pictures([0])
    assert not torch.equal(expected[0.3], expected[1])
    with bend.attach(generator, 0) as handle:
        for strength in (1, 0, 0.3):
            handle.strength = strength
            assert torch.equal(generator.pictures([0]), expected[strength])
        for wrong in (float("nan"), "0.5", None):
            with pytest.raises(BentwoodError, match="The strength is"):
                handle.strength = wrong
        assert handle.strength == 0.3
    with bend.attach(generator):
        assert torch.equal(generator.pictures([0]), expected[1])


def test_it_changes_inside_a_pipelines_call(builtin):
    def image(**options):
        options |= {"num_inference_steps": 1, "height": 32, "width": 32}
        return builtin("a cat", generator=torch.Generator().manual_seed(0), **options).images[0]

    def off(*_):
        handle.strength = 0
        return {}

    unbent = image()
    with load_bend("builtin:scene-glass").attach(builtin) as handle:
        assert image() != unbent == image(callback_on_step_end=off)
