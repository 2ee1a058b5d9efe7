"""When and where a bend acts in a denoiser."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from bentwood.bending.stage import Stage
from bentwood.guidance.schedule import Step

Masks = Callable[[], Tensor | None]  # (images, 1, height, width) now; None is nowhere


@dataclass
class DenoiserBend:
    """It acts at each stage's noise levels, and with `masks` only there."""

    masks: Masks | None = None
    _reached: dict[Stage, bool] = field(default_factory=dict)

    def edit(self, stage: Stage, step: Step, x: Tensor) -> Tensor:
        low, high = stage.noise or (0, 1000)
        # In a run of few steps, one step may leap the whole range.
        acts = low <= step.noise <= high or (step.noise > high and step.next_noise <= low)
        self._reached[stage] = acts or self._reached.get(stage, False)
        if not acts:
            return x
        if self.masks is None:
            return stage(x)
        if (masks := self.masks()) is None:
            return x
        return stage.masked(masks.repeat(len(x) // len(masks), 1, 1, 1))(x)

    def warnings(self) -> list[str]:
        unreached = (stage.noise for stage, was in self._reached.items() if not was and stage.noise)
        return [
            f"A bend did nothing: no step reached its noise levels, {low:g} to {high:g}."
            for low, high in unreached
        ]
