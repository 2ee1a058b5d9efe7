"""Guided against stock time where the host's own work is the limit, as beside a fast GPU.

    python -m benchmarks.overhead [sd15 sdxl] [--steps 30] [--rounds 5]

The pipelines have the real layouts, from `../shared/data/configs`, with thin layers and a small
latent, so that a pass costs little but the calls that it makes. The detector runs on the CPU beside
any GPU, so it keeps its real grid. Stock and guided runs take turns, and the time is the process's.
"""

import argparse
import gc
import time
from contextlib import nullcontext
from unittest.mock import patch

import diffusers
import numpy as np
import torch

from benchmarks.sized import peaked
from bentwood import guide
from bentwood.detection.attention import Layers
from bentwood.hosts.diffusers.families import family_of
from tests.fixtures import tiny
from tests.fixtures.parser_scores import SHARED

SHRINK = 8  # the latent's side, beside the real one
MODELS = {
    "sd15": ("stable-diffusion-v1-5", tiny.sd, {"block_out_channels": (32, 32, 64, 64)}),
    "sdxl": (
        "stable-diffusion-xl-base-1.0",
        tiny.sdxl,
        {"block_out_channels": (32, 32, 32), "attention_head_dim": (1, 2, 4)},
    ),
}
FROM_SMALL = (
    "cross_attention_dim",
    "addition_time_embed_dim",
    "projection_class_embeddings_input_dim",
)


def thin(name: str):
    folder, make, widths = MODELS[name]
    pipe, kind = make(), diffusers.UNet2DConditionModel
    config = kind.load_config(SHARED / "configs" / folder / "unet")
    config |= widths | {key: pipe.unet.config[key] for key in FROM_SMALL} | {"norm_num_groups": 8}
    pipe.unet = kind.from_config(config)
    return peaked(pipe)


def seconds(pipe, guided: bool, steps: int, seed: int) -> float:
    side, started = (
        pipe.unet.config.sample_size // SHRINK * pipe.vae_scale_factor,
        time.process_time(),
    )
    with guide(pipe) if guided else nullcontext() as guidance:
        tiny.run(pipe, seeds=[seed], num_inference_steps=steps, height=side, width=side)
    if guided and not all(seen.regions.found.any() for seen in guidance.reports[0].history):
        raise SystemExit("Editing was not active, so there is nothing to measure.")
    return time.process_time() - started


def real_grid(pipe):
    grid = family_of(pipe).layers.detector_grid((pipe.unet.config.sample_size,) * 2)
    return patch.object(Layers, "detector_grid", lambda *_: grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.models:
        with real_grid(pipe := thin(name)):
            seconds(pipe, True, 4, 0)  # warm up
            gc.freeze()  # or a full collection of the imports falls on one side by chance
            turns = [(guided, seed) for seed in range(args.rounds) for guided in (False, True)]
            times = np.reshape([seconds(pipe, g, args.steps, seed) for g, seed in turns], (-1, 2))
        (stock, guided), ratios = times.mean(0), times[:, 1] / times[:, 0]
        print(
            f"{name}: a step takes {1000 * stock / args.steps:.1f} ms; guided "
            f"{guided / stock:.3f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        )


if __name__ == "__main__":
    main()
