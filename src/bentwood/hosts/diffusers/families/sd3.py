"""Stable Diffusion 3 and 3.5."""

from functools import partial

from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.alignment import has_windows
from bentwood.prompts.tokens import Segment


class StableDiffusion3(Family):
    name, denoiser_class, joint = "Stable Diffusion 3", "SD3Transformer2DModel", "text last"

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """Two CLIPs side by side, and T5 after them. sd_embed gives the CLIPs more windows."""
        pipe, embeddings = self.pipe, given.get("prompt_embeds")
        clip = window = pipe.tokenizer_max_length
        while embeddings is not None and has_windows(embeddings[0, clip - window :], window):
            clip += window
        first, second = pipe.text_encoder, pipe.text_encoder_2
        width = first.config.hidden_size if first else 0
        clips = partial(Segment, length=clip, windows=True)
        return {
            "prompt": clips(pipe.tokenizer, encoder=first),
            "prompt_2": clips(pipe.tokenizer_2, encoder=first and second, channel=width),
            "prompt_3": Segment(pipe.tokenizer_3, length - clip, clip, encoder=pipe.text_encoder_3),
        }
