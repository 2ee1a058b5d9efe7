"""FLUX.1, whose pipeline packs each 2 x 2 latent pixels into a token."""

from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Grid
from bentwood.hosts.diffusers.families.base import Arguments, Family
from bentwood.prompts.tokens import Segment


class Flux(Family):
    name, denoiser_class, joint = "FLUX.1", "FluxTransformer2DModel", "text first"
    patch, time_scale = 2, 1 / 1000

    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """T5 alone; CLIP gives one pooled vector, which no attention sees."""
        return {
            "prompt_2": Segment(self.pipe.tokenizer_2, length, encoder=self.pipe.text_encoder_2)
        }

    def grid(self, given: Arguments) -> Grid:
        """The tokens' positions tell it. Those of a reference image follow, and are not counted."""
        positions = given["img_ids"].flatten(0, -2).cpu()
        height, width = positions[positions[:, 0] == 0, 1:3].amax(0).int().tolist()
        return height + 1, width + 1

    def pack(self, latents: Tensor) -> Tensor:
        return F.pixel_unshuffle(latents, 2).flatten(2).mT  # (n, tokens, 4 * channels)

    def unpack(self, latents: Tensor, width: int) -> Tensor:
        return F.pixel_shuffle(latents.mT.unflatten(2, (-1, width // 2)), 2)

    def applies_negative(self, options: Arguments) -> bool:
        return bool(options.get("true_cfg_scale", 1) > 1)
