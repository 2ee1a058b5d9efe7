"""What keeps the default recipe from the junk that a critic rewards."""

from kornia.filters import box_blur, gaussian_blur2d, sobel
from torch import Tensor
from torch.nn import functional as F


def edges(pictures: Tensor, side: int) -> Tensor:
    """Edge strength on a grid, as unit vectors whose dot product is a correlation."""
    small = F.interpolate(pictures, side, mode="bilinear", antialias=True)
    strength = sobel(small).mean(1).flatten(1)
    return F.normalize(strength - strength.mean(1, keepdim=True), dim=1, eps=1e-4)


def lost_structure(bent: Tensor, unbent: Tensor, floor: float) -> Tensor:
    """How far the correlation of each picture's edges with its unbent edges is below `floor`."""
    return (floor - (edges(bent, 32) * edges(unbent, 32)).sum(1)).relu().mean()


def mesh(pictures: Tensor, period: int) -> Tensor:
    """The amplitude of detail that repeats every `period` pixels, as upsampling's artefacts do."""
    height, width = (side - side % (4 * period) for side in pictures.shape[2:])
    if not (height and width):
        return pictures.new_zeros(())
    detail = (pictures - box_blur(pictures, period + 1))[..., :height, :width]
    return (F.avg_pool2d(F.pixel_unshuffle(detail, period), 4).square().mean() + 1e-6).sqrt()


def evened(gradient: Tensor) -> Tensor:
    """Each picture's gradient, without its finest noise and with a root mean square of 1."""
    sigma = min(gradient.shape[2:]) / 128
    gradient = gaussian_blur2d(gradient, 2 * int(3 * sigma) + 1, (sigma, sigma))
    return F.normalize(gradient, dim=(1, 2, 3), eps=1e-30) * gradient[0].numel() ** 0.5
