"""Train a small Stable Diffusion 3 pipeline on the drawn scenes, by flow matching.

python -m recipes.transformer
"""

from pathlib import Path

import numpy as np
import torch
from diffusers import (
    AutoencoderTiny,
    FlowMatchEulerDiscreteScheduler,
    SD3Transformer2DModel,
    StableDiffusion3Pipeline,
)
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import CLIPTextModelWithProjection

from recipes import scenes
from recipes.autoencoder import CHANNELS
from recipes.text import frozen_encoder, frozen_t5, small_t5_tokenizer, small_tokenizer
from recipes.text_to_image import BATCH, encoded_scenes, save_in_half
from recipes.training import WEIGHTS, train

FOLDER = Path("tests/transformer_model")
PATCH, BLOCKS, HEADS, STEPS = 2, 9, 4, 12_000
TOKENS = 20  # of each tokenizer; call the pipeline with this `max_sequence_length`
CLIP_WIDTH = HEAD_WIDTH = 32
LEAK = 0.8
# A transformer learns whole shapes slowly. So in training, as in representation alignment, a head
# on the middle block must also tell which part of which thing each token shows.
KNOWING = 2.0


@torch.no_grad()
def untrained_transformer() -> SD3Transformer2DModel:
    side, width = scenes.SIZE // 4, HEADS * HEAD_WIDTH
    most = 2 * side // PATCH
    transformer = SD3Transformer2DModel(
        sample_size=side,
        patch_size=PATCH,
        in_channels=CHANNELS,
        out_channels=CHANNELS,
        num_layers=BLOCKS,
        num_attention_heads=HEADS,
        attention_head_dim=HEAD_WIDTH,
        joint_attention_dim=2 * CLIP_WIDTH,
        pooled_projection_dim=2 * CLIP_WIDTH,
        caption_projection_dim=width,
        pos_embed_max_size=most,
    )
    # Few of the stock sines change within so small a picture, so these are drawn to suit it.
    places = torch.cartesian_prod(*[torch.arange(float(most))] * 2) * PATCH
    angles = places @ (torch.randn(2, width // 2) * torch.logspace(-1, 0, width // 2))
    transformer.pos_embed.pos_embed.copy_(torch.cat([angles.sin(), angles.cos()], 1))
    transformer.pos_embed.proj.weight.mul_(2)
    for name, parameter in transformer.named_parameters():
        if "norm" in name or name.startswith("proj_out"):
            parameter.mul_(0.2)
    return transformer


def untrained_pipeline() -> StableDiffusion3Pipeline:
    vae = AutoencoderTiny.from_pretrained(WEIGHTS / "scenes/vae")
    torch.manual_seed(4)
    clip, t5 = small_tokenizer(TOKENS), small_t5_tokenizer(TOKENS)
    first, second = (
        frozen_encoder(clip, CLIP_WIDTH, 2, LEAK, CLIPTextModelWithProjection) for _ in range(2)
    )
    third = frozen_t5(t5, 2 * CLIP_WIDTH, LEAK)
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0)
    return StableDiffusion3Pipeline(
        untrained_transformer(), scheduler, vae, first, clip, second, clip, third, t5
    )


def parts_of(layouts: Tensor) -> Tensor:
    """For each latent pixel: which thing is there, how large it is, and which part of it."""
    thing, x, y, side = layouts[..., None, None].unbind(2)
    places = torch.arange(2.0, scenes.SIZE, 4)
    u, v = torch.broadcast_tensors((places - x) / side, (places[:, None] - y) / side)
    distance, nearest = torch.hypot(u - 0.5, v - 0.5).min(1, keepdim=True)
    thing, side, u, v = (own.expand_as(u).gather(1, nearest) for own in (thing, side, u, v))
    waves = torch.pi * torch.cat([u, v, 2 * u, 2 * v, 4 * u, 4 * v], 1)
    kinds = 2 * (thing == torch.arange(len(scenes.THINGS)).view(-1, 1, 1))
    parts = torch.cat([kinds, (side - 28) / 6, waves.sin(), waves.cos()], 1)
    return parts.where(distance < 0.65, 0)


def main() -> None:
    pipe = untrained_pipeline()
    latents, captions, layouts = encoded_scenes(pipe.vae)
    blocks, middle = pipe.transformer.transformer_blocks, []
    outputs = parts_of(layouts[:1]).shape[1] * PATCH**2
    width = HEADS * HEAD_WIDTH
    head = nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs)
    )
    blocks[len(blocks) // 2].register_forward_hook(lambda _, __, output: middle.append(output[1]))
    for block in blocks:
        block.forward = torch.compile(block.forward)

    def loss_at(rng: np.random.Generator) -> Tensor:
        rows = rng.integers(len(latents), size=BATCH)
        prompts = ["" if rng.random() < 0.1 else captions[row] for row in rows]
        with torch.no_grad():
            text, _, pooled, _ = pipe.encode_prompt(
                prompts, None, None, do_classifier_free_guidance=False, max_sequence_length=TOKENS
            )
        # Skewed high, where the words decide what is drawn and where.
        even = (torch.arange(BATCH) + torch.rand(BATCH)) / BATCH
        sigma = (2 * even / (1 + even)).view(-1, 1, 1, 1)
        clean = latents[rows].float()
        noise = torch.randn_like(clean)
        # On a CPU, explicit attention trains faster than the fused kernel.
        with sdpa_kernel(SDPBackend.MATH):
            flow = pipe.transformer(clean.lerp(noise, sigma), text, pooled, 1000 * sigma.flatten())
        parts = F.pixel_unshuffle(parts_of(layouts[rows]), PATCH).flatten(2).mT
        knowing = F.mse_loss(head(middle.pop()).float(), parts)
        return F.mse_loss(flow.sample.float(), noise - clean) + KNOWING * knowing

    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite its name, on a CPU too
    both = nn.ModuleList([pipe.transformer, head])
    train("transformer-deep", both, loss_at, steps=STEPS, rate=2.5e-3)
    save_in_half(pipe, FOLDER)


if __name__ == "__main__":
    main()
