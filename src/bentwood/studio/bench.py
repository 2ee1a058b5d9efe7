"""The studio's models. A subject is one of the four things that can be bent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from bentwood.bending.bend import Bend
from bentwood.bending.stage import DECODER
from bentwood.core.errors import InputError
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.parts import image_model
from bentwood.models import BUILTIN
from bentwood.models.image_model import ImageModel
from bentwood.models.origin import Origin
from bentwood.studio.commands import command, model_flags, sampling_flags
from bentwood.workflows.opening import open_model
from bentwood.workflows.settings import GenerationSettings
from bentwood.workflows.weights import stamped

SUBJECTS = "Generator", "Diffusion decoder", "Diffusion denoiser", "Photographs"
GENERATOR, IN_DECODER, IN_DENOISER, PHOTOGRAPHS = SUBJECTS
DIFFUSION = IN_DECODER, IN_DENOISER


@dataclass
class Bench:
    settings: GenerationSettings  # the diffusion model, and how to sample from it
    generator: str | None = None
    factory: str | None = None
    autoencoder: str = BUILTIN
    critic: str | None = None
    device: str | None = None
    offload: bool | str = False

    def __post_init__(self) -> None:
        self.settings = stamped(self.settings)
        self.pipe = self.opener(IN_DECODER)()
        alone = {subject: self.opener(subject)() for subject in (GENERATOR, PHOTOGRAPHS)}
        self.models = alone | dict.fromkeys(DIFFUSION, self.pipe)
        # What tells a model's results from those of another that an earlier studio had.
        self.stamps: dict[str, Any] = {name: Origin.of(m).weights for name, m in alone.items()}
        self.stamps |= dict.fromkeys(DIFFUSION, self.settings.record)
        denoiser = family_of(self.pipe).part
        self.parts = dict(zip(SUBJECTS, (None, DECODER, denoiser, DECODER), strict=True))
        self.network = cache(self._network)

    def opener(self, subject: str) -> Callable[[], Any]:
        """A way to load the subject's model that another process can take."""
        if subject == GENERATOR:
            return partial(open_model, self.generator, self.factory, None, self.device)
        if subject == PHOTOGRAPHS:
            return partial(open_model, None, None, None, self.device, self.autoencoder)
        return partial(self.settings.pipeline, self.device, self.offload)

    def sampling(self, subject: str) -> dict[str, Any]:
        return self.settings.sampling if subject in DIFFUSION else {}

    def loading(self, subject: str) -> dict[str, Any]:
        return self.settings.loading if subject in DIFFUSION else {}

    def _network(self, subject: str) -> ImageModel:
        return image_model(self.models[subject], self.parts[subject], **self.sampling(subject))

    def _fits(self, bend: Bend, subject: str) -> bool:
        try:
            return bend.part == self.parts[subject] and bool(bend.stages_for(self.models[subject]))
        except InputError:
            return False

    def subjects_of(self, bend: Bend) -> tuple[str, ...]:
        if subjects := tuple(subject for subject in SUBJECTS if self._fits(bend, subject)):
            return subjects
        raise InputError(
            f"This bend was made for another model, {bend.made_for}; start the studio with "
            "that one, or train a bend here."
        )

    def command(self, subject: str, name: str, words: Sequence[Any], **options: Any) -> str:
        """A `bentwood bend` command."""
        settings, is_training = self.settings, name == "train"
        flags: dict[str, Any] = {"generator": self.generator, "factory": self.factory}
        if subject == PHOTOGRAPHS:
            flags = {"autoencoder": self.autoencoder}
        elif subject in DIFFUSION:
            flags = model_flags(settings, "model_dtype" if is_training else "dtype")
            if name != "video" and "photo" not in options:
                flags |= sampling_flags(settings, "sampling_steps" if is_training else "steps")
        return command(f"bend {name}", words, **flags, **options)
