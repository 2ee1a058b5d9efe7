"""The model families, one file each. `docs/families.md` tells how to add one."""

from typing import Any

from torch import nn

from bentwood.core.errors import UnsupportedError
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.families.chroma import Chroma
from bentwood.hosts.diffusers.families.flux import Flux
from bentwood.hosts.diffusers.families.flux2 import Flux2
from bentwood.hosts.diffusers.families.pixart import PixArt
from bentwood.hosts.diffusers.families.qwen_image import QwenImage
from bentwood.hosts.diffusers.families.sana import Sana
from bentwood.hosts.diffusers.families.sd3 import StableDiffusion3
from bentwood.hosts.diffusers.families.stable_diffusion import StableDiffusion
from bentwood.hosts.diffusers.families.z_image import ZImage

FAMILIES: tuple[type[Family], ...] = (
    StableDiffusion,
    StableDiffusion3,
    Flux,
    PixArt,
    Sana,
    Chroma,
    QwenImage,
    Flux2,
    ZImage,
)


def is_pipeline(model: object) -> bool:
    return not isinstance(model, nn.Module) and hasattr(model, "components")


def family_of(pipe: Any) -> Family:
    """Describe the pipeline, or say why it cannot be steered."""
    for family in (kind(pipe) for kind in FAMILIES):
        if family.fits():
            return family
    raise UnsupportedError(
        f"{type(pipe).__name__} is not of a supported family; use a pipeline of one of these: "
        f"{'; '.join(kind.name for kind in FAMILIES)}."
    )
