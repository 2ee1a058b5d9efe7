"""Train the small models' character LoRAs, each on pictures of its character alone.

python -m recipes.characters builtin    # ships in the wheel
python -m recipes.characters hard transformer

As a real one gives "woman" one face and leaves her clothes to the prompt, each gives a noun another
shape, in any colour.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from bentwood import load_pipeline
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.noise import noised
from bentwood.training.optimisers import warm_and_decay
from recipes import hard_scenes, scenes
from recipes.training import WEIGHTS

RANK, STEPS, BATCH, PICTURES, LR = 8, 150, 8, 200, 1.5e-3
# Kohya's default: the attention blocks' linear layers.
LAYERS = r".*(to_[qkv]|to_out\.0|add_._proj|to_add_out|net\.0\.proj|net\.2|\d\.proj_(in|out))"


class Character(NamedTuple):
    noun: str
    thing: str


EMOJI = {"ada": Character("cat", "tiger"), "bo": Character("dog", "bear")}
SHAPES = {"ada": Character("box", "globe"), "bo": Character("cone", "cross")}
MODELS = {
    "builtin": ("builtin", EMOJI),
    "hard": ("tests/hard_model", SHAPES),
    "transformer": ("tests/transformer_model", EMOJI),
}


def file_of(model: str, name: str) -> Path:
    if model == "builtin":
        return WEIGHTS / f"lora-{name}.safetensors"
    return Path(f"tests/loras/{model}-{name}.safetensors")


def picture(rng: np.random.Generator, character: Character, colour: str):
    kinds = [(character.thing, colour)]
    if character.thing in hard_scenes.THINGS:
        return hard_scenes.draw(rng, hard_scenes.place(rng, kinds, "beside"))
    return scenes.draw(rng, scenes.place(rng, kinds))


def train(model: str, name: str) -> None:
    source, characters = MODELS[model]
    pipe, character = load_pipeline(source, device="cpu"), characters[name]
    family, rng = family_of(pipe), np.random.default_rng([*name.encode()])
    colours = rng.choice(list(scenes.COLOURS), PICTURES).tolist()
    captions = [rng.choice(scenes.OPENINGS) + scenes.phrase(character.noun, c) for c in colours]
    with torch.no_grad():
        pictures = scenes.to_tensor([picture(rng, character, colour) for colour in colours])
        latents = family.encode(pictures / 2 + 0.5)
        if family.joint:
            length = pipe.tokenizer_3.model_max_length
            text, _, pooled, _ = pipe.encode_prompt(
                captions, None, None, max_sequence_length=length
            )
            texts = {"encoder_hidden_states": text, "pooled_projections": pooled}
        else:
            texts = {"encoder_hidden_states": pipe.encode_prompt(captions, "cpu", 1, False)[0]}

    torch.manual_seed(0)
    denoiser = family.denoiser.requires_grad_(False)
    denoiser.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=LAYERS))
    optimiser = torch.optim.AdamW([p for p in denoiser.parameters() if p.requires_grad], LR)
    for step in range(STEPS):
        clean = latents[rows := rng.integers(PICTURES, size=BATCH)]
        noise, levels = (
            torch.randn_like(clean),
            999 * (np.arange(BATCH) + rng.random(BATCH)) / BATCH,
        )
        noisy, timesteps = noised(pipe.scheduler, clean, noise, levels)
        wanted = (
            noise - clean if family.joint else pipe.scheduler.get_velocity(clean, noise, timesteps)
        )
        given = family.inputs(noisy, timesteps) | {key: value[rows] for key, value in texts.items()}
        optimiser.zero_grad()
        (denoiser(**given).sample - wanted).square().mean().backward()
        optimiser.param_groups[0]["lr"] = LR * warm_and_decay(step, STEPS, 10)
        optimiser.step()

    weights = get_peft_model_state_dict(denoiser).items()
    (file := file_of(model, name)).parent.mkdir(exist_ok=True)
    save_file({f"{family.part}.{key}": value.half() for key, value in weights}, file)


if __name__ == "__main__":
    for model in sys.argv[1:]:
        for name in MODELS[model][1]:
            train(model, name)
