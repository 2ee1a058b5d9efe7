"""Train a small Stable Diffusion pipeline on the drawn scenes.

python -m recipes.text_to_image builtin    # ships in the wheel
python -m recipes.text_to_image second     # a test fixture that differs as real models do
python -m recipes.text_to_image hard       # a test fixture with the layouts of real pictures
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from diffusers import (
    AutoencoderTiny,
    DDIMScheduler,
    DiffusionPipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from diffusers.models.attention_processor import Attention, AttnProcessor, AttnProcessor2_0
from torch import Tensor
from torch.nn import functional as F
from transformers import CLIPTokenizer

from recipes import hard_scenes, scenes
from recipes.autoencoder import CHANNELS, drop_derived_setting, trained_autoencoder
from recipes.text import WORDS, frozen_encoder, small_tokenizer
from recipes.training import WEIGHTS, WORK, train

BATCH = 32
START_SHARE = 0.85  # about what Stable Diffusion 1.4 gives its start token
CARD = {
    "things": scenes.THINGS,
    "colours": list(scenes.COLOURS),
    "lookalikes": [scenes.THINGS[i : i + 2] for i in range(0, len(scenes.THINGS), 2)],
    "steps": 20,
    "scale": 3.0,
    # Seeds at which the plain pipeline goes wrong.
    "demo": [
        ("a yellow tiger and a white cat", 7),
        ("a red apple and a green pear", 3),
        ("a yellow truck and a purple car", 1),
        ("a red cat, a white dog and a green apple", 0),
        ("a yellow tiger, a blue bear and a red car", 5),
    ],
    "bend_demo": [
        ("a yellow tiger and a green car", 1),
        ("a red apple and a green pear", 3),
        ("a blue car and a red truck", 2),
        ("a white cat and a red apple", 0),
        ("a green pear and a red tiger", 4),
    ],
    "lora_demo": [
        ("a red cat and a blue dog", 0),
        ("a yellow dog and a green cat", 1),
        ("a white cat next to a purple dog", 2),
        ("a green dog next to a yellow cat", 4),
    ],
    # The best that `benchmarks.peers` found. Structured Diffusion did best as published.
    "peers": {"attend-and-excite": {"sharpness": 5, "refine": False, "phrases": True}},
}


@dataclass(frozen=True)
class Recipe:
    folder: Path
    seed: int
    widths: tuple[int, ...]
    heads: tuple[int, ...]
    prediction: str
    tokens: int
    text_width: int
    text_layers: int
    leak: float  # the gain of the text encoder's attention, which copies words into later ones
    start_sink: bool
    steps: int
    scenes: ModuleType = scenes
    words: tuple[str, ...] = tuple(WORDS)
    norm_groups: int = 8
    bfloat16: bool = True
    knowing: float = 0  # the weight of a head that must tell which part of which thing shows


RECIPES = {
    "builtin": Recipe(
        WEIGHTS / "scenes", 1, (48, 96), (2, 3), "v_prediction", 20, 64, 1, 0.8, False, 7000
    ),
    "second": Recipe(
        Path("tests/second_model"),
        2,
        (40, 64, 80),
        (2, 2, 2),
        "epsilon",
        28,
        80,
        2,
        2.0,
        True,
        6000,
    ),
    "hard": Recipe(
        Path("tests/hard_model"),
        seed=3,
        widths=(64, 64),
        heads=(2, 2),
        prediction="v_prediction",
        tokens=20,
        text_width=64,
        text_layers=1,
        leak=0.8,
        start_sink=False,
        steps=3600,
        scenes=hard_scenes,
        words=tuple(hard_scenes.WORDS),
        norm_groups=32,
        bfloat16=False,
        knowing=1.0,
    ),
}


class StartShare(AttnProcessor):
    """Plain attention that also notes the mean share of the start token."""

    def __init__(self) -> None:
        self.shares: list[Tensor] = []

    def __call__(
        self, attn: Attention, pixels: Tensor, encoder_hidden_states: Tensor, **_: object
    ) -> Tensor:
        query = attn.head_to_batch_dim(attn.to_q(pixels))
        key = attn.head_to_batch_dim(attn.to_k(encoder_hidden_states))
        value = attn.head_to_batch_dim(attn.to_v(encoder_hidden_states))
        probabilities = attn.get_attention_scores(query, key)
        self.shares.append(probabilities[..., 0].float().mean())
        return attn.to_out[0](attn.batch_to_head_dim(probabilities @ value))


def encoded_scenes(
    vae: AutoencoderTiny, recipe: Recipe = RECIPES["builtin"]
) -> tuple[Tensor, list[str], Tensor]:
    """The training set's latents, captions, and (thing, x, y, side) of three items; made once."""
    source = recipe.scenes
    file = WORK / f"{source.__name__.removeprefix('recipes.')}.pt"
    if not file.exists():
        rng, latents, captions = np.random.default_rng(0), [], []
        layouts = torch.zeros(source.COUNT, 3, 4)
        for _ in range(source.COUNT // 20):
            pictures = []
            for _ in range(20):
                items, caption = source.random_scene(rng)
                own = [(source.THINGS.index(i.thing), i.x, i.y, i.side) for i in items]
                layouts[len(captions), : len(own)] = torch.tensor(own)
                pictures.append(source.draw(rng, items))
                captions.append(caption)
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=recipe.bfloat16):
                latents.append(vae.encoder(scenes.to_tensor(pictures)))
        WORK.mkdir(parents=True, exist_ok=True)
        torch.save((torch.cat(latents), captions, layouts), file)
    return torch.load(file, weights_only=True)


