"""One scale of noise for every model: the Stable Diffusion timestep with the same log sigma."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def log_sigmas_of(alphas_cumprod: NDArray[np.float64]) -> NDArray[np.float64]:
    signal = alphas_cumprod.clip(1e-12, 1 - 1e-12)
    return 0.5 * np.log((1 - signal) / signal)


SD_LOG_SIGMAS = log_sigmas_of(np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2))


def levels_of(log_sigmas: ArrayLike) -> list[float]:
    levels = np.interp(np.asarray(log_sigmas), SD_LOG_SIGMAS, np.arange(len(SD_LOG_SIGMAS)))
    return list(levels.round(2).tolist())
