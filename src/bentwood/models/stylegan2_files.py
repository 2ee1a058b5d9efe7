"""A StyleGAN2 generator from one of NVIDIA's pickles, of the PyTorch era or the TensorFlow one."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import InputError, UnsupportedError, check_choice, check_whole
from bentwood.models.pickles import Record, array, read_pickle
from bentwood.models.stylegan2 import ACTIVATIONS, Mapping, Options, Synthesis, Weights

MOST_MODULES = 1000
_TF_LAYERS = {
    "Conv": "conv1",
    "Conv0_up": "conv0",
    "Conv1": "conv1",
    "Skip": "skip",
    "ToRGB": "torgb",
}


def _unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"This pickle holds {what}, and bentwood reads StyleGAN2 generators only; "
        "load it with its own code, in a factory."
    )


def _descendants(root: Any, children: Any) -> Iterator[tuple[list[str], Any]]:
    """Each network with its path. They are counted, since a pickle may contain itself."""
    queue: list[tuple[list[str], Any]] = [([], root)]
    for path, network in queue:
        if len(queue) > MOST_MODULES:
            raise _unsupported(f"over {MOST_MODULES:,} modules")
        queue += [([*path, name], child) for name, child in children(network).items() if child]
        yield path, network


def _from_torch(generator: Any) -> tuple[Weights, Options]:
    modules = {".".join(p): m for p, m in _descendants(generator, lambda m: m["_modules"])}
    if "synthesis.input" in modules:
        raise _unsupported("a StyleGAN3 generator")
    if not {"synthesis.b4.conv1", "mapping.fc0"} <= set(modules):
        raise _unsupported("another network")
    weights = {
        f"{path}.{name}": tensor.float()
        for path, module in modules.items()
        for name, tensor in (module["_parameters"] | module["_buffers"]).items()
        if tensor is not None and name != "resample_filter"
    }
    conv, dense = modules["synthesis.b4.conv1"], modules["mapping.fc0"]
    lowpass = modules["synthesis.b4"]["_buffers"]["resample_filter"].float()
    synthesis = conv["activation"], conv["conv_clamp"], lowpass
    return weights, Options(*synthesis, dense["activation"], dense["bias_gain"])


def _from_tensorflow_variable(name: str, value: Tensor) -> tuple[str, Tensor]:
    """Its name and layout in the PyTorch era."""
    if name == "dlatent_avg":
        return "mapping.w_avg", value
    if name == "synthesis/4x4/Const/const":
        return "synthesis.b4.const", value[0]
    if match := re.fullmatch(r"synthesis/noise(\d\d?)", name):
        level, second = divmod(int(match[1]) + 5, 2)
        return f"synthesis.b{2**level}.conv{second}.noise_const", value[0, 0]
    if match := re.fullmatch(r"mapping/(?:Dense(\d+)|LabelEmbed)/(weight|bias)", name):
        return f"mapping.{f'fc{match[1]}' if match[1] else 'embed'}.{match[2]}", value.t()
    if match := re.fullmatch(rf"synthesis/(\d+)x\1/({'|'.join(_TF_LAYERS)})/(\w+)", name):
        side, layer, part = match.groups()
        if part == "weight":  # from (height, width, in, out)
            value = value.permute(3, 2, 0, 1)
            value = value.flip(2, 3) if layer == "Conv0_up" else value
        elif part.startswith("mod_"):
            value = value + 1 if part == "mod_bias" else value.t()
        return f"synthesis.b{side}.{_TF_LAYERS[layer]}.{part.replace('mod_', 'affine.')}", value
    return name, value


def _from_tensorflow(generator: Record) -> tuple[Weights, Options]:
    variables = {
        "/".join([*path, name]): value
        for path, network in _descendants(
            generator.state, lambda n: {k: v.state for k, v in n.get("components", {}).items()}
        )
        for name, value in network["variables"]
    }
    given = generator.state["static_kwargs"]
    if "synthesis/4x4/Conv/mod_weight" not in variables or not given.get("normalize_latents", True):
        raise _unsupported("another TensorFlow network, such as the first StyleGAN")
    side, weights = given.get("resolution", 1024), Weights()
    for name, value in variables.items():
        # Progressive growing leaves its level of detail, and an output for each earlier level.
        name = name.replace("ToRGB_lod0/", f"{side}x{side}/ToRGB/")
        if not re.fullmatch(r"(synthesis/)?lod|synthesis/ToRGB_lod.*", name):
            values = array(value) if isinstance(value, Record) else torch.tensor(float(value))
            weights.update([_from_tensorflow_variable(name, values)])
    return weights, Options(
        given.get("nonlinearity", "lrelu"),
        given.get("conv_clamp"),
        torch.tensor(given.get("resample_kernel", [1, 3, 3, 1]) or [1, 1]).float(),
        given.get("mapping_nonlinearity", "lrelu"),
        given.get("mapping_lrmul", 0.01),
    )


def read_stylegan2(path: Path) -> tuple[Mapping, Synthesis]:
    """The two halves of the generator's moving average, which is what NVIDIA samples from."""
    saved = read_pickle(path)
    if isinstance(saved, tuple | list) and saved:
        saved = saved[-1]  # of G, D and Gs
    elif isinstance(saved, dict):
        saved = saved.get("G_ema") or saved.get("G") or saved
    if isinstance(saved, Record) and "variables" in (saved.state or ()):
        weights, options = _from_tensorflow(saved)
    elif isinstance(saved, dict) and "_modules" in saved:
        weights, options = _from_torch(saved)
    else:
        raise _unsupported("no network")
    for activation in (options.activation, options.mapping_activation):
        check_choice("activation", activation, ACTIVATIONS)
    try:
        synthesis = Synthesis(weights, options)
        mapping = Mapping(weights, options, synthesis.styles)
    except KeyError as error:
        raise _unsupported(f"a network without {error}") from error
    if weights:
        raise _unsupported(f"a network with an unknown {next(iter(weights))!r}")
    return mapping.requires_grad_(False).eval(), synthesis.eval()


@dataclass(frozen=True)
class Styles:
    """Samples W. With these as a generator's latents, its loops run through W."""

    mapping: Mapping
    truncation: float
    label: int | None

    def __post_init__(self) -> None:
        if not (isinstance(self.truncation, int | float) and math.isfinite(self.truncation)):
            raise InputError(f"truncation is {self.truncation!r}; give a number such as 0.7.")
        if self.truncation != 1 and self.mapping.average is None:
            raise InputError(
                "This generator kept no average W to truncate toward; drop truncation."
            )
        if self.label is not None and not self.mapping.classes:
            raise InputError("This generator has no classes; drop label.")
        if self.label is not None:
            check_whole("label", self.label, 0, self.mapping.classes - 1)

    def __call__(self, count: int) -> Tensor:
        """The first sample after seeding is the one that NVIDIA's scripts make from that seed."""
        seed, classes = torch.initial_seed(), self.mapping.classes
        fresh = torch.get_rng_state().equal(torch.Generator().manual_seed(seed).get_state())
        later = int(torch.randint(2**32, ()))
        z = np.random.RandomState(seed if fresh and seed < 2**32 else later)
        labels = None
        if classes:
            chosen = torch.randint(classes, (count,))
            chosen = chosen if self.label is None else chosen.fill_(self.label)
            labels = F.one_hot(chosen, classes).float()
        latents = torch.from_numpy(z.randn(count, self.mapping.latent)).float()
        return self.mapping(latents, labels, self.truncation)
