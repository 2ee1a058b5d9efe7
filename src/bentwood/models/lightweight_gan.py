"""The lightweight GAN's generator (Liu et al. 2021), under its public checkpoints' key names."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.files import under

GATE_REACH = 3  # blocks 1 to 4 each gate the channels of the block three later
HEADS, HEAD_WIDTH = 8, 64
_OTHER_LAYOUTS = {
    r"layers\.0\.0\.0\.net\..*": "pixel shuffle (lightweight-gan 1.0 or later)",
    r"layers\.0\.0\.4\.running_mean": "noise layers (lightweight-gan 0.21 or later)",
    r".*\.dct_weights": "frequency channel attention",
}


class Blur(nn.Module):
    f: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("f", torch.tensor([1.0, 2.0, 1.0]))

    def forward(self, x: Tensor) -> Tensor:
        kernel = (self.f.outer(self.f) / self.f.sum() ** 2).expand(x.shape[1], 1, 3, 3)
        return F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), kernel, groups=x.shape[1])


class Gate(nn.Module):
    """Skip-layer excitation: an early block's pooled features scale a late block's channels."""

    def __init__(self, width: int, target: int) -> None:
        super().__init__()
        hidden = max(3, target // 2)
        self.to_k = nn.Conv2d(width, 1, 1)
        self.net = nn.Sequential(
            nn.Conv2d(width, hidden, 1),
            nn.LeakyReLU(0.1),
            nn.Conv2d(hidden, target, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        weights = self.to_k(x).flatten(2).softmax(-1)
        return self.net((x.flatten(2) @ weights.mT)[..., None])


class Attention(nn.Module):
    """Linear attention over normalised channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = HEADS * HEAD_WIDTH
        depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        kv = nn.Sequential(depthwise, nn.Conv2d(width, 2 * inner, 1, bias=False))
        q, out = nn.Conv2d(width, inner, 1, bias=False), nn.Conv2d(inner, width, 1)
        self.fn = nn.ModuleDict({"to_q": q, "to_kv": nn.ModuleDict({"net": kv}), "to_out": out})
        shape = (1, width, 1, 1)
        self.norm = nn.ParameterDict({"g": torch.ones(shape), "b": torch.zeros(shape)})

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
        x = (x - mean) / (variance + 1e-5).sqrt() * self.norm["g"] + self.norm["b"]
        parts = self.fn["to_q"](x), *self.fn.get_submodule("to_kv.net")(x).chunk(2, 1)
        q, k, v = (part.reshape(len(x), HEADS, HEAD_WIDTH, -1) for part in parts)
        mixed = (v @ k.softmax(-1).mT) @ (q.softmax(-2) * HEAD_WIDTH**-0.5)
        return self.fn["to_out"](F.gelu(mixed.reshape(len(x), -1, *x.shape[2:])))


class LightweightGAN(nn.Module):
    """Latents (n, latent) to images in [0, 1]. Block i makes `widths[i]` maps of 8 * 2**i px."""

    def __init__(
        self,
        latent: int,
        widths: Sequence[int],
        channels: int = 3,
        attention: Collection[int] = (),
        blur: bool = False,
    ) -> None:
        super().__init__()
        self.latent = latent
        self.initial_conv = nn.Sequential(
            nn.ConvTranspose2d(latent, 2 * latent, 4), nn.BatchNorm2d(2 * latent), nn.GLU(1)
        )
        self.layers = nn.ModuleList()
        for i, (before, after) in enumerate(zip([latent, *widths], widths, strict=False)):
            grow = nn.Sequential(
                nn.Upsample(scale_factor=2),
                Blur() if blur else nn.Identity(),
                nn.Conv2d(before, 2 * after, 3, padding=1),
                nn.BatchNorm2d(2 * after),
                nn.GLU(1),
            )
            block = nn.ModuleDict({"0": grow})
            if 1 <= i <= 4 and i + GATE_REACH < len(widths):
                block["1"] = Gate(after, widths[i + GATE_REACH])
            if i in attention:
                block["2"] = Attention(before)
            self.layers.append(block)
        self.out_conv = nn.Conv2d(widths[-1], channels, 3, padding=1)

    def forward(self, z: Tensor) -> Tensor:
        x = F.normalize(self.initial_conv(z[:, :, None, None]), dim=1)
        gates: dict[int, Tensor] = {}
        for i, block in enumerate(self.layers):
            assert isinstance(block, nn.ModuleDict)
            if "2" in block:
                x = x + block["2"](x)
            x = block["0"](x)
            if "1" in block:
                gates[i + GATE_REACH] = block["1"](x)
            if i in gates:
                x = x * gates[i]
        return self.out_conv(x)


def _generator_part(saved: Any) -> dict[str, Tensor]:
    """A trainer's checkpoint holds the generator as `G`, beside its average and discriminator."""
    state = saved.get("GAN", saved)
    return under("G.", state) or dict(state)


def from_checkpoint(saved: Any) -> LightweightGAN:
    """Read the architecture off a checkpoint's keys, and load every one of them."""
    state = _generator_part(saved)
    for pattern, feature in _OTHER_LAYOUTS.items():
        if any(re.fullmatch(pattern, key) for key in state):
            raise UnsupportedError(
                f"This checkpoint has {feature}, which bentwood's copy of the network lacks; "
                "load it with its own package, in a factory."
            )
    if "initial_conv.0.weight" not in state or "out_conv.weight" not in state:
        raise UnsupportedError(
            "This is not a lightweight-GAN checkpoint; load any other generator in a factory."
        )
    count = sum(bool(re.fullmatch(r"layers\.\d+\.0\.2\.weight", key)) for key in state)
    with torch.device("meta"):
        network = LightweightGAN(
            latent=len(state["initial_conv.0.weight"]),
            widths=[len(state[f"layers.{i}.0.2.weight"]) // 2 for i in range(count)],
            channels=len(state["out_conv.weight"]),
            attention=[i for i in range(count) if f"layers.{i}.2.norm.g" in state],
            blur="layers.0.0.1.f" in state,
        )
    missing, extra = network.load_state_dict(state, strict=False, assign=True)
    if missing or extra:
        fault = f"lacks {missing[0]}" if missing else f"has an unknown {extra[0]}"
        raise InputError(f"This lightweight-GAN checkpoint {fault}; get a fresh copy.")
    return network.float().eval()
