"""The built-in model's judge: which things does an image hold, in which colours?"""

import json
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.core.files import load_weights
from bentwood.models import WEIGHTS

STRIDE = 4  # of the network's cells, in pixels

Reading = list[tuple[str, str]]  # (colour, thing), sorted


class Judge:
    """Reads images of the built-in scenes. A thing may be "deformed", a colour "mixed"."""

    def __init__(self) -> None:
        tensors, metadata = load_weights(WEIGHTS / "judge.safetensors", "judge", 1)
        self.things: list[str] = json.loads(metadata["things"])
        self.colours: list[str] = json.loads(metadata["colours"])
        self._net = JudgeNet(len(self.things), len(self.colours)).eval()
        self._net.load_state_dict(tensors)

    @torch.no_grad()
    def read(self, images: Sequence[Image.Image]) -> list[Reading]:
        pixels = torch.from_numpy(np.array([image.convert("RGB") for image in images]))
        centres, things, colours = self._net(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        heat = centres[..., 0].sigmoid()
        peaks = (heat == F.max_pool2d(heat, 5, 1, 2)) & (heat > 0.3)
        # Each centre's neighbours vote with it.
        thing, colour = (
            F.avg_pool2d((logits.softmax(-1) * heat[..., None]).movedim(-1, 1), 3, 1, 1).argmax(1)
            for logits in (things, colours)
        )
        thing_names, colour_names = [*self.things, "deformed"], [*self.colours, "mixed"]
        readings: list[Reading] = [[] for _ in images]
        for n, y, x in peaks.nonzero().tolist():
            readings[n].append((colour_names[colour[n, y, x]], thing_names[thing[n, y, x]]))
        return [sorted(reading) for reading in readings]


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class JudgeNet(nn.Module):
    """A centre-point detector. The last thing and the last colour stand for "none of these"."""

    def __init__(self, things: int, colours: int) -> None:
        super().__init__()
        self.sizes = [1, things + 1, colours + 1]
        self.stem = nn.Sequential(_layer(3, 24, 2), _layer(24, 48, 2))
        self.blocks = nn.ModuleList(_layer(48, 48, dilation=d) for d in (1, 2, 2, 1))
        self.head = nn.Conv2d(48, sum(self.sizes), 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(n, 3, h, w) in [-1, 1] to (n, y, x, ...) logits of centres, things and colours."""
        features = self.stem(images)
        for block in self.blocks:
            features = features + block(features)
        return list(self.head(features).float().movedim(1, -1).split(self.sizes, dim=-1))
