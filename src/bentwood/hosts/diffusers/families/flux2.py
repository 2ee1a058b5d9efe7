"""FLUX.2: dev, which reads with Mistral, and the klein models, which read with Qwen3."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.hosts.diffusers.families.base import Arguments
from bentwood.hosts.diffusers.families.flux import Flux
from bentwood.prompts.tokens import Segment, chat_segment

DISTILLED = {"num_inference_steps": 4, "guidance_scale": 1}  # the pipeline's defaults are for base


class Flux2(Flux):
    name, denoiser_class = "FLUX.2", "Flux2Transformer2DModel"
    merged = ("single_transformer_blocks",)

    @property
    def tokenizer(self) -> Any:
        """dev has a processor around it."""
        return getattr(self.pipe.tokenizer, "tokenizer", self.pipe.tokenizer)

    def _with_system_message(self, text: str) -> str:
        from diffusers.pipelines.flux2.pipeline_flux2 import format_input

        (messages,) = format_input([text], self.pipe.system_message)
        return str(self.pipe.tokenizer.apply_chat_template(messages, tokenize=False))

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """The whole chat template and the padding reach the denoiser. dev pads on the left."""
        if hasattr(self.pipe, "system_message"):
            chat = Segment(
                self.tokenizer, length, rewrite=self._with_system_message, templated=True
            )
        else:
            chat = chat_segment(self.tokenizer, length, enable_thinking=False)
        left = getattr(self.tokenizer, "padding_side", None) == "left"
        return {"prompt": replace(chat, padded_left=left)}

    def image_start(self, block: str, given: Arguments) -> int:
        """In the pass that caches them, klein's KV pipeline puts the reference images first."""
        return super().image_start(block, given) + int(given.get("num_ref_tokens", 0))

    def mean_and_scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """A batch norm's, which differ among the four pixels of a token."""
        vae, (height, width) = self.pipe.vae, like.shape[-2:]

        def tiled(values: Tensor) -> Tensor:
            tokens = values.to(like)[:, None, None].expand(-1, -(-height // 2), -(-width // 2))
            return F.pixel_shuffle(tokens, 2)[:, :height, :width]

        variance = vae.bn.running_var.float() + vae.config.batch_norm_eps
        return tiled(vae.bn.running_mean), tiled(variance.rsqrt())

    def initial(self, noise: Tensor) -> Tensor:
        return F.pixel_unshuffle(noise, 2)

    def final(self, output: Tensor, width: int) -> Tensor:
        """dev returns the denoiser's tokens, and klein the VAE's latents."""
        return self.unpack(output, width) if output.ndim == 3 else self.scaled(output.float())

    @property
    def _usual(self) -> dict[str, Any]:
        distilled = self.pipe.config.get("is_distilled")
        return {key: value for key, value in DISTILLED.items() if distilled and self.takes(key)}

    def defaults(self, steps: int) -> dict[str, Any]:
        return super().defaults(steps) | self._usual

    def call(self, prompts: list[str], options: Arguments) -> dict[str, Any]:
        """klein base takes a negative prompt as embeddings only, and the KV pipeline no scale."""
        keywords = self._usual | super().call(prompts, options)
        if not self.takes("guidance_scale"):
            keywords.pop("guidance_scale", None)
        if negatives := keywords.pop("negative_prompt", None):
            names = "max_sequence_length", "text_encoder_out_layers"
            encoding = {name: options[name] for name in names if name in options}
            with torch.no_grad():
                embeddings, _ = self.pipe.encode_prompt(list(negatives), **encoding)
            keywords["negative_prompt_embeds"] = embeddings
        return keywords

    def applies_negative(self, options: Arguments) -> bool:
        return self.takes("negative_prompt_embeds") and not self.pipe.config.get("is_distilled")
