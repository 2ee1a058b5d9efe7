"""Choosing a device and a precision."""

import torch

from bentwood.core.errors import InputError, first_line
from bentwood.core.runs import this_process

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device(name: str | None = None) -> torch.device:
    """The named device; or CUDA, then MPS, then the CPU. Each process of a launch gets its GPU."""
    if name is None and torch.cuda.is_available():
        return torch.device("cuda", this_process().local_rank % torch.cuda.device_count())
    if name is None:
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {name!r} is not usable ({first_line(error)[:80]}); try cpu, cuda or mps."
        ) from error


def choose_dtype(name: str | None, device: torch.device) -> str:
    """The name of the precision to use: fp16 on CUDA and fp32 elsewhere, unless one is named."""
    if name is not None and name not in DTYPES:
        raise InputError(f"There is no dtype {name!r}; use {', '.join(DTYPES)}.")
    return name or ("fp16" if device.type == "cuda" else "fp32")
