"""A bend's change to an image, worked out small and added to the whole.

`cover` is `Bend.cover`: that share of the image's own detail goes, and the rest stays.
"""

from torch import Tensor

from bentwood.media.images import resized, upsampled


def _fitted(cover: Tensor, like: Tensor) -> Tensor:
    return (cover if cover.numel() == 1 else resized(cover, like.shape[2:])).to(like)


def change_of(small: Tensor, unbent: Tensor, bent: Tensor, cover: Tensor) -> Tensor:
    """From images and their two decodings. The VAE's own error is no part of the result."""
    return bent - unbent + _fitted(cover, small) * (unbent - small)


def at_full_size(change: Tensor, small: Tensor, whole: Tensor, cover: Tensor) -> Tensor:
    """What to add to the whole images."""
    paint = upsampled(change + _fitted(cover, small) * small, whole.shape[2:])
    return paint.addcmul_(_fitted(cover, whole), whole, value=-1)
