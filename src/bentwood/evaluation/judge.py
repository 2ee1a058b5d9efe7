"""The built-in model's judge: which things does a picture hold, in which colours?"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from bentwood.core.files import load_weights
from bentwood.evaluation.judge_net import JudgeNet
from bentwood.models import WEIGHTS

Reading = list[tuple[str, str]]  # (colour, thing), sorted


class Judge:
    """Reads pictures of the built-in scenes. A thing may be "deformed", a colour "mixed"."""

    def __init__(self) -> None:
        tensors, metadata = load_weights(WEIGHTS / "judge.safetensors", "judge", 1)
        self.things: list[str] = json.loads(metadata["things"])
        self.colours: list[str] = json.loads(metadata["colours"])
        self._net = JudgeNet(len(self.things), len(self.colours)).eval()
        self._net.load_state_dict(tensors)

    @torch.no_grad()
    def read(self, pictures: Sequence[Image.Image]) -> list[Reading]:
        pixels = torch.from_numpy(np.array([picture.convert("RGB") for picture in pictures]))
        centres, things, colours = self._net(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        heat = centres[..., 0].sigmoid()
        peaks = (heat == F.max_pool2d(heat, 5, 1, 2)) & (heat > 0.3)
        # Each centre's neighbours vote with it.
        thing, colour = (
            F.avg_pool2d((logits.softmax(-1) * heat[..., None]).movedim(-1, 1), 3, 1, 1).argmax(1)
            for logits in (things, colours)
        )
        thing_names, colour_names = [*self.things, "deformed"], [*self.colours, "mixed"]
        readings: list[Reading] = [[] for _ in pictures]
        for n, y, x in peaks.nonzero().tolist():
            readings[n].append((colour_names[colour[n, y, x]], thing_names[thing[n, y, x]]))
        return [sorted(reading) for reading in readings]


def is_right(reading: Reading, wanted: Iterable[tuple[str, str]]) -> bool:
    """Exactly these things in these colours: none missing, doubled, deformed or added."""
    return Counter(reading) == Counter(wanted)
