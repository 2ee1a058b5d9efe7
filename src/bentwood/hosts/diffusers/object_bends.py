"""Bend each named object of a guided call inside its own region."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.stage import DECODER, Stage
from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import shadowed
from bentwood.guidance.object_bends import composite, region_masks
from bentwood.guidance.session import Session
from bentwood.hosts.diffusers.bends import PipelineHost
from bentwood.hosts.diffusers.families.base import Family
from bentwood.models.image_model import first_tensor

Bends = Mapping[str, Bend | str | Path]


class ObjectBends:
    def __init__(self, family: Family, bends: Bends) -> None:
        self._host, self._vae = PipelineHost(family), family.pipe.vae
        self._decoder: dict[str, list[Stage]] = {}
        self._denoiser: dict[str, list[Stage]] = {}
        for key, source in bends.items():
            bend = load_bend(source)
            part = self._decoder if bend.part == DECODER else self._denoiser
            part[key] = bend.stages_for(family.pipe)
        self._session: Session | None = None

    def begin(self, session: Session) -> None:
        self._session = session

    def _masks(self, key: str) -> Tensor | None:
        return region_masks(self._session, key) if self._session else None

    def _decode_bent(self, decode: Any, latents: Tensor, key: str) -> Tensor:
        with shadowed(self._vae, "decode", decode), self._host.attach(self._decoder[key]):
            return self._vae.decode(latents[None]).sample[0]

    def _decode(self, decode: Any, latents: Tensor, *args: Any, **kwargs: Any) -> Any:
        output, session = decode(latents, *args, **kwargs), self._session
        if session is None or (plain := first_tensor(output)) is None:
            return output
        if len(latents) != len(session.plans):
            raise UnsupportedError("These are not the last call's latents; decode all at once.")
        result = plain.clone()
        for image, latent in enumerate(latents):
            bent = partial(self._decode_bent, decode, latent)
            result[image] = composite(session, image, plain[image], self._decoder, bent)
        return tree_map(lambda leaf: result if leaf is plain else leaf, output)

    @contextmanager
    def attach(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._decoder:
                decode = partial(self._decode, self._vae.decode)
                stack.enter_context(shadowed(self._vae, "decode", decode))
            for key, stages in self._denoiser.items():
                stack.enter_context(self._host.attach(stages, partial(self._masks, key)))
            yield
