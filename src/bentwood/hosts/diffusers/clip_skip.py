"""Clip skip, counted as AUTOMATIC1111 and ComfyUI count it.

diffusers' own keyword counts otherwise, leaves the negative prompt out, and fails on SD 1.x with
recent versions of transformers.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import Hook
from bentwood.hosts.diffusers.families.base import Family


def _with_layers(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, kwargs | {"output_hidden_states": True}


def _without_last(count: int, encoder: Any, _: Any, output: Any) -> None:
    """SD 1.x and 2.x read the normalised last layer, and SDXL and SD 3 the one before it."""
    output.hidden_states = output.hidden_states[:-count]
    norm = getattr(encoder, "text_model", encoder).final_layer_norm
    output.last_hidden_state = norm(output.hidden_states[-1])


@contextmanager
def clip_skipped(family: Family, skip: int | None) -> Iterator[None]:
    """Read CLIP's layer `skip` from the end, or the model's usual one if that comes earlier."""
    if skip and not family.takes("clip_skip"):
        raise UnsupportedError(f"{family.name} reads none of CLIP's layers; leave clip skip out.")
    usual = 1 if family.denoiser.config.get("use_linear_projection") is False else 2  # 1 in SD 1.x
    count = (skip or usual) - usual
    encoders = (getattr(family.pipe, name, None) for name in ("text_encoder", "text_encoder_2"))
    with ExitStack() as stack:
        for encoder in filter(None, encoders) if count > 0 else ():
            if count + usual > (layers := encoder.config.num_hidden_layers):
                raise InputError(f"A clip skip of {skip} will not do; use 1 to {layers}.")
            before = encoder.register_forward_pre_hook(Hook(_with_layers), with_kwargs=True)
            stack.enter_context(before)
            stack.enter_context(encoder.register_forward_hook(Hook(_without_last, count)))
        yield
