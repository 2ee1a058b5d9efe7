"""Sana and Sana Sprint, whose pipelines descend from PixArt's."""

from dataclasses import replace
from typing import Any

from bentwood.hosts.diffusers.families.base import Arguments
from bentwood.hosts.diffusers.families.pixart import PixArt
from bentwood.prompts.tokens import Segment


class Sana(PixArt):
    name, denoiser_class = "Sana", "SanaTransformer2DModel"

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """It encodes an instruction first, and then drops all of it but the last token."""
        cleaned = super().segments(given, length)["prompt"]
        if not (cleaned.tokenizer and (lines := given.get("complex_human_instruction"))):
            return {"prompt": cleaned}
        dropped = len(cleaned.tokenizer.encode(instruction := "\n".join(lines))) - 2

        def rewrite(text: str) -> str:
            return instruction + cleaned.rewrite(text)

        return {"prompt": replace(cleaned, dropped=dropped, rewrite=rewrite)}

    @property
    def time_scale(self) -> float:
        return float(self.denoiser.config.timestep_scale)

    def keywords(self, options: Arguments) -> dict[str, Any]:
        """Sprint's intermediate timestep is for two steps only."""
        other = self.takes("intermediate_timesteps") and options.get("num_inference_steps", 2) != 2
        return ({"intermediate_timesteps": None} if other else {}) | super().keywords(options)
