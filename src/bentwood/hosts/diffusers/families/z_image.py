"""Z-Image, whose denoiser takes lists of images and of texts, and counts time backward."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bentwood.detection.attention import Grid, Layers
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment, chat_segment

SIDE = 1024  # the pipeline's default, which no configuration holds


class ZImage(Family):
    name, denoiser_class, joint = "Z-Image", "ZImageTransformer2DModel", "text last"
    stacks, text = ("layers",), "cap_feats"  # its refiners see the image or the text alone
    patch, unguided_scale, bypasses_encode_prompt = 2, 0, True

    def fits(self) -> bool:
        """The Omni pipeline weaves reference images into the text."""
        return super().fits() and "siglip" not in self.pipe.components

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        return {"prompt": chat_segment(self.tokenizer, length, enable_thinking=True)}

    @cached_property
    def layers(self) -> Layers:
        from diffusers.models.transformers.transformer_z_image import SEQ_MULTI_OF

        return replace(super().layers, padding=SEQ_MULTI_OF)

    def grid(self, given: Arguments) -> Grid:
        height, width = given["x"][0].shape[-2:]
        return height // self.patch, width // self.patch

    def conditions(self, given: Arguments, count: int) -> list[dict[str, Any]]:
        """The prompts' rows begin the batch."""
        return [{self.text: [text]} for text in given[self.text][:count]]

    def inputs(self, latents: Tensor, timesteps: Tensor) -> dict[str, Any]:
        frames = latents[:, :, None].to(self.denoiser.dtype)
        return {"x": list(frames), "t": 1 - timesteps.to(latents.device) / 1000}

    def prediction(self, output: Any, width: int) -> Tensor:
        """It predicts the velocity toward the image."""
        return -torch.stack(output)[:, :, 0].float()

    def defaults(self, steps: int) -> dict[str, Any]:
        return {"height": SIDE, "width": SIDE, "num_inference_steps": steps}

    def call(self, prompts: list[str], options: Arguments) -> dict[str, Any]:
        """The pipeline writes its chat template into the lists that it is given."""
        keywords = super().call(prompts, options)
        if "negative_prompt" in keywords:
            keywords["negative_prompt"] = list(keywords["negative_prompt"])
        return keywords
