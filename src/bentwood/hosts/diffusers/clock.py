"""Tell which step a pass of the denoiser is, without waiting for the device after the first."""

from typing import Any

import torch
from torch import Tensor

from bentwood.guidance.schedule import Step
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.hosts.diffusers.noise import noise_levels
from bentwood.hosts.diffusers.schedulers import is_flow


def _index(scheduler: Any, timestep: Any) -> int:
    """Where in the scheduler's timesteps a run is; img2img and refiners skip the first ones."""
    for name in ("step_index", "begin_index"):
        if (index := getattr(scheduler, name, None)) is not None:
            return int(index)
    if is_flow(scheduler):  # these pipelines rescale the timestep, and always tell of a late start
        return 0
    timesteps, timestep = scheduler.timesteps, torch.as_tensor(timestep)
    offset = (timestep.data_ptr() - timesteps.data_ptr()) // timesteps.element_size()
    if timestep.device == timesteps.device and 0 <= offset < len(timesteps):
        return int(offset)  # a pipeline's loop passes a view of the timesteps
    return int((timesteps.cpu().double() - float(timestep.flatten()[0])).abs().argmin())


class Clock:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._timesteps: Tensor | None = None  # each run has its own

    def step(self, given: Arguments) -> Step:
        scheduler = self._family.pipe.scheduler
        if scheduler.timesteps is not self._timesteps:
            self.levels, self._grid = noise_levels(scheduler), self._family.grid(given)
            self._timesteps = scheduler.timesteps
        index = min(_index(scheduler, given.get("timestep")), len(self.levels) - 1)
        lower = (level for level in self.levels[index:] if level < self.levels[index])
        return Step(self.levels[index], next(lower, 0.0), self._grid)
