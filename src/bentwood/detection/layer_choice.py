"""Which of a denoiser's attention layers the untrained detector reads."""

import math
from collections.abc import Mapping

# Objects show best at about this many cells a side: `up_blocks.1` of SD 1.x and 2.x,
# and `up_blocks.0` of SDXL.
TELLING_SIDE = 16
MOST_READ = 8  # SDXL has 30 blocks there, and the first ones tell the most
READ_DEPTHS = (0.35, 0.8)  # the part of each stack in which objects show best


def read_in_unet(decoder: Mapping[str, int], side: int) -> list[str]:
    """From the level of each layer of its decoder, and the side of its usual latents."""
    levels = decoder.values()
    finest = max((lv for lv in levels if side / 2**lv >= TELLING_SIDE), default=min(levels))
    return [name for name, level in decoder.items() if level >= finest][:MOST_READ]


def read_in_stack(depth: int) -> range:
    """The indices, in a transformer's stack of this many blocks."""
    return range(int(READ_DEPTHS[0] * depth), math.ceil(READ_DEPTHS[1] * depth))
