"""When to detect regions, and how strongly to correct. Both go by noise level alone."""

from dataclasses import dataclass, replace

from bentwood.detection.attention import Grid
from bentwood.guidance.correction import involvement
from bentwood.guidance.settings import Settings

# Regions serve the steps after the one that finds them. A step that ends this far past the start
# must detect, or a run of few steps would be corrected too late.
OVERSHOOT = 50
JOINT_LEAD = 100
SETTLED_REUSE = 4  # how many times longer regions are reused once the layout has settled


@dataclass(frozen=True)
class Step:
    """One pass through the denoiser."""

    noise: float
    next_noise: float  # where the step ends
    grid: Grid


def for_joint_attention(settings: Settings) -> Settings:
    """It begins earlier there; `benchmarks.joint` measures what that gains."""
    return replace(settings, start=min(settings.start + JOINT_LEAD, 1000))


def involvement_at(step: Step, settings: Settings) -> float:
    """A long step stands for all the noise that it removes, so its middle counts."""
    s = involvement((step.noise + step.next_noise) / 2, settings.start)
    return s if settings.smooth else float(s > 0)


def is_settled(step: Step, settings: Settings) -> bool:
    return step.noise <= settings.settle


def has_begun(step: Step, settings: Settings) -> bool:
    """Whether the correction needs this step's regions."""
    return involvement_at(step, settings) > 0 or step.next_noise <= settings.start - OVERSHOOT


def should_detect(step: Step, detected_at: float, settings: Settings) -> bool:
    """The paper's box reuse: detect again only when the noise has fallen far enough."""
    wait = settings.reuse * (SETTLED_REUSE if is_settled(step, settings) else 1)
    fallen = detected_at - step.noise
    # Room is sought from the first step: by `start`, an object can no longer be made to appear.
    wanted = settings.room or has_begun(step, settings)
    return wanted and fallen > 0 and fallen >= wait - 1  # timesteps are rounded
