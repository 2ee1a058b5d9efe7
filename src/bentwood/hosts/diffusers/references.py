"""Give each named object a reference image of its own, through the pipeline's IP-Adapter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import Hook
from bentwood.detection.attention import Attention
from bentwood.guidance.object_masks import ObjectMasks
from bentwood.hosts.diffusers.families.base import Family
from bentwood.media.images import open_image

Reference = str | Path | Image.Image | Tensor  # a tensor is one of `ip_adapter_image_embeds`
References = Mapping[str, Reference]


class ObjectReferences:
    def __init__(self, family: Family, references: References) -> None:
        self._family, self._stand_in = family, False
        if references and family.part != "unet":
            raise UnsupportedError(
                "References need an IP-Adapter on Stable Diffusion 1.x, 2.x or XL; use loras=."
            )
        projection = getattr(family.denoiser, "encoder_hid_proj", None)
        if references and len(getattr(projection, "image_projection_layers", ())) != 1:
            raise InputError("References need just one IP-Adapter; call pipe.load_ip_adapter(...).")
        self._embeds = {key: self._embed(key, image) for key, image in references.items()}
        self._tokens: dict[str, Tensor] = {}  # (2, tokens, channels): the negative's, and its own
        self._prompted = torch.zeros(0, dtype=torch.long)  # whether each row is the prompt's

    @torch.no_grad()
    def _embed(self, key: str, image: Reference) -> Tensor:
        pipe = self._family.pipe
        if isinstance(image, Tensor):
            if image.ndim < 3 or len(image) != 2:
                raise InputError(
                    f"The embeds for {key!r} must hold the negative's and the image's; make them "
                    "with prepare_ip_adapter_image_embeds and do_classifier_free_guidance=True."
                )
            return image
        if pipe.image_encoder is None:
            raise InputError("The pipeline has no image encoder; give the reference's embeds.")
        given = [open_image(image).convert("RGB")], None, pipe._execution_device, 1, True
        return pipe.prepare_ip_adapter_image_embeds(*given)[0]

    def begin_pass(self, given: dict[str, Any], rows: Sequence[slice]) -> None:
        """The UNet insists on an image for the whole picture. If it has none, it gets a blank."""
        if not self._embeds:
            return
        sample, self._stand_in = given["sample"], False
        if not self._tokens:
            project = self._family.denoiser.encoder_hid_proj
            self._tokens = {
                key: project([embeds.to(sample)])[0].flatten(1, -2)
                for key, embeds in self._embeds.items()
            }
        prompted = [
            any(row in range(len(sample))[run] for run in rows) for row in range(len(sample))
        ]
        self._prompted = torch.tensor(prompted).long().to(sample.device)
        if "image_embeds" not in (conditions := given.get("added_cond_kwargs") or {}):
            blank = next(iter(self._embeds.values())).to(sample)[[0] * len(sample)]
            given["added_cond_kwargs"], self._stand_in = (
                {**conditions, "image_embeds": [blank]},
                True,
            )

    def add(self, name: str, attention: Attention, output: Tensor, masks: ObjectMasks) -> Tensor:
        """One layer's output, with each reference's attention in its object's region."""
        if not self._tokens:
            return output
        processor = self._family.modules[name].processor
        if isinstance(scale := processor.scale[0], list):
            (scale,) = scale
        for key, tokens in self._tokens.items() if scale else ():
            if (mask := masks.of(key, "image", output[:, 0], negative=True)) is None:
                continue
            projections = processor.to_k_ip[0], processor.to_v_ip[0]
            keys, values = (
                attention.split(to(tokens[self._prompted])).to(output) for to in projections
            )
            seen = F.scaled_dot_product_attention(attention.query, keys, values)
            output = torch.addcmul(output, seen, mask[:, None], value=scale)
        return output

    def _silence(self, _: Any, __: Any, tokens: list[Tensor]) -> list[Tensor]:
        stand_in, self._stand_in = self._stand_in, False
        return [torch.zeros_like(own) for own in tokens] if stand_in else tokens

    @contextmanager
    def attach(self) -> Iterator[None]:
        self._tokens = {}
        if not self._embeds:
            yield
            return
        with self._family.denoiser.encoder_hid_proj.register_forward_hook(Hook(self._silence)):
            yield
