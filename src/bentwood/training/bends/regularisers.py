"""Regularisers and augmentation, against the junk that a critic rewards."""

import kornia.augmentation as K
import torch
from kornia.filters import box_blur, gaussian_blur2d, sobel
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.media.images import resized


def edges(images: Tensor, side: int) -> Tensor:
    """Edge strength on a grid, as unit vectors whose dot product is a correlation."""
    small = resized(images, side)
    strength = sobel(small).mean(1).flatten(1)
    return F.normalize(strength - strength.mean(1, keepdim=True), dim=1, eps=1e-4)


def lost_structure(bent: Tensor, unbent: Tensor) -> Tensor:
    """0 while each image's edges lie where its unbent edges do, and 1 once they are gone."""
    return (1 - (edges(bent, 32) * edges(unbent, 32)).sum(1)).square().mean()


def subject(images: Tensor) -> Tensor:
    """A soft (n, 1, height, width) mask of where the features gather."""
    busy = gaussian_blur2d(sobel(resized(images, 64)).mean(1, keepdim=True), 17, (4.0, 4.0))
    return resized(
        (4 * (busy / busy.mean((2, 3), keepdim=True) - 1.3)).clamp(0, 1), images.shape[2:]
    )


def lost_detail(bent: Tensor, unbent: Tensor) -> Tensor:
    """The squared change of detail where the unbent image has features. Even areas are free."""
    change, unbent = resized(bent - unbent, 64), resized(unbent, 64)
    features = box_blur(sobel(unbent).mean(1, keepdim=True), 3)
    weights = features / features.mean((2, 3), keepdim=True)
    return (weights * (change - box_blur(change, 7)).square()).mean()


def lost_differences(bent: Tensor, unbent: Tensor) -> Tensor:
    """0 while the images differ from each other, in coarse colour, as the unbent ones do."""
    small = resized(torch.cat([bent, unbent]), 16)
    after, before = ((batch - batch.mean(0)).flatten() for batch in small.chunk(2))
    return 1 - F.cosine_similarity(after, before, 0, eps=1e-3)


def mesh(images: Tensor, period: int) -> Tensor:
    """The amplitude of detail that repeats every `period` pixels, as upsampling's artefacts do."""
    height, width = (side - side % (4 * period) for side in images.shape[2:])
    if not (height and width):
        return images.new_zeros(())
    detail = (images - box_blur(images, period + 1))[..., :height, :width]
    return (F.avg_pool2d(F.pixel_unshuffle(detail, period), 4).square().mean() + 1e-6).sqrt()


def chequers(layer: nn.Module) -> bool:
    """Whether it enlarges with separate weights for neighbouring pixels, which a bend upsets."""
    strided = isinstance(layer, nn.ConvTranspose2d) and max(layer.stride) > 1
    return strided or isinstance(layer, nn.PixelShuffle)


def evened(gradient: Tensor, blur: float) -> Tensor:
    """Each image's gradient, blurred by a share of its side, with a root mean square of 1."""
    sigma = blur * min(gradient.shape[2:])
    gradient = gaussian_blur2d(gradient, 2 * round(3 * sigma) + 1, (sigma, sigma))
    unit = F.normalize(gradient.flatten(1), eps=1e-30).view_as(gradient)
    return unit * gradient[0].numel() ** 0.5


def random_views(images: Tensor, size: int, least_area: float, blur: bool) -> Tensor:
    """A random resized crop, a rotation of up to 5 degrees, and perhaps a blur."""
    if (factor := size / least_area**0.5 / min(images.shape[2:])) < 1:  # or the crop would alias
        images = resized(images, [round(factor * side) for side in images.shape[2:]])
    views = nn.Sequential(
        K.RandomResizedCrop((size, size), (least_area, 1), cropping_mode="resample"),
        K.RandomRotation(5, p=1),
        K.RandomGaussianBlur(5, (0.1, 1.5), p=0.5) if blur else nn.Identity(),
    )
    return views(images)
