"""The models that all tabs share, one tab at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from bentwood.bending.bend import Bend
from bentwood.bending.parts import DECODER
from bentwood.bending.pipelines import as_generator
from bentwood.models.calling import denoiser_name
from bentwood.models.generator import Generator
from bentwood.workflows.opening import open_model
from bentwood.workflows.shot import Shot

GENERATOR, IN_DECODER, IN_DENOISER = SUBJECTS = (
    "Generator",
    "Diffusion decoder",
    "Diffusion denoiser",
)


@dataclass
class Bench:
    """A subject is one of the three things that can be bent."""

    shot: Shot  # the diffusion model, and how to sample from it
    out: Path
    generator: str | None = None
    factory: str | None = None
    critic: str | None = None
    device: str | None = None
    offload: bool = False
    # Hooks and torch's seed belong to the whole process, so whoever runs a model holds this.
    lock: Lock = field(default_factory=Lock)

    def __post_init__(self) -> None:
        self._generator, self.pipe = self.opener(GENERATOR)(), self.opener(IN_DECODER)()
        self.parts = {GENERATOR: None, IN_DECODER: DECODER, IN_DENOISER: denoiser_name(self.pipe)}
        self.network = cache(self._network)

    def opener(self, subject: str) -> Callable[[], Any]:
        """A way to load the subject's model that another process can take."""
        if subject == GENERATOR:
            return partial(open_model, self.generator, self.factory, None, self.device)
        return partial(self.shot.pipeline, self.device, self.offload)

    def model(self, subject: str) -> Any:
        return self._generator if subject == GENERATOR else self.pipe

    def _network(self, subject: str) -> Generator:
        return as_generator(self.model(subject), self.parts[subject], **self.shot.sampling)

    def subject_of(self, bend: Bend) -> str:
        """Raises unless the bend was made for one of these models."""
        subject = {None: GENERATOR, DECODER: IN_DECODER}.get(bend.part, IN_DENOISER)
        bend.stages_for(self.model(subject))
        return subject

    def flags(self, subject: str) -> dict[str, Any]:
        """Those that name the subject's model in a `bentwood bend` command."""
        if subject == GENERATOR:
            return {"generator": self.generator, "factory": self.factory}
        return {"model": self.shot.model}
