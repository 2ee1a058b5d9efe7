"""Guided against stock time in ComfyUI, at a real model's size on random weights.

    COMFYUI_DIR=... python -m benchmarks.comfyui_speed sd15 --steps 10

Each pass of one guided run is also made without guidance, the two in turns. The time is the
process's. As in `benchmarks.speed`, FLUX has three blocks. There is no negative's pass, which only
makes the ratios less flattering.
"""

import argparse
import time

import numpy as np
import torch

from bentwood.media.images import resized
from tests.fixtures import comfyui as host

SD15 = {"model_channels": 320, "num_res_blocks": [2] * 4, "channel_mult": [1, 2, 4, 4]}
SD15 |= {"transformer_depth": [1] * 6 + [0] * 2, "transformer_depth_output": [1] * 9 + [0] * 3}
FLUX = {"hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "depth": 1}
MODELS = {"sd15": ("sd", SD15), "flux": ("flux", FLUX)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--boxes", action="store_true", help="so that every step is edited")
    args = parser.parse_args()
    family, sizes = MODELS[args.model]
    pair, seconds = host.small(family, **sizes), {False: [], True: []}
    model, positive = host.guided(pair, boxes=host.BOXES if args.boxes else None)

    def both(apply_model, given):
        options, outputs = given["c"]["transformer_options"], {}
        for guided in (False, True)[:: (-1) ** len(seconds[True])]:
            own = {"transformer_options": options | ({} if guided else {"wrappers": {}})}
            started = time.process_time()
            outputs[guided] = apply_model(given["input"], given["timestep"], **given["c"] | own)
            seconds[guided].append(time.process_time() - started)
        return outputs[True]

    model.set_model_unet_function_wrapper(both)
    # On plain noise, a random transformer's maps have no shapes.
    channels = pair.model.model.latent_format.latent_channels
    coarse = torch.randn(1, channels, 4, 4, generator=torch.Generator().manual_seed(0))
    latent = {"samples": 30 * resized(coarse, args.size // 8)}
    options = {"steps": args.steps, "cfg": 1, "latent_image": latent, "denoise": 0.9}
    (report,) = host.reports(model, host.sample(pair, model, positive, **options))
    if not (report.guided and all(seen.regions.found.any() for seen in report.history)):
        raise SystemExit("Editing was not active, so there is nothing to measure; add --boxes.")
    stock, guided = np.array([*seconds.values()])
    print(
        f"stock {stock.sum():.1f} s, guided {guided.sum():.1f} s: {guided.sum() / stock.sum():.3f}x"
    )
    print("each step:", *(f"{ratio:.3f}" for ratio in guided / stock))


if __name__ == "__main__":
    main()
