"""The objects' LoRAs and references, through the calls and passes of a guided pipeline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bentwood.detection.attention import Attention, Grid
from bentwood.guidance.object_masks import ObjectMasks
from bentwood.guidance.session import Session
from bentwood.hosts.diffusers.calls import Call
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.object_loras import Loras, ObjectLoras
from bentwood.hosts.diffusers.references import ObjectReferences, References

NO_TEXT = "A LoRA's part for the text encoder is left out, since prompt_embeds were given."


class Adapters:
    def __init__(self, family: Family, loras: Loras, references: References) -> None:
        self._family, self._has_references = family, bool(references)
        self._loras = ObjectLoras(family, loras)
        self._references = ObjectReferences(family, references)
        self._masks: ObjectMasks | None = None
        self._words: Tensor | None = None  # the prompts' embeddings, with the LoRAs' on the objects
        self._text: tuple[Tensor, Tensor] | None = None  # a pass's own, and the same with those

    @torch.no_grad()
    def encodings(self, call: Call) -> dict[str, Tensor]:
        """The prompt, as the text encoders read it with each object's LoRA."""
        given = {name: value for name, value in call.given.items() if "embeds" not in name}
        encodings = {}
        for key in self._loras.on_text if given.get("prompt") is not None else ():
            with self._loras.everywhere(key, denoiser=False):
                encodings[key] = self._family.pipe.encode_prompt(**given)[0]
        return encodings

    def begin(self, session: Session, call: Call) -> None:
        self._masks = masks = ObjectMasks(session, self._family.layers)
        self._words = self._text = None
        if self._loras.on_text and not call.adapted:
            session.note(NO_TEXT)
        for key, encoding in call.adapted.items():
            words = call.embeddings if self._words is None else self._words
            own = masks.tokens(key, words.shape[1]).to(words.device)[..., None] > 0
            self._words = encoding.where(own, words)

    def begin_pass(self, given: dict[str, Any], grid: Grid, rows: Sequence[slice]) -> None:
        """It may change the pass's arguments."""
        assert self._masks
        text = given[self._family.text]
        self._masks.begin_pass(grid, max(map(len, text)), rows)
        self._references.begin_pass(given, rows)
        if self._words is not None and rows:
            if self._text is None or self._text[0] is not text:
                self._text = text, text.clone()
                for run in rows:
                    self._text[1][run] = self._words
            given[self._family.text] = self._text[1]

    def wants(self, name: str) -> bool:
        return self._has_references or name in self._loras.rereads

    def attend(self, session: Session, name: str, attention: Attention) -> Tensor:
        assert self._masks
        output = session.attend(name, attention)
        self._loras.reread(name, attention, output, self._masks)
        return self._references.add(name, attention, output, self._masks)

    @contextmanager
    def attach(self, passing: Callable[[], bool]) -> Iterator[None]:
        """`passing` tells whether the pass that is running is this pipeline's."""
        with (
            self._loras.attach(lambda: self._masks if passing() else None),
            self._references.attach(),
        ):
            yield
