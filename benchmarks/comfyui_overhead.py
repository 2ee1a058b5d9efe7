"""`benchmarks.overhead`, in ComfyUI: guided against stock time where Python's work is the limit.

    COMFYUI_DIR=... python -m benchmarks.comfyui_overhead [sd15 sdxl] [--rounds 5] [--cfg 7.5]

As there, the layouts are real, the layers thin, the maps sharpened and the detector's grid real.
Whole runs of the KSampler take turns. With `--cfg 1` there is no negative, so a stock step is less.
"""

import argparse
import gc
import time
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.comfyui_speed import SD15
from bentwood.detection.attention import Layers
from tests.fixtures import comfyui as host

SHRINK = 8  # the latent's side, beside the real one
SDXL = {"num_res_blocks": [2] * 3, "transformer_depth": [0, 0, 2, 2, 10, 10]}
SDXL |= {"transformer_depth_middle": 10, "transformer_depth_output": [0] * 3 + [2] * 3 + [10] * 3}
MODELS = {  # the family, its sizes, and the real latent's side
    "sd15": ("sd", SD15 | {"channel_mult": [1, 1, 2, 2]}, 64),
    "sdxl": ("sdxl", SDXL | {"channel_mult": [1, 1, 1]}, 128),
}


def thin(name: str):
    family, sizes, side = MODELS[name]
    with patch.dict(host.comfy.supported_models.SDXL.unet_extra_config, num_head_channels=8):
        pair = host.small(family, **sizes | {"model_channels": 32})
    for key, weight in pair.model.model.named_parameters():
        if key.endswith("attn2.to_q.weight"):
            weight.data *= 12
    pair.size = (side // SHRINK,) * 2
    return pair


def real_grid(pair):
    from bentwood.hosts.comfyui.families import Family

    grid = Family(pair.model).layers.detector_grid((pair.size[0] * SHRINK,) * 2)
    return patch.object(Layers, "detector_grid", lambda *_: grid)


def seconds(pair, model, texts, **options) -> float:
    started = time.process_time()
    latents = host.sample(pair, model, *texts, **options)
    taken = time.process_time() - started
    if model and not all(s.regions.found.any() for s in host.reports(model, latents)[0].history):
        raise SystemExit("Editing was not active, so there is nothing to measure.")
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cfg", type=float, default=7.5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.models:
        with real_grid(pair := thin(name)):
            guided, positive = host.guided(pair)
            texts, options = (positive, host.encoded(pair, "")), {"cfg": args.cfg}
            seconds(pair, guided, texts, steps=4, **options)  # warm up
            gc.freeze()  # or a full collection of the imports falls on one side by chance
            turns = [(model, seed) for seed in range(args.rounds) for model in (None, guided)]
            times = [seconds(pair, m, texts, steps=args.steps, seed=s, **options) for m, s in turns]
        stock, ours = np.reshape(times, (-1, 2)).T
        print(
            f"{name}: a step takes {1000 * stock.mean() / args.steps:.1f} ms; guided "
            f"{ours.sum() / stock.sum():.3f}x ({min(ours / stock):.2f} to {max(ours / stock):.2f})"
        )


if __name__ == "__main__":
    main()
