"""Keep a bend to one object: to its region in the denoiser, and to its outline in the image."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.outlines import outlines
from bentwood.detection.untrained import foreground, saliency
from bentwood.guidance.report import DetectionStep
from bentwood.guidance.session import Session

CONTRAST = 1.5  # how much more attention an object's words get in its region than outside it
OWN_SHARE = 0.5  # and how much of the strongest rival's, there
SAME = 0.99  # the correlation at which two latents are one, whatever their scaling


def _stands_out(detection: DetectionStep, index: int) -> bool:
    own, mask = detection.maps[index], detection.regions.masks[index]
    return bool(mask.any() and not mask.all() and own[mask].mean() > CONTRAST * own[~mask].mean())


def shows(detection: DetectionStep, index: int) -> bool:
    """Whether the object stands out in its mask: a detector gives every noun some region."""
    if detection.regions.missing[index] or not _stands_out(detection, index):
        return False
    inside = saliency(detection.maps)[:, detection.regions.masks[index]].mean(1)
    return bool(inside[index] >= OWN_SHARE * inside.max())


def _found(session: Session, image: int, key: str) -> tuple[int, DetectionStep] | None:
    """The index of the key's object, and the last detection, if it shows in this image."""
    index, last = session.plans[image].bent.get(key), session.last_detection(image)
    return (index, last) if index is not None and last and shows(last, index) else None


def _bodies(detection: DetectionStep) -> NDArray[np.bool_]:
    """Every object's cells. One seldom fills the user's box, so its map says where in it."""
    masks, salient = detection.regions.masks.copy(), saliency(detection.maps)
    for index, is_drawn in enumerate(detection.regions.drawn):
        if is_drawn and _stands_out(detection, index):
            masks[index] &= foreground(salient[index])
    return masks


def region_masks(session: Session, key: str) -> Tensor | None:
    """(images, 1, height, width): where the key's bend is to act now. None is nowhere."""
    masks = None
    for image in range(len(session.plans)):
        if found := _found(session, image, key):
            region = found[1].regions.masks[found[0]].astype(np.float32)
            masks = torch.zeros(len(session.plans), 1, *region.shape) if masks is None else masks
            masks[image] = torch.from_numpy(region)
            session.mark_bent(image, found[0], region)
    return masks


def _signature(latents: Tensor) -> Tensor:
    """(n, channels, height, width) as unit vectors that no channel's shift or scale changes."""
    cells = latents.detach().flatten(2).float()
    return F.normalize(F.normalize(cells - cells.mean(2, keepdim=True), dim=2).flatten(1))


def source_of(latent: Tensor, runs: Iterable[tuple[Session, Tensor]]) -> tuple[Session, int] | None:
    """The session and the image that one latent came from, among sessions and their latents."""
    best, source = SAME, None
    for session, latents in runs:
        theirs = _signature(latents)
        match, image = (theirs @ _signature(latent)[0].to(theirs)).max(0)
        if float(match) > best:
            best, source = float(match), (session, int(image))
    return source


def composite(
    session: Session, image: int, plain: Tensor, keys: Iterable[str], bent: Callable[[str], Tensor]
) -> Tensor:
    """The plain image, in [-1, 1], joined with each key's bent one along its object's outline."""
    result, edges = plain.clone(), None
    for key in keys:
        if found := _found(session, image, key):
            edges = outlines(_bodies(found[1]), plain / 2 + 0.5) if edges is None else edges
            if (share := edges[found[0]]).any():
                result += share.to(plain) * (bent(key).clamp(-1, 1) - plain)
                session.mark_bent(image, found[0], share.numpy())
    return result
