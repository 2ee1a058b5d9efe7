"""How noisy each step is, on one scale for every scheduler.

A noise level is the Stable Diffusion timestep, 0 to 1000, with the same signal-to-noise ratio. A
flow model's shift is undone first: it says how much more noise its images need to look as noisy.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bentwood.core.errors import UnsupportedError
from bentwood.guidance.noise import SD_LOG_SIGMAS, levels_of, log_sigmas_of
from bentwood.hosts.diffusers.schedulers import is_flow


def _log_shift(scheduler: Any) -> float:
    """A shift that goes by the image's size is taken at the model's own size."""
    config = scheduler.config
    if config.get("use_dynamic_shifting"):
        return float(config.get("max_shift", 1.15))
    return float(np.log(config.flow_shift if config.get("use_flow_sigmas") else config.shift))


def noise_levels(scheduler: Any) -> list[float]:
    """The level of each of the scheduler's timesteps."""
    timesteps = np.array(scheduler.timesteps.tolist(), dtype=float)
    continuous = scheduler.config.get("timestep_type") == "continuous"
    if is_flow(scheduler):
        shares = timesteps / scheduler.config.num_train_timesteps
        log_sigmas = torch.from_numpy(shares.clip(0, 1)).logit().numpy() - _log_shift(scheduler)
    elif type(scheduler).__name__ == "SCMScheduler":  # its timesteps are angles
        log_sigmas = np.log(np.tan(timesteps.clip(1e-6, np.pi / 2 - 1e-6)))
    elif hasattr(scheduler, "precondition_noise") or (continuous and timesteps.max() < 10):
        log_sigmas = 4 * timesteps  # EDM passes log(sigma) / 4
    elif hasattr(scheduler, "alphas_cumprod"):
        table = log_sigmas_of(np.array(scheduler.alphas_cumprod.tolist()))
        log_sigmas = np.interp(timesteps, np.arange(len(table)), table)
    else:
        raise UnsupportedError(
            f"The noise levels of {type(scheduler).__name__} are unknown; "
            "use DDIM, Euler, DPM-Solver, UniPC or another common scheduler."
        )
    return levels_of(log_sigmas)


def noised(
    scheduler: Any, latents: Tensor, noise: Tensor, levels: NDArray[Any]
) -> tuple[Tensor, Tensor]:
    """The denoiser's input and timestep for each clean latent at its noise level."""
    wanted = np.interp(levels, np.arange(len(SD_LOG_SIGMAS)), SD_LOG_SIGMAS)
    if is_flow(scheduler):
        shares = torch.from_numpy(wanted + _log_shift(scheduler)).sigmoid().float()
        noisy = latents.lerp(noise, shares.to(latents).view(-1, 1, 1, 1))
        return noisy, shares * scheduler.config.num_train_timesteps
    if (
        not hasattr(scheduler, "alphas_cumprod")
        or scheduler.config.get("timestep_type") == "continuous"
    ):
        raise UnsupportedError(
            f"Images cannot be noised for {type(scheduler).__name__}; "
            "use a model that takes many steps, with a scheduler such as DDIM."
        )
    table = np.array(scheduler.alphas_cumprod.tolist())
    timesteps = np.interp(wanted, log_sigmas_of(table), np.arange(len(table))).round().astype(int)
    alpha_bar = torch.from_numpy(table[timesteps]).to(latents).view(-1, 1, 1, 1)
    return alpha_bar.sqrt() * latents + (1 - alpha_bar).sqrt() * noise, torch.from_numpy(timesteps)


def clean_estimate(
    scheduler: Any, noisy: Tensor, output: Tensor, timestep: float
) -> tuple[Tensor, Tensor]:
    """The clean latent and the noise that the denoiser's output stands for."""
    if is_flow(scheduler):
        clean = noisy - timestep / scheduler.config.num_train_timesteps * output
        return clean, clean + output
    alpha_bar = float(scheduler.alphas_cumprod[int(timestep)].clamp(1e-8, 1 - 1e-8))
    alpha, sigma = alpha_bar**0.5, (1 - alpha_bar) ** 0.5
    clean = {
        "epsilon": (noisy - sigma * output) / alpha,
        "v_prediction": alpha * noisy - sigma * output,
        "sample": output,
    }[scheduler.config.prediction_type]
    return clean, (noisy - alpha * clean) / sigma
