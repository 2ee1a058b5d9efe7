"""Chroma: FLUX.1's blocks and latents, with T5 alone and true classifier-free guidance."""

from bentwood.hosts.diffusers.families.base import Arguments
from bentwood.hosts.diffusers.families.flux import Flux
from bentwood.prompts.tokens import Segment


class Chroma(Flux):
    name, denoiser_class = "Chroma", "ChromaTransformer2DModel"
    merged = ("single_transformer_blocks",)

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        return {"prompt": Segment(self.tokenizer, length)}

    def applies_negative(self, options: Arguments) -> bool:
        return True
