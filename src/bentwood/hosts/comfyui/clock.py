"""Tell which step a pass of the denoiser is, from its sigma."""

from typing import Any

import numpy as np
from comfy.model_sampling import CONST
from scipy.special import logit
from torch import Tensor

from bentwood.detection.attention import Grid
from bentwood.guidance.noise import levels_of
from bentwood.guidance.schedule import Step


class Clock:
    def __init__(self, model_sampling: Any, sigmas: Tensor, grid: Grid) -> None:
        self._grid, self._log_shift = grid, None
        if isinstance(model_sampling, CONST):  # a flow, whose middle shows its shift
            self._log_shift = logit(float(model_sampling.percent_to_sigma(0.5)))
        self._levels = self._levels_of(sigmas.tolist())

    def _levels_of(self, sigmas: list[float]) -> list[float]:
        if self._log_shift is None:
            return levels_of(np.log(np.maximum(sigmas, 1e-12)))
        return levels_of(logit(np.clip(sigmas, 0, 1)) - self._log_shift)

    def step(self, sigma: Tensor) -> Step:
        """It is read from the device, since samplers also run between the schedule's sigmas."""
        (noise,) = self._levels_of([sigma[0].item()])
        return Step(noise, next((lv for lv in self._levels if lv < noise), 0.0), self._grid)
