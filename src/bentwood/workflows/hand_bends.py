"""Bends that need no training."""

from typing import Any

from bentwood.bending.bend import Bend
from bentwood.bending.layers import find_layer
from bentwood.bending.operations import SPATIAL, Operation, shift
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.hosts.diffusers.parts import image_model
from bentwood.models.origin import Origin


def hand_bend(generator: Any, operation: str, *amounts: float, layer: str | None = None) -> Bend:
    """`hand_bend(generator, "rotate", 30)` makes a bend of one of the hand-set operations."""
    edit = Operation(operation, amounts)
    model = image_model(generator, layer, num_inference_steps=1)
    found = find_layer(model, layer)
    if edit.function in SPATIAL and found.shape[1:] == (1, 1):
        raise InputError(f"The layer {found.name!r} is one pixel; {operation} a larger one.")
    if edit.function is shift and any(amounts):
        sides = found.shape[:0:-1]
        if not any(round(share * side) % side for share, side in zip(amounts, sides, strict=False)):
            raise InputError(
                f"That shift moves none of the layer's {sides[0]} x {sides[1]} pixels; "
                "give shares of the side, such as 0.25."
            )
    return Bend(Origin.of(model), (Stage(found, edit),))
