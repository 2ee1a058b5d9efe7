"""Hold regions to what the maps say cell by cell, so that shape decides only where they do not."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bentwood.detection.boxes import Map, Mask
from bentwood.detection.cores import core
from bentwood.detection.untrained import CRUMB, smoothed

FINE_BLUR = 0.015  # of the picture's side; more would smear a small object over its neighbour
LEAST_CELLS = 12 * 12  # on a coarser grid, too many cells hold parts of two objects
LEAD = 1.5  # an object's words clearly lead with this many times the saliency of any rival's
BLANK = 0.02  # of the peak saliency; below it, a cell shows nothing
SPECK = 0.004  # of the picture, at peak saliency; a smaller piece is given to no one
DISTINCT = 0.5  # an object that leads in this share of its mask has been told from its rivals
LOOSE = 0.05  # a tie this weak means that the saliency dips by a fifth on the way to the body


def strongest_rival(salient: Map) -> Map:
    """For each object, the highest saliency among the others."""
    others = ~np.eye(len(salient), dtype=bool)[..., None, None]
    return (salient * others).max(1)


def _solid(lead: Mask, salient: Map) -> Mask:
    """Without the specks in which an object leads by noise alone."""
    solid = np.zeros_like(lead)
    for index, cells in enumerate(lead):
        pieces, _ = ndimage.label(cells)
        masses = np.bincount(pieces.ravel(), (salient[index] * cells).ravel())
        least = max(SPECK * salient.max() * cells.size, CRUMB * masses.max())
        solid[index] = cells & (masses >= least)[pieces]
    return solid


def _copies(masks: Mask, lead: Mask, salient: Map, singles: Sequence[int]) -> Mask:
    """Where a single object leads, apart from its body."""
    copies = np.zeros_like(masks[0])
    for index in singles:
        if (body := masks[index] & lead[index]).any():
            tied = core(body, smoothed(salient)[index], lead.any(0) & ~lead[index])[1]
            copies |= lead[index] & (tied < LOOSE)
    return copies


def follow_evidence(masks: Mask, salient: Map, singles: Sequence[int]) -> tuple[Mask, Mask]:
    """The masks, and the cells that each object must keep out of.

    A cell goes to the object that clearly leads in it, and a distinct object gives up its doubtful
    cells. One that is not yet distinct keeps those, and any second copy of a single rival.
    """
    rival, lit = strongest_rival(salient), salient.max(0) > BLANK * salient.max()
    lead = lit & (salient > LEAD * rival)
    distinct = (masks & lead).sum((1, 2)) >= DISTINCT * (masks & lit).sum((1, 2))
    if (claimed := masks[~distinct].any(0)).any():
        lead &= ~(claimed & _copies(masks, lead, salient, singles))
    barred = (lead.any(0) & ~lead) | (distinct[:, None, None] & lit & (salient < LEAD * rival))
    return (masks & ~barred) | _solid(lead & masks.any(0), salient), barred
