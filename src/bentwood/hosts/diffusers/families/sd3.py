"""Stable Diffusion 3 and 3.5."""

from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment


class StableDiffusion3(Family):
    name, denoiser_class, joint = "Stable Diffusion 3", "SD3Transformer2DModel", "text last"

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """Two CLIPs side by side, and T5 after them."""
        clip = self.pipe.tokenizer_max_length
        return {
            "prompt": Segment(self.pipe.tokenizer, clip),
            "prompt_2": Segment(self.pipe.tokenizer_2, clip),
            "prompt_3": Segment(self.pipe.tokenizer_3, length - clip, start=clip),
        }
