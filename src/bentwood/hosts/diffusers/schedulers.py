"""The common schedulers, by short name."""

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


def is_flow(scheduler: Any) -> bool:
    """Whether the model goes from noise to image along a straight line."""
    return "FlowMatch" in type(scheduler).__name__ or bool(scheduler.config.get("use_flow_sigmas"))


def set_scheduler(pipe: Any, name: str) -> None:
    import diffusers  # the command line lists the names without it

    if is_flow(pipe.scheduler) or isinstance(pipe.scheduler, diffusers.SCMScheduler):
        raise InputError(f"{type(pipe).__name__} needs its own scheduler; leave {name!r} out.")
    kind, options = SCHEDULERS[name]
    pipe.scheduler = getattr(diffusers, kind).from_config(pipe.scheduler.config, **options)
