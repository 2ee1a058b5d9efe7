"""Put a bend on a clone of a `MODEL` or a `VAE`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bentwood.bending.bend import Bend
from bentwood.bending.changes import at_full_size, change_of
from bentwood.bending.layers import editing
from bentwood.bending.stage import DECODER, Stage, Tile
from bentwood.core.devices import seeded
from bentwood.core.errors import InputError, check_choice
from bentwood.core.hooks import wrapped
from bentwood.guidance.object_bends import composite
from bentwood.guidance.session import NOT_BENT
from bentwood.hosts.comfyui import names
from bentwood.hosts.comfyui.families import Family
from bentwood.hosts.comfyui.guide import Guide
from bentwood.hosts.comfyui.steering import guide_of, steered, steering_of
from bentwood.media.images import padded, resized

log = logging.getLogger("bentwood")


def _stages(bend: Bend, fits: bool, part: Any, layers: Mapping[str, str]) -> list[Stage]:
    """Frozen, and under the names that they are attached by."""
    if not fits:
        raise InputError(
            f"This bend was made for another model, {bend.made_for}; use that one, or, for a "
            "fine-tune or a quantised copy of it, turn force on."
        )
    stages = bend.moved_to(part).stages_for(part)
    for stage in stages:
        check_choice("layer", stage.layer.name, layers)
    return [replace(s, layer=replace(s.layer, name=layers[s.layer.name])) for s in stages]


def _denoiser_stages(model: Any, bend: Bend, force: bool) -> list[Stage]:
    if bend.part in (DECODER, None):
        raise InputError("This is not a denoiser's bend; give a decoder's to the node Bend VAE.")
    family = Family(model)
    fits = force or names.denoiser_fits(bend.origin, model)
    return _stages(bend, fits, family.denoiser, names.denoiser_layers(family))


def _decoder_stages(vae: Any, bend: Bend, force: bool) -> list[Stage]:
    if bend.part != DECODER:
        raise InputError("This is not a decoder's bend; give a denoiser's to the node Bend Model.")
    decoder = names.decoder_of(vae.first_stage_model)
    fits = force or bend.origin.fits(decoder)
    return _stages(bend, fits, decoder, names.decoder_layers(decoder, DECODER))


@dataclass(frozen=True)
class Decoding:
    """A stock VAE, with bends on the whole image and on a guide's objects."""

    vae: Any
    stages: Sequence[Stage] = ()
    objects: Mapping[str, Sequence[Stage]] = field(default_factory=dict)
    guide: Guide | None = None

    def _decoded(self, decode: Callable[..., Tensor], stages: Sequence[Stage], z: Tensor) -> Tensor:
        # In the VAE's own form they are not copied, so each tile is a view that tells its place.
        z = z.to(self.vae.device, self.vae.vae_dtype).contiguous()
        views, decoder = [z], names.decoder_of(self.vae.first_stage_model)

        def note(original: Any, view: Tensor, *args: Any, **kwargs: Any) -> Any:
            views[0] = view
            return original(view, *args, **kwargs)

        def edit(stage: Stage, x: Tensor) -> Tensor:
            return stage(x, Tile.of_view(views[0], z, x))

        with wrapped(self.vae.first_stage_model, "decode", note), ExitStack() as hooks:
            for stage in stages:
                name = stage.layer.name.removeprefix(f"{DECODER}.")
                hooks.enter_context(editing(decoder, name, partial(edit, stage)))
            return decode(z)

    def decode(self, method: str, latents: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Images as ComfyUI keeps them: (n, height, width, 3), from 0 to 1."""
        decoded = partial(self._decoded, lambda z: getattr(self.vae, method)(z, *args, **kwargs))

        def bent(latent: Tensor, key: str) -> Tensor:
            return 2 * decoded([*self.stages, *self.objects[key]], latent)[0].movedim(-1, 0) - 1

        images = decoded(self.stages, latents)
        for image, latent in zip(images, latents.split(1), strict=True):
            if self.guide:
                session, index = self.guide.source(latent)
                if absent := self.objects.keys() - session.plans[index].bent.keys():
                    raise InputError(
                        f"The sampler knew of no bend on {min(absent)!r}; give it the model output "
                        "of that Object Bend."
                    )
                plain = 2 * image.movedim(-1, 0) - 1
                joined = composite(session, index, plain, self.objects, partial(bent, latent))
                image += (joined - plain).movedim(0, -1) / 2
                for text in session.reports()[index].unbent:
                    log.warning(NOT_BENT.format(text))
        return images

    def as_vae(self) -> Any:
        clone = copy(self.vae)
        clone.bentwood, clone.decode = self, partial(self.decode, "decode")
        clone.decode_tiled = partial(self.decode, "decode_tiled")
        return clone


def decoding_of(vae: Any) -> Decoding:
    return getattr(vae, "bentwood", None) or Decoding(vae)


def bent_vae(vae: Any, bend: Bend, force: bool) -> Any:
    decoding = decoding_of(vae)
    return replace(decoding, stages=[*decoding.stages, *_decoder_stages(vae, bend, force)]).as_vae()


def bent_model(model: Any, bend: Bend, force: bool, key: str | None = None) -> Any:
    stages = _denoiser_stages(model, bend, force)
    return steered(model, bends=(*steering_of(model).bends, (key, stages)))


def bent_object(model: Any, vae: Any, bend: Bend, key: str, force: bool) -> tuple[Any, Any]:
    """The model, which finds the object, and the VAE. The bend is in one of the two."""
    guide = guide_of(model)
    guide = guide.asking(bends=list(dict.fromkeys([*guide.request.bends, key])))
    model = steered(model, guide=guide)
    if bend.part != DECODER:
        return bent_model(model, bend, force, key), vae
    decoding = decoding_of(vae)
    stages = [*decoding.objects.get(key, ()), *_decoder_stages(vae, bend, force)]
    return model, replace(decoding, objects={**decoding.objects, key: stages}, guide=guide).as_vae()


def bent_images(
    vae: Any, bend: Bend, images: Tensor, mask: Tensor | None, resolution: int, force: bool
) -> Tensor:
    """Only the bend's change is added, so the images keep their own size."""
    stock, (height, width) = decoding_of(vae).vae, images.shape[1:3]
    shrink = min(1, resolution / max(height, width))
    high, wide = (max(1, round(shrink * side)) for side in (height, width))
    whole = images[..., :3].movedim(-1, 1)
    small = resized(whole, (high, wide))
    with seeded(0, stock.device):  # its encoder samples
        latents = stock.encode(padded(small, stock.downscale_ratio).movedim(1, -1))
    unbent, bent = (
        each.decode(latents)[:, :high, :wide].movedim(-1, 1).to(images)
        for each in (stock, bent_vae(stock, bend, force))
    )
    change = change_of(small, unbent, bent, bend.cover)
    change = at_full_size(change, small, whole, bend.cover).movedim(1, -1)
    if mask is not None:
        masks = resized(mask.reshape(-1, 1, *mask.shape[-2:]), (height, width))
        change *= masks[torch.arange(len(images)) % len(masks)].movedim(1, -1).to(change)
    return torch.cat([(images[..., :3] + change).clamp(0, 1), images[..., 3:]], -1)
