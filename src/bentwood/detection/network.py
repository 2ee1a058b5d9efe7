"""The paper's latent detector: a YOLO head on a ResNet of stride 1, so any grid will do."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bentwood.detection.maps import Kind

DILATIONS = (1, 2, 1, 4, 1)
USUAL_SIDE = 5  # cells; an untrained head's boxes have this size


def cell_centres(grid: Sequence[int]) -> Tensor:
    """(cells, 2): each cell's x and y, as fractions."""
    ys, xs = ((torch.arange(size) + 0.5) / size for size in grid)
    return torch.cartesian_prod(ys, xs).flip(-1)


class Network(nn.Module):
    """One noun's maps in; out come each cell's boxes and their confidences, with no class."""

    def __init__(self, layers: int, kind: Kind, width: int, anchors: int) -> None:
        super().__init__()
        self.settings = {"layers": layers, "kind": kind, "width": width, "anchors": anchors}
        self.kind, self.anchors = kind, anchors
        self.norm = nn.BatchNorm2d(layers, eps=1e-8, affine=False)
        self.stem = nn.Conv2d(layers, width, 1)
        self.context = nn.Linear(2 * layers, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=d, dilation=d, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
            )
            for d in DILATIONS
        )
        self.head = nn.Conv2d(width, 5 * anchors, 1)

    def forward(self, maps: Tensor, dropout: float = 0) -> tuple[Tensor, Tensor]:
        """(n, layers, height, width) to (n, cells, anchors) logits and (..., 4) box corners."""
        if self.kind == "shares":  # their scale tells of the phrase's length, not of the place
            maps = maps / maps.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        maps = nn.functional.dropout2d(self.norm(maps), dropout)
        whole = self.context(torch.cat([maps.amax((2, 3)), maps.mean((2, 3))], 1))
        maps = maps.contiguous(memory_format=torch.channels_last)
        features = (self.stem(maps) + whole[..., None, None]).relu()
        for block in self.blocks:
            features = features + block(features)
        height, width = maps.shape[2:]
        raw = self.head(features).float().movedim(1, -1).reshape(len(maps), -1, self.anchors, 5)
        cell = raw.new_tensor([1 / width, 1 / height])
        centres = cell_centres((height, width)).to(raw)[:, None] + 2 * cell * raw[..., 1:3]
        sides = USUAL_SIDE * cell * raw[..., 3:].clamp(max=3).exp()
        # Few cells hold a box, so confidence starts low.
        return raw[..., 0] - 3, torch.cat([centres - sides / 2, centres + sides / 2], -1)
