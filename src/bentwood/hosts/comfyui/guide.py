"""A prompt as ComfyUI encodes it, with what the user asked of guidance."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.guidance.object_bends import source_of
from bentwood.guidance.plan import Plan, plans_for
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.guidance.session import Session
from bentwood.guidance.settings import Settings
from bentwood.hosts.comfyui.families import Family
from bentwood.hosts.comfyui.tokens import readable, segments_of
from bentwood.prompts.parser import check_length
from bentwood.prompts.tokens import Segment

REMEMBERED = 64  # runs whose regions can still be looked up


@dataclass(frozen=True)
class Guide:
    clip: Any
    prompt: str
    conditioning: list[Any]
    segments: list[Segment]
    request: Request
    settings: Settings = field(default_factory=Settings)
    # Each run's session and latents, the latest first. The nodes chained onto this one share it.
    runs: deque[tuple[Session, Tensor]] = field(default_factory=lambda: deque(maxlen=REMEMBERED))

    @classmethod
    def encoded(cls, model: Any, clip: Any, prompt: str, request: Request) -> "Guide":
        """Its conditioning is that of ComfyUI's own text encoder node."""
        if clip is None:
            raise InputError("This checkpoint holds no CLIP; load the text encoders on their own.")
        check_length(prompt)
        reads_clip = Family(model).kind.reads_clip
        conditioning = clip.encode_from_tokens_scheduled(clip.tokenize(prompt))
        segments = segments_of(clip, prompt, conditioning[0][0].shape[1], reads_clip)
        return cls(clip, prompt, conditioning, segments, request)

    def plan(self, offset: int = 0) -> Plan:
        """For embeddings in which the prompt's begin at `offset`."""
        segments = [replace(segment, start=segment.start + offset) for segment in self.segments]
        return plans_for([(readable(self.prompt),) * len(segments)], segments, self.request)[0]

    def asking(self, **changes: Any) -> "Guide":
        """With these changes to the request, which are checked at once."""
        guide = replace(self, request=replace(self.request, **changes))
        guide.plan()
        return guide

    def indices(self, key: str) -> list[int]:
        """Of the object that the key names; with none, of all."""
        if not (objects := self.plan().objects):
            raise InputError("The Guide found no object; name some in its objects field.")
        return [self.asking(bends=[key]).plan().bent[key]] if key else list(range(len(objects)))

    def offset_in(self, embeddings: Tensor | None) -> int | None:
        """Where the prompt's embeddings lie in a sampler's, which other nodes may have extended."""
        for (ours, *_), _ in self.conditioning:
            if embeddings is not None and embeddings.shape[2:] == ours.shape[1:]:
                theirs = embeddings[0].to(ours)
                for start in (theirs == ours[0]).all(-1).nonzero().flatten().tolist():
                    if torch.equal(theirs[start : start + len(ours)], ours):
                        return start
        return None

    def source(self, latent: Tensor) -> tuple[Session, int]:
        """The session and the image that one latent came from."""
        runs = (run for run in self.runs if run[1].shape[1:] == latent.shape[1:])
        if (source := source_of(latent, runs)) is None:
            raise InputError(
                "This latent's regions are unknown; connect it straight from a sampler that has "
                "the Guide's model and conditioning."
            )
        return source

    def report(self, latent: Tensor) -> Report:
        session, image = self.source(latent)
        return session.reports()[image]
