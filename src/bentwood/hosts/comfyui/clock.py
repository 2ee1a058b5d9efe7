"""Tell which step a pass of the denoiser is.

A pass gets its sigma on the device, and reading it waits for a GPU. Plain Euler never waits, so its
steps are counted instead. Nearly all other samplers read a sigma at each step themselves, and many
also run between the schedule's sigmas.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from comfy.k_diffusion.sampling import sample_euler
from comfy.model_sampling import CONST
from scipy.special import logit
from torch import Tensor

from bentwood.detection.attention import Grid
from bentwood.guidance.noise import levels_of
from bentwood.guidance.schedule import Step


def keeps_to_schedule(sampler: Any) -> bool:
    """Whether each step's passes are at its own sigma, and its callback follows them."""
    return getattr(sampler, "sampler_function", None) is sample_euler and not sampler.extra_options


class Clock:
    def __init__(self, model_sampling: Any, sigmas: Tensor, grid: Grid) -> None:
        self._grid, self._log_shift = grid, None
        if isinstance(model_sampling, CONST):  # a flow, whose middle shows its shift
            self._log_shift = logit(float(model_sampling.percent_to_sigma(0.5)))
        self._levels = self._levels_of(sigmas.tolist())
        self._index: int | None = None  # of the step, if they are counted

    def _levels_of(self, sigmas: list[float]) -> list[float]:
        if self._log_shift is None:
            return levels_of(np.log(np.maximum(sigmas, 1e-12)))
        return levels_of(logit(np.clip(sigmas, 0, 1)) - self._log_shift)

    def counting(self, callback: Callable[..., None] | None) -> Callable[..., None]:
        """For a sampler that keeps to its schedule, the callback to give it in place of this."""
        self._index = 0

        def count(index: int, *args: Any) -> None:
            self._index = index + 1
            if callback:
                callback(index, *args)

        return count

    def step(self, sigma: Tensor) -> Step:
        if self._index is None:
            (noise,) = self._levels_of([sigma[0].item()])
        else:
            noise = self._levels[self._index]
        return Step(noise, next((lv for lv in self._levels if lv < noise), 0.0), self._grid)
