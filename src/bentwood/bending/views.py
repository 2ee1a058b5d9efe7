"""What the critic sees of a picture in training."""

import kornia.augmentation as K
from torch import Tensor, nn
from torch.nn import functional as F

ZOOM, ROAM = 1.6, 0.2


def _shrunk(pictures: Tensor, side: float) -> Tensor:
    """No larger than the closest view needs, since the views' own sampling would alias."""
    if (factor := side / min(pictures.shape[2:])) >= 1:
        return pictures
    return F.interpolate(pictures, scale_factor=factor, mode="bilinear", antialias=True)


def paper_views(pictures: Tensor, size: int) -> Tensor:
    """As in the authors' code: a random resized crop, a rotation of up to 5 degrees and a blur."""
    views = nn.Sequential(
        K.RandomResizedCrop((size, size), (0.5, 1), cropping_mode="resample"),
        K.RandomRotation(5, p=1),
        K.RandomGaussianBlur(5, (0.1, 1.5), p=0.5),
    )
    return views(_shrunk(pictures, size / 0.5**0.5))


def roaming_views(pictures: Tensor, size: int) -> Tensor:
    """Zoomed views that also cross the mirrored borders, so that the corners get their share."""
    view = K.RandomAffine(5, (ROAM, ROAM), (1, ZOOM), padding_mode="reflection", p=1)
    return view(_shrunk(pictures, size * ZOOM))
