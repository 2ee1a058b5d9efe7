"""What the nodes put on a clone of a model. It acts only while that clone is sampled."""

from dataclasses import replace
from typing import Any

from comfy.patcher_extension import WrappersMP

from bentwood.core.errors import InputError
from bentwood.hosts.comfyui.guide import Guide
from bentwood.hosts.comfyui.loras import ObjectLora
from bentwood.hosts.comfyui.run import KEY, Steering, sample


def steering_of(model: Any) -> Steering:
    return model.get_attachment(KEY) or Steering()


def guide_of(model: Any) -> Guide:
    if (guide := steering_of(model).guide) is None:
        raise InputError("This model is not guided; connect the model output of a Guide node.")
    return guide


def steered(model: Any, **changes: Any) -> Any:
    """A clone of the model, with these changes to its steering."""
    clone, steering = model.clone(), replace(steering_of(model), **changes)
    clone.set_attachments(KEY, steering)
    clone.remove_wrappers_with_key(WrappersMP.SAMPLER_SAMPLE, KEY)
    # A plain function, since ComfyUI deep-copies what it finds in some of its options.
    clone.add_wrapper_with_key(
        WrappersMP.SAMPLER_SAMPLE, KEY, lambda *args: sample(steering, *args)
    )
    return clone


def guided(model: Any, guide: Guide) -> Any:
    if steering_of(model).guide:
        raise InputError("This model is guided already; connect the model from before that Guide.")
    return steered(model, guide=guide)


def with_lora(model: Any, key: str, lora: ObjectLora) -> Any:
    if key in (loras := steering_of(model).loras):
        raise InputError(f"{key!r} has two LoRAs; give it one.")
    guide = guide_of(model).asking(loras=[*loras, key])
    return steered(model, guide=guide, loras={**loras, key: lora})
