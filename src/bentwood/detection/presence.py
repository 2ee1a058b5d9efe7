"""Whether each object is in the picture at all, and how much help a faint one needs."""

import numpy as np

from bentwood.detection.boxes import Map, Mask
from bentwood.detection.untrained import background, saliency, smoothed

FAINT = 0.7  # with less presence than this, an object may go missing
RAMP = 0.1  # how much fainter still it is when it is lifted in full


def presence(maps: Map, masks: Mask) -> Map:
    """From 0 to 1, beside the plainest object, in the cells of its mask where each leads.

    Some nouns are far quieter than others. So it is enough to be as salient as the rest, or to
    stand as many times above one's own background.
    """
    salient, smooth = saliency(maps), smoothed(maps)
    cells = masks & (salient > 0) & (salient == salient.max(0))
    if not cells.any():
        return np.zeros(len(maps))
    floor = background(smooth)[:, 0, 0] + 1e-4 * smooth.max()
    contrast = ((smooth * cells).max((1, 2)) / floor - 1).clip(min=1e-9)
    loudness = (salient * cells).max((1, 2))
    return np.maximum(loudness / loudness.max(), contrast / contrast.max())


def lift_for(presences: Map) -> Map:
    """How strongly to lift each object's words, from 0 to 1."""
    return ((FAINT - presences) / RAMP).clip(0, 1)
