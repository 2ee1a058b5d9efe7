"""Guided against stock time and peak memory, at a real model's size on random weights.

    python -m benchmarks.speed --steps 10 [--detector | --bends]
    python -m benchmarks.speed --model flux --dtype bf16

For time, the two runs take turns step by step, so that a machine's drift falls on both alike.
For memory, each runs in a process of its own. Guided pictures are not decoded, which only makes
the ratios less flattering. `--bends` has a decoder's and a denoiser's bend, and no guidance.
"""

import argparse
import multiprocessing
import resource
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy

import numpy as np
import torch

from benchmarks.sized import MODELS, sized
from bentwood import Bend, guide
from bentwood.bending.canvas import TiledModule
from bentwood.bending.hosts import host_of
from bentwood.bending.layers import Layer
from bentwood.bending.stage import Stage
from bentwood.core.devices import DTYPES, choose_device, choose_dtype
from bentwood.detection.trained import Detector, Reading
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.families.flux import Flux
from bentwood.hosts.diffusers.parts import NOISE
from bentwood.hosts.diffusers.sampling import generate, with_defaults
from bentwood.media.images import resized
from bentwood.models.origin import Origin
from bentwood.training.bends.default import DefaultRecipe
from bentwood.training.detectors.recipe import Recipe
from bentwood.training.detectors.training import Training

PROMPT = "a red cat and a blue dog"


def opened(args: argparse.Namespace):
    device = choose_device()
    return sized(args.model, DTYPES[choose_dtype(args.dtype, device)]).to(device)


def random_detector(pipe) -> Detector:
    """It is sure of boxes everywhere, which is the most work for the steps after it."""
    family = family_of(pipe)
    reading, recipe = Reading(family.shapes(), "shares"), Recipe()
    network = Training(len(reading.layers), recipe, seed=0).network.eval()
    network.head.bias.data[0] += 3
    return Detector(network, reading, Origin.of_module(family.denoiser, "random"), {})


def random_bend(pipe, layer: str, channels: int, noise=None) -> Bend:
    edit = TiledModule(channels, DefaultRecipe.hidden, "relu", "none", "none", 1, period=64)
    stage = Stage(Layer(layer, "", (channels, 64, 64)), edit.eval(), noise=noise)
    return Bend(Origin.of_module(host_of(pipe).part(layer), "random"), (stage,))


def blotchy(pipe, side: int) -> torch.Tensor:
    """Latents with large shapes in them; on plain noise, a random transformer's maps have none."""
    family = family_of(pipe)
    channels = family.denoiser.config.in_channels // (4 if isinstance(family, Flux) else 1)
    coarse = torch.randn(1, channels, 4, 4, generator=torch.Generator().manual_seed(0))
    latents = 3 * resized(coarse, side // pipe.vae_scale_factor)
    return family.pack(latents).to(pipe._execution_device, family.denoiser.dtype)


def run(pipe, steered: bool, mode: str, steps: int, on_step=float) -> None:
    options = with_defaults(pipe, {}, steps)
    if hasattr(pipe, "transformer"):
        options["latents"] = blotchy(pipe, options["height"])
    if family_of(pipe).takes("complex_human_instruction"):
        options["complex_human_instruction"] = None
    guidance = None
    with ExitStack() as stack:
        if steered and mode == "bends":
            stack.enter_context(
                random_bend(pipe, "vae.decoder.up_blocks.0.resnets.2", 512).attach(pipe)
            )
            stack.enter_context(random_bend(pipe, "unet.conv_act", 320, NOISE).attach(pipe))
        elif steered:
            detector = random_detector(pipe) if mode == "detector" else None
            guidance = stack.enter_context(guide(pipe, detector=detector))
        generate(
            pipe,
            [PROMPT],
            [0],
            on_step,
            output_type="pt" if mode == "bends" else "latent",
            **options,
        )
    if guidance and not all(seen.regions.found.all() for seen in guidance.reports[0].history):
        raise SystemExit("Editing was not active, so there is nothing to measure.")


def seconds(args: argparse.Namespace) -> np.ndarray:
    """Each step's time, and then the rest's, stock and guided. They share weights, not hooks."""
    stock = opened(args)
    parts = [part for part in stock.components.values() if isinstance(part, torch.nn.Module)]
    pipes = [stock, deepcopy(stock, {id(p): p for part in parts for p in part.parameters()})]
    run(pipes[1], True, args.mode, 1)  # warm up
    turns = [threading.Semaphore(1), threading.Semaphore(0)]

    def timed(side: int) -> list[float]:
        times = []

        def hand_over(share: float | None) -> None:
            nonlocal started
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
            turns[1 - side].release(1 if share else args.steps + 1)
            if share:
                turns[side].acquire()
            started = time.perf_counter()

        turns[side].acquire()
        started = time.perf_counter()
        try:
            run(pipes[side], bool(side), args.mode, args.steps, hand_over)
        finally:
            hand_over(None)
        return times

    with ThreadPoolExecutor(2) as pool:
        return np.array(list(pool.map(timed, (0, 1))))


def peak_megabytes(guided: bool, args: argparse.Namespace) -> float:
    run(opened(args), guided, args.mode, 2)
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="sd15")
    parser.add_argument("--dtype", choices=DTYPES)
    parser.add_argument("--steps", type=int, default=10)
    for mode in ("detector", "bends"):
        parser.add_argument(f"--{mode}", action="store_const", const=mode, dest="mode")
    parser.add_argument("--no-memory", action="store_true")
    args = parser.parse_args()
    if not args.no_memory:
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
        ) as pool:
            stock, guided = pool.map(peak_megabytes, (False, True), [args] * 2)
        print(f"peak memory: stock {stock:.0f} MB, steered {guided:.0f} MB, {guided / stock:.3f}x")
    times = seconds(args)
    stock, guided = times.sum(1)
    print(f"time: stock {stock:.1f} s, steered {guided:.1f} s, {guided / stock:.3f}x")
    print("each step:", *(f"{ratio:.3f}" for ratio in (times[1] / times[0])[:-1]))


if __name__ == "__main__":
    main()
