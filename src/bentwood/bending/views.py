"""What the critic sees of a picture in training."""

import kornia.augmentation as K
from torch import Tensor, nn

from bentwood.core.pictures import resized


def random_views(pictures: Tensor, size: int, least_area: float, blur: bool) -> Tensor:
    """A random resized crop, a rotation of up to 5 degrees, and perhaps a blur."""
    if (factor := size / least_area**0.5 / min(pictures.shape[2:])) < 1:  # or the crop would alias
        pictures = resized(pictures, [round(factor * side) for side in pictures.shape[2:]])
    views = nn.Sequential(
        K.RandomResizedCrop((size, size), (least_area, 1), cropping_mode="resample"),
        K.RandomRotation(5, p=1),
        K.RandomGaussianBlur(5, (0.1, 1.5), p=0.5) if blur else nn.Identity(),
    )
    return views(pictures)
