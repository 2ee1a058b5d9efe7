"""PixArt-alpha and PixArt-Sigma."""

from collections.abc import Callable
from typing import Any

from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment


class PixArt(Family):
    name, denoiser_class = "PixArt", "PixArtTransformer2DModel"

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        from diffusers.utils import is_bs4_available, is_ftfy_available

        clean = given.get("clean_caption") and is_bs4_available() and is_ftfy_available()

        def rewrite(text: str) -> str:
            return str(self.pipe._text_preprocessing(text, clean)[0])

        return {"prompt": Segment(self.pipe.tokenizer, length, rewrite=rewrite)}

    def defaults(self, steps: int) -> dict[str, Any]:
        """With binning, it would generate at another size, and then crop."""
        return super().defaults(steps) | {"use_resolution_binning": False}

    def step_callback(self, after_step: Callable[[int], Any]) -> dict[str, Any]:
        if self.takes("callback_on_step_end"):
            return super().step_callback(after_step)
        return {"callback": lambda step, *_: after_step(step * self.pipe.scheduler.order)}
