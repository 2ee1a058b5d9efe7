"""StyleGAN2's generator (Karras et al. 2020, arXiv 1912.04958), with NVIDIA's layer names.

Each layer takes its weights out of a dict, so their shapes decide the architecture. They were
stored for an equalised learning rate, and are scaled once, here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, takewhile

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPSILON = 1e-8
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {  # rectifiers keep the signal's variance
    "lrelu": lambda x: math.sqrt(2) * F.leaky_relu(x, 0.2),
    "relu": lambda x: math.sqrt(2) * F.relu(x),
    "swish": lambda x: math.sqrt(2) * F.silu(x),
    "linear": lambda x: x,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": F.elu,
    "selu": F.selu,
    "softplus": F.softplus,
}

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Options:
    """What the weights' shapes do not tell."""

    activation: str
    clamp: float | None
    lowpass: Tensor  # the resampling filter: its taps, or a square of them
    mapping_activation: str
    mapping_lr: float


def _equalised(weight: Tensor, gain: float = 1) -> nn.Parameter:
    return nn.Parameter(weight * (gain / math.sqrt(weight[0].numel())))


def _dense(weights: Weights, name: str, lr: float = 1) -> nn.Linear:
    after, before = weights[f"{name}.weight"].shape
    layer = nn.Linear(before, after, device="meta")
    layer.weight = _equalised(weights.pop(f"{name}.weight"), lr)
    layer.bias = nn.Parameter(lr * weights.pop(f"{name}.bias"))
    return layer


def _normalised(x: Tensor) -> Tensor:
    return x / (x.square().mean(1, keepdim=True) + EPSILON).sqrt()


class Mapping(nn.Module):
    """From Z and one-hot labels to W, a copy for each style: (n, styles, width)."""

    average: Tensor

    def __init__(self, weights: Weights, options: Options, styles: int) -> None:
        super().__init__()
        self.styles, self.activation = styles, options.mapping_activation
        names = takewhile(lambda n: f"{n}.weight" in weights, (f"mapping.fc{i}" for i in count()))
        self.layers = nn.ModuleList(_dense(weights, name, options.mapping_lr) for name in names)
        self.embed = _dense(weights, "mapping.embed") if "mapping.embed.weight" in weights else None
        self.classes, embedded = self.embed.weight.shape[::-1] if self.embed else (0, 0)
        self.latent = next(self.layers.parameters()).shape[1] - embedded
        self.register_buffer("average", weights.pop("mapping.w_avg", None))

    def forward(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1) -> Tensor:
        w = _normalised(z)
        if self.embed:
            w = torch.cat([w, _normalised(self.embed(labels))], 1)
        for layer in self.layers:
            w = ACTIVATIONS[self.activation](layer(w))
        if truncation != 1:
            w = self.average + truncation * (w - self.average)
        return w[:, None].repeat(1, self.styles, 1)


class Upsampling(nn.Module):
    """Twice the size: zeros between the pixels, then any convolution, then a low-pass filter."""

    lowpass: Tensor

    def __init__(self, taps: Tensor) -> None:
        super().__init__()
        square = taps.outer(taps) if taps.ndim == 1 else taps
        self.register_buffer("lowpass", 4 * square / square.sum())

    def doubled(self, x: Tensor, kernel: Tensor | None = None) -> Tensor:
        height, width = x.shape[2:]
        if kernel is not None:
            x = F.conv_transpose2d(x, kernel.transpose(0, 1), stride=2)
        taps, channels = len(self.lowpass), x.shape[1]
        lowpass = self.lowpass.expand(channels, 1, -1, -1)
        x = F.conv_transpose2d(x, lowpass, stride=2 if kernel is None else 1, groups=channels)
        spill = taps // 2 - 1 + (0 if kernel is None else kernel.shape[2] // 2)
        return x[..., spill : spill + 2 * height, spill : spill + 2 * width]


