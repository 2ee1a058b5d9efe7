"""Choosing a device and a precision, and seeding a device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from bentwood.core.errors import InputError, check_choice, first_line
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


def choose_dtype(name: str | None, device: torch.device, halves: Sequence[str] = ("fp16",)) -> str:
    """The named precision; else on a GPU the first of `halves` that is fast there; else fp32.

    `halves` are those in which the model does not overflow. MPS always gets one, since it shares
    the machine's memory and has nowhere to offload to.
    """
    if name is not None:
        check_choice("dtype", name, DTYPES)
        return name
    if device.type not in ("cuda", "mps"):
        return "fp32"
    fast = (half for half in halves if half == "fp16" or has_fast_bf16(device))
    return next(fast, halves[0] if device.type == "mps" else "fp32")


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the CPU and this device for a block, and leave the caller's random state as it was."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield
