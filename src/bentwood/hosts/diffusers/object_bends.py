"""Bend each named object of a guided call inside its own region."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.stage import DECODER, Stage
from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import eager, shadowed, wrapped
from bentwood.guidance.object_bends import composite, region_masks, source_of
from bentwood.guidance.session import Session
from bentwood.hosts.diffusers.bends import PipelineHost
from bentwood.hosts.diffusers.callers import called_by_another, caller
from bentwood.hosts.diffusers.families.base import Family
from bentwood.models.image_model import first_tensor

REMEMBERED = 256  # calls whose latents can still be decoded with their bends

Bends = Mapping[str, Bend | str | Path]


@dataclass
class _Run:
    session: Session
    latents: Tensor | None = None  # after its latest step, as the pipeline keeps them


class ObjectBends:
    def __init__(self, family: Family, bends: Bends) -> None:
        self._family, self._host = family, PipelineHost(family)
        self._decoder: dict[str, list[Stage]] = {}
        self._denoiser: dict[str, list[Stage]] = {}
        for key, source in bends.items():
            bend = load_bend(source)
            part = self._decoder if bend.part == DECODER else self._denoiser
            part[key] = bend.stages_for(family.pipe)
        self._runs: deque[_Run] = deque(maxlen=REMEMBERED)  # the latest first
        self._thread = threading.local()

    def begin(self, session: Session) -> None:
        if not self._decoder:
            self._runs.clear()
        self._runs.appendleft(_Run(session))

    def _step(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        """Note each call's latents, since the user may decode them after other calls."""
        output = step(*args, **kwargs)
        if self._runs and not called_by_another(self._family.pipe):
            self._runs[0].latents = first_tensor(output)
        return output

    def _source(self, latent: Tensor) -> tuple[Session, int]:
        """The session and the image that a (1, channels, height, width) latent came from."""
        family = self._family
        runs = (
            (run.session, family.unscaled(family.unpack(run.latents, latent.shape[-1])))
            for run in self._runs
            if run.latents is not None and run.latents[0].numel() == latent.numel()
        )
        if (source := source_of(latent, runs)) is None:
            raise UnsupportedError(
                "These latents are not as a call in this block returned them, so their objects' "
                "regions are unknown; let the pipeline decode them, or decode outside the block."
            )
        return source

    def _decode_bent(self, latent: Tensor, key: str) -> Tensor:
        with shadowed(self._thread, "bending", True), self._host.attach(self._decoder[key]):
            return self._family.pipe.vae.decode(latent).sample[0].flatten(0, -3)

    def _decode(self, decode: Any, latents: Tensor, *args: Any, **kwargs: Any) -> Any:
        output, pipe = decode(latents, *args, **kwargs), self._family.pipe
        stock = not self._runs or hasattr(self._thread, "bending") or called_by_another(pipe)
        if stock or (plain := first_tensor(output)) is None:
            return output
        result, last = plain.clone(), self._runs[0].session
        in_call = caller() is pipe and len(latents) == len(last.plans)
        for row, latent in enumerate(latents.split(1)):
            session, image = (last, row) if in_call else self._source(latent)
            bent = partial(self._decode_bent, latent)
            still = plain[row].flatten(0, -3)  # a video VAE gives one frame
            result[row] = composite(session, image, still, self._decoder, bent).view_as(plain[row])
        return tree_map(lambda leaf: result if leaf is plain else leaf, output)

    def _masks(self, key: str) -> Tensor | None:
        return region_masks(self._runs[0].session, key) if self._runs else None

    @contextmanager
    def attach(self) -> Iterator[bool]:
        """Yields whether the decoder is compiled."""
        vae, compiled = self._family.pipe.vae, False
        with ExitStack() as stack:
            stack.callback(self._runs.clear)
            if self._decoder:
                compiled = stack.enter_context(eager(vae))
                stack.enter_context(wrapped(vae, "decode", self._decode))
                stack.enter_context(wrapped(self._family.pipe.scheduler, "step", self._step))
            for key, stages in self._denoiser.items():
                stack.enter_context(self._host.attach(stages, partial(self._masks, key)))
            yield compiled