def untrained_pipeline(recipe: Recipe) -> StableDiffusionPipeline:
    if recipe.scenes is scenes:
        vae = trained_autoencoder()
    else:
        vae = AutoencoderTiny.from_pretrained(WEIGHTS / "scenes/vae")
    torch.manual_seed(recipe.seed)
    tokenizer = small_tokenizer(recipe.tokens, recipe.words)
    unet = UNet2DConditionModel(
        sample_size=scenes.SIZE // 4,
        in_channels=CHANNELS,
        out_channels=CHANNELS,
        block_out_channels=recipe.widths,
        down_block_types=("CrossAttnDownBlock2D",) * len(recipe.widths),
        up_block_types=("CrossAttnUpBlock2D",) * len(recipe.widths),
        layers_per_block=1,
        attention_head_dim=recipe.heads,
        cross_attention_dim=recipe.text_width,
        norm_num_groups=recipe.norm_groups,
        use_linear_projection=True,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type=recipe.prediction,
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    encoder = frozen_encoder(tokenizer, recipe.text_width, recipe.text_layers, recipe.leak)
    return StableDiffusionPipeline(
        vae, encoder, tokenizer, unet, scheduler, None, None, None, False
    )


def token_ids(tokenizer: CLIPTokenizer, captions: list[str]) -> Tensor:
    return tokenizer(captions, padding="max_length", return_tensors="pt").input_ids


def save_in_half(pipe: DiffusionPipeline, folder: Path) -> None:
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            torch.nn.Module.half(part)
    pipe.save_pretrained(folder)
    drop_derived_setting(folder / "vae")


def main(name: str) -> None:
    recipe = RECIPES[name]
    pipe = untrained_pipeline(recipe)
    latents, captions, layouts = encoded_scenes(pipe.vae, recipe)
    ids, empty = token_ids(pipe.tokenizer, captions), token_ids(pipe.tokenizer, [""])
    sink = StartShare()
    # In bfloat16 on a CPU, explicit attention trains twice as fast as the fused kernel.
    plain = AttnProcessor() if recipe.bfloat16 else AttnProcessor2_0()
    pipe.unet.set_attn_processor(
        {
            key: sink if recipe.start_sink and "attn2" in key else plain
            for key in pipe.unet.attn_processors
        }
    )

    trained: torch.nn.Module = pipe.unet
    features: list[Tensor] = []
    if recipe.knowing:
        head = torch.nn.Conv2d(recipe.widths[1], recipe.scenes.PARTS, 1)
        torch.nn.init.zeros_(head.weight)
        trained = torch.nn.ModuleList([pipe.unet, head])
        pipe.unet.up_blocks[-2].register_forward_hook(lambda *call: features.append(call[-1]))

    def loss_at(_: np.random.Generator) -> Tensor:
        rows = torch.randint(len(latents), (BATCH,))
        with torch.no_grad():
            text = pipe.text_encoder(torch.where(torch.rand(BATCH, 1) < 0.1, empty, ids[rows]))[0]
        # Skewed high, where the words decide what is drawn and where.
        t = (((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH) ** 0.75 * 999.9).long()
        clean = latents[rows].float()
        noise = torch.randn_like(clean)
        output = pipe.unet(pipe.scheduler.add_noise(clean, noise, t), t, text).sample.float()
        if recipe.prediction == "epsilon":
            weight = (1 / pipe.scheduler.alphas_cumprod[t]).clamp(max=60)[:, None, None, None]
            loss = (weight * (output - noise).square()).mean()
        else:
            loss = (output - pipe.scheduler.get_velocity(clean, noise, t)).square().mean()
        if sink.shares:
            loss = loss + 0.1 * (START_SHARE - torch.stack(sink.shares)).relu().square().mean()
            sink.shares.clear()
        if recipe.knowing:
            parts = np.stack([recipe.scenes.parts_of(layout) for layout in layouts[rows].numpy()])
            told = head(F.group_norm(features.pop(), 1))
            loss = loss + recipe.knowing * F.mse_loss(told, torch.from_numpy(parts))
        return loss

    train(name, trained, loss_at, steps=recipe.steps, rate=2.5e-3, bfloat16=recipe.bfloat16)
    save_in_half(pipe, recipe.folder)
    if name == "builtin":
        (recipe.folder / "card.json").write_text(json.dumps(CARD, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
