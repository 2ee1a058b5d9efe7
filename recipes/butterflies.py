"""The built-in generator: a small lightweight GAN generator that learns to draw `wings.draw`.

    python -m recipes.butterflies

Each latent has one right picture, so plain regression does the job and no discriminator is needed.
"""

import numpy as np
import torch
from torch import Tensor

from bentwood.core.files import save_weights
from bentwood.models.lightweight_gan import LightweightGAN
from recipes import wings
from recipes.training import WEIGHTS, train

WIDTHS = (192, 128, 64, 32, 16)


def main() -> None:
    torch.manual_seed(0)
    net = LightweightGAN(wings.LATENT, WIDTHS)
    torch.nn.init.constant_(net.out_conv.bias, 0.75)

    def loss_at(_: np.random.Generator) -> Tensor:
        z = torch.randn(12, wings.LATENT)
        error = net(z).float() - wings.draw(z)
        edges = error.diff(dim=-1).abs().mean() + error.diff(dim=-2).abs().mean()
        return error.abs().mean() + 2 * error.square().mean() + 0.5 * edges

    train("butterflies", net, loss_at, steps=4000, rate=5e-3)
    metadata = {"recipe": "python -m recipes.butterflies"}
    save_weights(WEIGHTS / "butterflies.safetensors", "generator", 1, net.state_dict(), metadata)


if __name__ == "__main__":
    main()
