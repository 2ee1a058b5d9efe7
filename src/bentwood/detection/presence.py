"""Whether each object is in the picture at all, and how much help a faint one needs."""

import numpy as np

from bentwood.detection.boxes import Map, Mask
from bentwood.detection.evidence import FINE_BLUR, strongest_rival
from bentwood.detection.untrained import background, saliency, smoothed

FAINT = 0.7  # with less presence than this, an object may go missing
RAMP = 0.1  # how much fainter still it is when it is lifted in full
PLAIN = 0.8  # an object with this much presence is no echo, though a look-alike has the same map
ECHO = 0.45  # an echo nowhere rises above its rivals' maps by this share of its own peak


def _floor(smooth: Map) -> Map:
    """Each map's background, as a divisor."""
    return background(smooth) + 1e-4 * smooth.max()


def presence(maps: Map, masks: Mask) -> Map:
    """From 0 to 1, beside the plainest object, in the cells of its mask where each leads.

    Some nouns are far quieter than others. So it is enough to be as salient as the rest, or to
    stand as many times above one's own background.
    """
    salient, smooth = saliency(maps), smoothed(maps)
    cells = masks & (salient > 0) & (salient == salient.max(0))
    if not cells.any():
        return np.zeros(len(maps))
    contrast = ((smooth * cells).max((1, 2)) / _floor(smooth)[:, 0, 0] - 1).clip(min=1e-9)
    loudness = (salient * cells).max((1, 2))
    return np.maximum(loudness / loudness.max(), contrast / contrast.max())


def echoes(maps: Map, presences: Map) -> Mask:
    """Whose map is but a fainter copy of its rivals', as that of an absent object ends up.

    A quiet noun is no echo if it leads somewhere in contrast with its own background.
    """
    if not presences.any():  # nothing shows, so there is nothing to echo
        return np.zeros(len(maps), bool)
    smooth = smoothed(maps, FINE_BLUR)
    above, echo = (smooth - background(smooth)).clip(min=0), presences < PLAIN
    for scaled in (above, above / _floor(smooth)):
        echo &= (scaled - strongest_rival(scaled)).max((1, 2)) < ECHO * scaled.max((1, 2))
    return echo


def lift_for(presences: Map) -> Map:
    """How strongly to lift each object's words, from 0 to 1."""
    return ((FAINT - presences) / RAMP).clip(0, 1)
