"""Attend-and-Excite (Chefer et al., arXiv 2301.13826), by diffusers' own pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import diffusers
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.detection.attention import grid_at
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.sampling import Output, generate
from bentwood.hosts.diffusers.weighting import Weighting
from bentwood.prompts.parser import parse

PARTS = "vae text_encoder tokenizer unet scheduler safety_checker feature_extractor".split()
THRESHOLDS = {0: 0.05, 0.2: 0.5, 0.4: 0.8}  # as published, by the share of the run that is done


def can_excite(pipe: Any) -> bool:
    one_encoder = getattr(pipe, "text_encoder_2", None) is None
    return hasattr(pipe, "unet") and one_encoder and not pipe.unet.config.time_cond_proj_dim


@dataclass(frozen=True)
class Excite:
    """The defaults are the published ones."""

    step: float = 20.0  # the size of each push on the latent
    until: float = 0.5  # the share of the run in which it is pushed
    sharpness: float = 100.0  # the attention is multiplied by this before a second softmax
    refine: bool = True  # push again and again at three early steps
    phrases: bool = False  # excite every word of an object, and not its noun alone

    def __post_init__(self) -> None:
        for name, most in (("step", 10_000), ("sharpness", 10_000), ("until", 1)):
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"{name} is out of range; give 0 to {most}.")

    def tokens(self, pipe: Any, prompt: str) -> list[int]:
        groups = [obj.spans if self.phrases else [obj.noun_span] for obj in parse(prompt)]
        found = map(Weighting(family_of(pipe)).layout(prompt).positions, groups)
        return [token for tokens in found for token in (tokens if self.phrases else tokens[-1:])]

    def generate(
        self, pipe: Any, prompts: Sequence[str], seeds: Sequence[int], **options: Any
    ) -> Output:
        """A prompt with no object is left plain, so each prompt has a call of its own."""
        parts = {name: getattr(pipe, name) for name in PARTS}
        excited = diffusers.StableDiffusionAttendAndExcitePipeline(
            **parts, requires_safety_checker=False
        )
        peaks = excited._compute_max_attention_per_index  # it has the published sharpness built in
        window = pipe.tokenizer.model_max_length

        def sharpened_peaks(attention_maps: Tensor, indices: list[int]) -> Any:
            maps = attention_maps * (self.sharpness / Excite.sharpness)
            maps[..., window::window] = 0  # it leaves out the first window's start token only
            return peaks(maps, indices)

        excited._compute_max_attention_per_index = sharpened_peaks
        steps, processors = options["num_inference_steps"], pipe.unet.attn_processors
        height, width = (options[side] // pipe.vae_scale_factor for side in ("height", "width"))
        schedule = {
            "scale_factor": self.step,
            "max_iter_to_alter": round(self.until * steps),
            "thresholds": {round(at * steps): x for at, x in THRESHOLDS.items() if self.refine},
            "attn_res": grid_at((height, width), family_of(pipe).layers.read_level),
        }
        outputs = []
        try:
            for row, prompt in enumerate(prompts):
                given = {k: v[row] if isinstance(v, list) else v for k, v in options.items()}
                if tokens := self.tokens(pipe, prompt):
                    given |= schedule | {"token_indices": tokens}
                outputs.append(
                    generate(excited if tokens else pipe, [prompt], [seeds[row]], **given)
                )
        finally:
            pipe.unet.set_attn_processor(processors)
        return Output(
            [o.images[0] for o in outputs], [o.blocked[0] for o in outputs], outputs[0].notes
        )
