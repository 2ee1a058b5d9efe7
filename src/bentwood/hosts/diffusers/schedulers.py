"""The common schedulers, by short name."""

import inspect
from typing import Any

from bentwood.core.errors import InputError

SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ddim": ("DDIMScheduler", {}),
    "ddpm": ("DDPMScheduler", {}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "lms": ("LMSDiscreteScheduler", {}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "heun": ("HeunDiscreteScheduler", {}),
    "dpm": ("DPMSolverMultistepScheduler", {}),
    "dpm-karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "unipc": ("UniPCMultistepScheduler", {}),
    "lcm": ("LCMScheduler", {}),
}
# For a model that was trained on EDM's noise schedule, as Playground v2.5 was.
_EDM: dict[str, tuple[str, dict[str, Any]]] = {
    "euler": ("EDMEulerScheduler", {}),
    "dpm": ("EDMDPMSolverMultistepScheduler", {}),
    "dpm-karras": ("EDMDPMSolverMultistepScheduler", {"sigma_schedule": "karras"}),
}


def is_flow(scheduler: Any) -> bool:
    """Whether the model goes from noise to image along a straight line."""
    return "FlowMatch" in type(scheduler).__name__ or bool(scheduler.config.get("use_flow_sigmas"))


def _suitable(scheduler: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Those that can follow this one's noise schedule; the others would drop it in silence."""
    import diffusers  # the command line lists the names without it

    if is_flow(scheduler) or isinstance(scheduler, diffusers.SCMScheduler):
        return {}
    table = _EDM if hasattr(scheduler, "precondition_noise") else SCHEDULERS
    zero_snr = "rescale_betas_zero_snr"
    return {
        name: (getattr(diffusers, kind), options)
        for name, (kind, options) in table.items()
        if not scheduler.config.get(zero_snr)
        or zero_snr in inspect.signature(getattr(diffusers, kind)).parameters
    }


def set_scheduler(pipe: Any, name: str, **changes: Any) -> None:
    """Use the named scheduler on the model's noise schedule, with these `changes` to it."""
    if not (suitable := _suitable(pipe.scheduler)):
        raise InputError(f"{type(pipe).__name__} needs its own scheduler; leave {name!r} out.")
    if name not in suitable:
        raise InputError(
            f"{name!r} cannot follow this model's noise schedule; use {', '.join(suitable)}."
        )
    kind, options = suitable[name]
    pipe.scheduler = kind.from_config(pipe.scheduler.config, **options | changes)
