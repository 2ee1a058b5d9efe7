"""The models that all tabs share, one tab at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from bentwood.bending.bend import Bend
from bentwood.bending.stage import DECODER
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.parts import image_model
from bentwood.models.image_model import ImageModel
from bentwood.studio.commands import sampling_flags
from bentwood.workflows.opening import open_model
from bentwood.workflows.settings import GenerationSettings
from bentwood.workflows.weights import stamped

SUBJECTS = "Generator", "Diffusion decoder", "Diffusion denoiser"
GENERATOR, IN_DECODER, IN_DENOISER = SUBJECTS


@dataclass
class Bench:
    """A subject is one of the three things that can be bent."""

    settings: GenerationSettings  # the diffusion model, and how to sample from it
    out: Path
    generator: str | None = None
    factory: str | None = None
    critic: str | None = None
    device: str | None = None
    offload: bool | str = False
    # Hooks and torch's seed belong to the whole process, so whoever runs a model holds this.
    lock: Lock = field(default_factory=Lock)

    def __post_init__(self) -> None:
        self.settings = stamped(self.settings)
        self._generator, self.pipe = self.opener(GENERATOR)(), self.opener(IN_DECODER)()
        self.parts = {GENERATOR: None, IN_DECODER: DECODER, IN_DENOISER: family_of(self.pipe).part}
        self.network = cache(self._network)

    def opener(self, subject: str) -> Callable[[], Any]:
        """A way to load the subject's model that another process can take."""
        if subject == GENERATOR:
            return partial(open_model, self.generator, self.factory, None, self.device)
        return partial(self.settings.pipeline, self.device, self.offload)

    def model(self, subject: str) -> Any:
        return self._generator if subject == GENERATOR else self.pipe

    def _network(self, subject: str) -> ImageModel:
        return image_model(self.model(subject), self.parts[subject], **self.settings.sampling)

    def subject_of(self, bend: Bend) -> str:
        """Raises unless the bend was made for one of these models."""
        subject = {None: GENERATOR, DECODER: IN_DECODER}.get(bend.part, IN_DENOISER)
        bend.stages_for(self.model(subject))
        return subject

    def flags(self, subject: str, steps: str = "steps") -> dict[str, Any]:
        """The subject's model, and how to sample from it, in a `bentwood bend` command."""
        if subject == GENERATOR:
            return {"generator": self.generator, "factory": self.factory}
        return {"model": self.settings.model} | sampling_flags(self.settings, steps)
