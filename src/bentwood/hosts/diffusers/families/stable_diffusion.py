"""Stable Diffusion 1.x, 2.x and XL: cross-attention in a UNet."""

from functools import cached_property

from bentwood.core.hooks import named_layers
from bentwood.detection.attention import Layers
from bentwood.detection.layer_choice import read_in_unet
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment


class StableDiffusion(Family):
    name, denoiser_class, part = "Stable Diffusion 1.x, 2.x and XL", "UNet2DConditionModel", "unet"
    takes_weights = True

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """SDXL lays two encoders' channels side by side. Its refiner has only the second."""
        segments: list[Segment] = []
        for suffix in ("", "_2"):
            if (tokenizer := getattr(self.pipe, f"tokenizer{suffix}", None)) is not None:
                encoder = getattr(self.pipe, f"text_encoder{suffix}", None)
                channel = -encoder.config.hidden_size if suffix and encoder else 0
                segments.append(
                    Segment(tokenizer, length, windows=True, encoder=encoder, channel=channel)
                )
        return dict(zip(("prompt", "prompt_2"), segments, strict=False))

    @cached_property
    def layers(self) -> Layers:
        unet, deepest = self.denoiser, len(self.denoiser.down_blocks) - 1
        stages = [(f"down_blocks.{i}", block, i) for i, block in enumerate(unet.down_blocks)]
        stages += [("mid_block", unet.mid_block, deepest)] if unet.mid_block else []
        stages += [(f"up_blocks.{i}", block, deepest - i) for i, block in enumerate(unet.up_blocks)]
        blocks = [
            (f"{name}.attn2", block, level)
            for prefix, stage, level in stages
            for name, block in named_layers(stage, prefix).items()
            if getattr(block, "attn2", None) is not None
        ]
        decoder = {name: level for name, _, level in blocks if name.startswith("up_blocks")}
        if not decoder or any(block.only_cross_attention for _, block, _ in blocks):
            return Layers({}, [])
        size = unet.config.sample_size or 64
        read = read_in_unet(decoder, size if isinstance(size, int) else min(size))
        return Layers({name: level for name, _, level in blocks}, read)

    def read_by_trained(self) -> list[str]:
        """With the encoder's last two layers on the same grid: in SD, the paper's five."""
        same = (n for n, level in self.layers.levels.items() if level == self.layers.read_level)
        return [name for name in same if name.startswith("down")][-2:] + self.layers.read
