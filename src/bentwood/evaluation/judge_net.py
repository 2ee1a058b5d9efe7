"""The judge's network: for each cell, is a thing centred here, which, in what colour."""

from torch import Tensor, nn

STRIDE = 4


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

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """(n, 3, h, w) in [-1, 1] to (n, y, x, ...) logits of centres, things and colours."""
        features = self.stem(pictures)
        for block in self.blocks:
            features = features + block(features)
        return list(self.head(features).float().movedim(1, -1).split(self.sizes, dim=-1))
