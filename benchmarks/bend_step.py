"""A step of the `paper` preset against the straightforward loop, at the paper's size and batch.

    python -m benchmarks.bend_step [--dtype fp32]

The butterfly GAN's architecture and CLIP ViT-B/32, on random weights. The straightforward loop
freezes the generator but not the critic, runs the whole batch at once in fp32, and has no
augmentation. Each loop has a process of its own; its time is the median step after the first.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers import CLIPModel, CLIPVisionConfig

from bentwood import Generator, train_bend
from bentwood.models.lightweight_gan import LightweightGAN
from tests.fixtures.small import save_critic


def butterfly_gan() -> nn.Module:
    torch.manual_seed(0)
    return LightweightGAN(256, (512, 512, 256, 128, 64, 32, 3), attention=[3]).eval()


def straightforward(critic: str, steps: int, _dtype: str | None, tick) -> None:
    network, clip = butterfly_gan().requires_grad_(False), CLIPModel.from_pretrained(critic)
    module = nn.Sequential(nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU(), nn.Conv2d(64, 64, 3, 1, 1))
    network.get_submodule("layers.5.0.2").register_forward_hook(lambda _, __, x: module(x))
    adam, prompt = torch.optim.Adam(module.parameters(), 1e-3), F.normalize(torch.randn(1, 512))
    for _ in range(steps):
        pixels = F.interpolate(network(torch.randn(16, 256)).clamp(0, 1), 224, mode="bilinear")
        q = F.normalize(clip.get_image_features(pixel_values=pixels).pooler_output)
        adam.zero_grad()
        (2 * ((q - prompt).norm(dim=1) / 2).asin() ** 2).mean().backward()
        adam.step()
        tick()


def ours(critic: str, steps: int, dtype: str | None, tick) -> None:
    generator = Generator(butterfly_gan(), lambda n: torch.randn(n, 256), (0, 1))
    options = {"critic": critic, "steps": steps, "dtype": dtype, "on_step": lambda _: tick()}
    bend = train_bend(generator, "a cat", preset="paper", **options)
    assert bend.stages[0].layer.name == "layers.5.0.2"


def cost(loop, *args) -> tuple[float, float]:
    """Seconds a step, and peak megabytes."""
    ticks = []
    loop(*args, lambda: ticks.append(time.perf_counter()))
    return np.median(np.diff(ticks)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--dtype")
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        pool.submit(save_critic, folder, "CLIP", **CLIPVisionConfig().to_dict()).result()
        jobs = [
            pool.submit(cost, f, folder, args.steps, args.dtype) for f in (straightforward, ours)
        ]
        (slow, large), (fast, small) = (job.result() for job in jobs)
    print(f"a step: straightforward {slow:.1f} s, ours {fast:.1f} s, {slow / fast:.2f}x faster")
    print(f"peak memory: straightforward {large:.0f} MB, ours {small:.0f} MB, {small / large:.2f}x")


if __name__ == "__main__":
    main()
