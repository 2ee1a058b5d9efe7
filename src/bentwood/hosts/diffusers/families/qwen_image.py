"""Qwen-Image and its editing models: latents packed as FLUX.1's, from a video VAE."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.detection.attention import Grid
from bentwood.hosts.diffusers.families.base import Arguments
from bentwood.hosts.diffusers.families.flux import Flux
from bentwood.prompts.tokens import Segment

NO_NEGATIVE = " "  # its makers' choice; with none at all, the pipeline drops the guidance


class QwenImage(Flux):
    name, denoiser_class, video_vae = "Qwen-Image", "QwenImageTransformer2DModel", True

    def fits(self) -> bool:
        """Qwen-Image-Layered generates a stack of images."""
        return super().fits() and not self.takes("layers")

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """The prompt is encoded in a chat template, whose beginning is then dropped."""
        rewrite = self.pipe.prompt_template_encode.format
        dropped = self.pipe.prompt_template_encode_start_idx
        segment = Segment(self.tokenizer, length, dropped=dropped, rewrite=rewrite)
        if given.get("image") is None:
            return {"prompt": segment}
        # The encoder sees the reference images too. Their tokens fill what the longest text leaves.
        if (prompts := given.get("prompt")) is None:
            raise UnsupportedError(
                "The words cannot be found among a reference image's tokens in prompt_embeds; "
                "give the pipeline the prompt as text."
            )
        texts = map(rewrite, [prompts] if isinstance(prompts, str) else prompts)
        longest = max(len(self.tokenizer.encode(text)) for text in texts) - dropped
        return {"prompt": replace(segment, start=length - longest, length=longest)}

    def grid(self, given: Arguments) -> Grid:
        """Reference images' shapes follow the first. The ControlNet pipelines give it bare."""
        shapes = given["img_shapes"][0]
        _, height, width = shapes[0] if isinstance(shapes, list) else shapes
        return height, width

    def repeatable(self, block: nn.Module) -> Callable[..., Tensor] | None:
        """Without the cache of earlier frames: an image has none, and a second run would."""
        if type(block).__name__ != "QwenImageResidualBlock":
            return None
        forward = block.forward
        return lambda x, *_, **__: forward(x)

    def call(self, prompts: list[str], options: Arguments) -> dict[str, Any]:
        """Its `guidance_scale` is for distilled models only."""
        keywords = super().call(prompts, options)
        stretched = self.pipe.scheduler.config.get("shift_terminal")
        if stretched and keywords.get("num_inference_steps") == 1:
            raise InputError("This model's schedule gives NaN in one step; use two or more.")
        if "guidance_scale" in keywords and not self.denoiser.config.guidance_embeds:
            keywords["true_cfg_scale"] = keywords.pop("guidance_scale")
        if self.applies_negative(keywords):
            keywords.setdefault("negative_prompt", [NO_NEGATIVE] * len(prompts))
        return keywords

    def applies_negative(self, options: Arguments) -> bool:
        return "true_cfg_scale" not in options or super().applies_negative(options)