class ModulatedConv(Upsampling):
    """A style scales the input channels (equation 1); each output is demodulated (equation 3)."""

    noise: Tensor | None

    def __init__(self, weights: Weights, name: str, options: Options, up: bool = False) -> None:
        super().__init__(options.lowpass)
        self.up, self.activation, self.clamp = up, options.activation, options.clamp or math.inf
        self.affine = _dense(weights, f"{name}.affine")
        self.weight = nn.Parameter(weights.pop(f"{name}.weight"))
        self.bias = nn.Parameter(weights.pop(f"{name}.bias"))
        if (noise := weights.pop(f"{name}.noise_const", None)) is not None:
            noise = noise * weights.pop(f"{name}.noise_strength")
        self.register_buffer("noise", noise)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        style = self.affine(w)  # (n, input channels)
        x = x * style[..., None, None]
        x = self.doubled(x, self.weight) if self.up else F.conv2d(x, self.weight, padding="same")
        variance = F.linear(style.square(), self.weight.square().sum((2, 3)))
        x = x * (variance + EPSILON).rsqrt()[..., None, None] + self.bias[:, None, None]
        x = ACTIVATIONS[self.activation](x if self.noise is None else x + self.noise)
        return x.clamp(-self.clamp, self.clamp)


class ToRGB(nn.Module):
    """Modulated, but not demodulated."""

    def __init__(self, weights: Weights, name: str, options: Options) -> None:
        super().__init__()
        self.affine, self.clamp = _dense(weights, f"{name}.affine"), options.clamp or math.inf
        self.weight = _equalised(weights.pop(f"{name}.weight"))
        self.bias = nn.Parameter(weights.pop(f"{name}.bias"))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        x = F.conv2d(x * self.affine(w)[..., None, None], self.weight, self.bias)
        return x.clamp(-self.clamp, self.clamp)


class Block(Upsampling):
    """One resolution of any of figure 7's generators: plain, with RGB skips, or residual.

    Its output is the features and then the image so far, as the channels of one tensor. So nothing
    passes around a bend that follows it.
    """

    def __init__(self, weights: Weights, name: str, options: Options) -> None:
        super().__init__(options.lowpass)
        has = {part for part in ("conv0", "torgb", "skip") if f"{name}.{part}.weight" in weights}
        self.conv0 = self.torgb = self.skip = None
        if "conv0" in has:
            self.conv0 = ModulatedConv(weights, f"{name}.conv0", options, up=True)
        else:
            self.const = nn.Parameter(weights.pop(f"{name}.const"))
        self.conv1 = ModulatedConv(weights, f"{name}.conv1", options)
        if "skip" in has:
            self.skip = _equalised(weights.pop(f"{name}.skip.weight"))
        if "torgb" in has:
            self.torgb = ToRGB(weights, f"{name}.torgb", options)

    def forward(self, before: Tensor, styles: Tensor) -> Tensor:
        """`styles` are for `conv0`, `conv1` and `torgb`."""
        if self.conv0 is None:
            x, image = self.const.expand(len(styles), -1, -1, -1), before
        else:
            features, image = before.tensor_split([self.conv0.weight.shape[1]], 1)
            x = self.conv0(features, styles[:, 0])
        x = self.conv1(x, styles[:, 1])
        if self.skip is not None:
            x = (x + self.doubled(F.conv2d(features, self.skip))) / math.sqrt(2)
        if self.torgb is None:
            return x
        rgb = self.torgb(x, styles[:, 2])
        return torch.cat([x, rgb + self.doubled(image) if image.numel() else rgb], 1)


class Synthesis(nn.Module):
    """From W, (n, styles, width), to images in [-1, 1]. The noise is the checkpoint's own."""

    def __init__(self, weights: Weights, options: Options) -> None:
        super().__init__()
        names = (f"b{2**level}" for level in count(2))
        for name in takewhile(lambda n: f"synthesis.{n}.conv1.weight" in weights, names):
            self.add_module(name, block := Block(weights, f"synthesis.{name}", options))
        self.styles, self.channels = 2 * len(self._modules), len(block.get_parameter("torgb.bias"))

    def forward(self, w: Tensor) -> Tensor:
        """A block's `torgb` shares its style with the next block's `conv0`."""
        x, styles = w.new_empty(0), F.pad(w, (0, 0, 1, 0))  # the first block has no `conv0`
        for index, block in enumerate(self.children()):
            x = block(x, styles[:, 2 * index : 2 * index + 3])
        return x[:, -self.channels :].clone()
