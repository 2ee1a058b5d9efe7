"""Choose a recipe, and check the user's changes to it."""

import math
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

from bentwood.bending.modules import ACTIVATIONS, COORDINATES, SORTS
from bentwood.core.errors import InputError, check_choice
from bentwood.models.image_model import ImageModel
from bentwood.training.bends.default import DefaultRecipe
from bentwood.training.bends.material import MaterialRecipe
from bentwood.training.bends.recipe import Recipe

PRESETS = {"default": DefaultRecipe(), "material": MaterialRecipe(), "paper": Recipe()}
CONVOLUTIONAL = ("activation", "coordinates", "sort")  # options that a material lacks
LOSSES = ("distance", "infonce")
_CHOICES = {"loss": LOSSES, "activation": ACTIVATIONS, "coordinates": COORDINATES, "sort": SORTS}
_RANGES = {
    "steps": (Integral, 1, 10**7),
    "batch": (Integral, 1, 256),
    "hidden": (Integral, 1, 8192),
    "rate": (Real, 1e-12, math.inf),
    "temperature": (Real, 1e-12, math.inf),
    "steepness": (Real, 1e-12, math.inf),
    "structure": (Real, 0, 100),
    "variety": (Real, 0, 100),
}


def _checked(name: str, value: Any) -> Any:
    check_choice("option", name, [field.name for field in fields(Recipe)])
    if name in _CHOICES:
        check_choice(name, value, _CHOICES[name])
    if name not in _RANGES:
        return str(value)
    kind, low, high = _RANGES[name]
    if not (isinstance(value, kind) and low <= float(value) <= high and math.isfinite(value)):
        bounds = "above 0" if high == math.inf else f"from {low} to {high}"
        whole = "whole " if kind is Integral else ""
        raise InputError(f"{name} is {value!r}; give a {whole}number {bounds}.")
    return int(float(value)) if kind is Integral else float(value)


def checked_changes(preset: str, options: dict[str, Any], has_critic: bool) -> dict[str, Any]:
    """The options that are given. One that would have no effect is an error."""
    check_choice("preset", preset, PRESETS)
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    recipe = replace(PRESETS[preset], **given)
    needs = {
        "temperature": (recipe.loss == "infonce", "the infonce loss"),
        "steepness": (recipe.sort != "none", "a sort"),
        **dict.fromkeys(CONVOLUTIONAL, (preset != "material", "the default or paper preset")),
    } | dict.fromkeys(("critic", "loss", "dtype"), (has_critic, "a text or an image"))
    for name, (met, need) in needs.items():
        if name in given and not met:
            raise InputError(f"{name} has no effect without {need}; add that, or drop {name}.")
    if recipe.loss == "infonce" and recipe.batch < 2:
        raise InputError("InfoNCE compares a batch's images; give a batch of 2 or more.")
    if given.get("variety") and recipe.batch < 2 and not has_critic:
        raise InputError("variety compares a batch's images; give a batch of 2 or more.")
    return given


def choose_recipe(
    model: ImageModel, layer: str | None, preset: str, changes: dict[str, Any], has_critic: bool
) -> Recipe:
    """For a text in a decoder, the default preset means a material, unless asked otherwise."""
    convolutional = model.layer_for(layer) or any(name in changes for name in CONVOLUTIONAL)
    material = preset == "default" and has_critic and model.suits_materials and not convolutional
    return replace(PRESETS["material" if material else preset], **changes)
