"""The methods that guidance is compared with."""

import diffusers
import numpy as np
import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor2_0

from bentwood import BentwoodError
from bentwood.evaluation.cases import cases_for
from bentwood.evaluation.methods.choice import methods_for
from bentwood.evaluation.methods.excite import Excite
from bentwood.evaluation.methods.structured import Structured
from bentwood.evaluation.methods.table import METHODS
from tests.fixtures import tiny

SMALL = {"height": 32, "width": 48, "num_inference_steps": 3}


class ByTheEquations(AttnProcessor2_0):
    """One attention for each sequence, averaged. The batch is (unconditional, prompt)."""

    def __init__(self, pairs):
        self.pairs = pairs

    def __call__(self, attn, pixels, encoder_hidden_states=None, **_):
        def attend(row, keys, values):
            parts = attn.to_q(pixels[row]), attn.to_k(keys), attn.to_v(values)
            q, k, v = (attn.head_to_batch_dim(part[None]) for part in parts)
            return attn.batch_to_head_dim(attn.get_attention_scores(q, k) @ v)[0]

        empty = encoder_hidden_states[0]
        own = torch.stack([attend(1, *pair) for pair in self.pairs]).mean(0)
        return attn.to_out[0](torch.stack([attend(0, empty, empty), own]))


@pytest.mark.parametrize("conjunction", [False, True])
@torch.no_grad()
def test_structured_diffusion_follows_its_equations(pipe, conjunction):
    stock = tiny.run(pipe)
    with Structured(conjunction).attach(pipe, [tiny.PROMPT]):
        ours = tiny.run(pipe)
    assert torch.equal(tiny.run(pipe), stock)
    whole, cat, dog = pipe.encode_prompt([tiny.PROMPT, "a red cat", "a blue dog"], "cpu", 1, False)[
        0
    ]
    first, second, both = whole.clone(), whole.clone(), whole.clone()
    first[tiny.CAT] = both[tiny.CAT] = cat[2:4]
    second[tiny.DOG] = both[tiny.DOG] = dog[2:4]
    pairs = [(own, both) if conjunction else (whole, own) for own in (whole, first, second)]
    processors = pipe.unet.attn_processors.items()
    pipe.unet.set_attn_processor(
        {k: ByTheEquations(pairs) if "attn2" in k else p for k, p in processors}
    )
    assert (ours - tiny.run(pipe)).abs().max() < 0.05 * (ours - stock).abs().max()


def test_attend_and_excite_is_diffusers_own_with_the_published_options(pipe):
    parts = {key: part for key, part in pipe.components.items() if key != "image_encoder"}
    theirs = tiny.quiet(diffusers.StableDiffusionAttendAndExcitePipeline(**parts))
    options = SMALL | {"num_inference_steps": 5, "output_type": "np"}
    own = {"max_iter_to_alter": 2, "thresholds": {}, "attn_res": (8, 12)}
    noise = torch.Generator().manual_seed(0)
    expected = theirs(tiny.PROMPT, [3, 7], generator=noise, **options, **own).images
    output = Excite(refine=False).generate(pipe, [tiny.PROMPT], [0], **options)
    np.testing.assert_array_equal(np.array(output.images), expected)


@pytest.mark.parametrize("make", [tiny.sd, tiny.sdxl])
def test_every_method_acts_and_leaves_nothing_behind(make):
    pipe, cases = make(), cases_for([tiny.PROMPT, "8k"])
    methods = methods_for(
        [*METHODS, "structured+guided:conjunction=true", "attend-and-excite:refine=false"]
    )
    del methods["attend-and-excite"]
    methods = {name: m for name, m in methods.items() if make is tiny.sd or not m.excite}
    drawn = {
        name: np.array(method.generate(pipe, cases, None, **SMALL).images, int)
        for name, method in [*methods.items(), ("again", methods["plain"])]
    }
    plain = drawn.pop("plain")
    np.testing.assert_array_equal(drawn.pop("again"), plain)
    for name, (rivals, nothing) in drawn.items():
        assert (rivals != plain[0]).any(), name
        assert np.abs(nothing - plain[1]).max() <= 1, name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("excite", "no method 'excite'"),
        ("guided:begin=3", "no option 'begin'"),
        ("guided:room=7", "such as true"),
        ("guided:start=soon", "such as 800"),
        ("guided:margin=-1", "margin"),
        ("attend-and-excite:until=2", "out of range"),
        ("plain:x=1", "no options"),
        ("plain", "nothing to compare"),
    ],
)
def test_a_wrong_method(name, message):
    with pytest.raises(BentwoodError, match=message):
        methods_for([name])
