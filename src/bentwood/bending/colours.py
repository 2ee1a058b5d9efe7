"""How a layer's features and the image's colours stand for each other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bentwood.bending.layers import feature_maps
from bentwood.media.images import resized
from bentwood.models.image_model import ImageModel

PIXELS = 4001  # about so many of each image are fitted
RIDGE = 1e-4


def mixed(matrix: Tensor, maps: Tensor, offset: Tensor | None = None) -> Tensor:
    """A 1 x 1 convolution; a CPU is faster with the product of matrices."""
    product = (matrix @ maps.flatten(2)).unflatten(2, maps.shape[2:])
    return product if offset is None else product.add_(offset[:, None, None])


class Colours(nn.Module):
    """A linear fit each way. It is nearly exact in a decoder's last layer, and rough before."""

    read: Tensor
    write: Tensor
    mean: Tensor
    grey: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("read", torch.zeros(3, channels))
        self.register_buffer("write", torch.zeros(channels, 3))
        self.register_buffer("mean", torch.zeros(channels))  # of the features,
        self.register_buffer("grey", torch.zeros(3))  # and of the colours

    def calibrate(self, model: ImageModel, layer: str, seeds: Sequence[int]) -> None:
        pairs = []
        for seed in seeds:
            maps = feature_maps(model, layer, seed).cpu()
            pair = torch.cat([resized(model.pictures([seed]).cpu(), maps.shape[1:])[0], maps])
            pairs.append(pair.flatten(1)[:, :: 1 + pair[0].numel() // PIXELS].double())
        both, colours, features = torch.cat(pairs, 1), slice(3), slice(3, None)
        means = both.mean(1)
        both -= means[:, None]

        def fit(source: Tensor, target: Tensor) -> Tensor:
            sizes = source.norm(dim=1).clamp(min=1e-3 * source.norm(dim=1).median().item() + 1e-12)
            source = source / sizes[:, None]
            wide = len(source) > source.shape[1]  # then the pixels' moments are the smaller matrix
            moments = source.T @ source if wide else source @ source.T
            moments.diagonal().add_(RIDGE)
            if wide:
                return (source @ torch.linalg.solve(moments, target.T)).T / sizes
            return torch.linalg.solve(moments, source @ target.T).T / sizes

        self.read.copy_(fit(both[features], both[colours]))
        self.write.copy_(fit(both[colours], both[features]))
        self.grey.copy_(means[colours])
        self.mean.copy_(means[features])

    def forward(self, x: Tensor) -> Tensor:
        return mixed(self.read, x, self.grey - self.read @ self.mean)

    def features(self, colours: Tensor, share: Tensor) -> Tensor:
        """For colours that make up this share of an image."""
        return mixed(self.write, colours, share * (self.mean - self.write @ self.grey))
