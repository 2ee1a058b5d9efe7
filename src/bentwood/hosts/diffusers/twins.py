"""An attention processor's twin does the same work with `scaled_dot_product_attention`."""

from copy import copy
from typing import Any

_TWINS = {
    "AttnProcessor": "AttnProcessor2_0",
    "SlicedAttnProcessor": "AttnProcessor2_0",
    "XFormersAttnProcessor": "AttnProcessor2_0",
    "XFormersJointAttnProcessor": "JointAttnProcessor2_0",
    "IPAdapterAttnProcessor": "IPAdapterAttnProcessor2_0",
    "IPAdapterXFormersAttnProcessor": "IPAdapterAttnProcessor2_0",
}


def twin_name(processor: Any) -> str:
    """The twin's class, which may be the processor's own."""
    name = type(processor).__name__
    return _TWINS.get(name, name)


def twin_of(processor: Any) -> Any:
    """It has the same weights. None if the processor needs no twin."""
    name = _TWINS.get(type(processor).__name__)
    if not (name or hasattr(processor, "_attention_backend")):
        return None
    from diffusers.models import attention_processor

    twin = copy(processor)
    twin.__class__ = getattr(attention_processor, name) if name else type(processor)
    twin._attention_backend = "native"
    return twin
