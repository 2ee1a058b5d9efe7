"""Put a pipeline on its device, whole or a piece at a time."""

from typing import Any

import torch

from bentwood.core.errors import InputError, UnsupportedError, check_choice

MODES = ("model", "group", "sequential")
_SMALL = ["vae", "safety_checker"]  # they stay on the GPU, and use weights outside their layers


def offload_mode(offload: bool | str, device: torch.device) -> str | None:
    if not offload:
        return None
    check_choice("offload mode", mode := "model" if offload is True else offload, MODES)
    if device.type == "cpu":
        raise InputError("Offload moves a model between a GPU and the CPU; leave it off here.")
    return mode


def is_offloaded(model: torch.nn.Module) -> bool:
    from diffusers.hooks.group_offloading import _is_group_offload_enabled

    return hasattr(model, "_hf_hook") or _is_group_offload_enabled(model)


def place(pipe: Any, device: torch.device, mode: str | None) -> None:
    if mode == "model":
        pipe.enable_model_cpu_offload(device=device)
    elif mode == "group":
        # A stream fetches the next layer while one runs. Pinning all layers would double the RAM.
        stream = dict.fromkeys(("use_stream", "low_cpu_mem_usage"), device.type == "cuda")
        pipe.enable_group_offload(
            device, offload_type="leaf_level", exclude_modules=_SMALL, **stream
        )
    elif mode == "sequential":
        if any(hasattr(part, "hf_quantizer") for part in pipe.components.values()):
            raise UnsupportedError(
                "Sequential offload cannot move quantised weights; use --offload-mode group."
            )
        pipe.enable_sequential_cpu_offload(device=device)
    else:
        pipe.to(device)
