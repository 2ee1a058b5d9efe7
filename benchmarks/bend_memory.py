"""Peak memory in bending: a training step at SD 1.5's size, and videos of two lengths.

python -m benchmarks.bend_memory step
python -m benchmarks.bend_memory video
"""

import resource
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.commands import peak_of
from benchmarks.sized import sd15
from bentwood import train_bend


def step() -> None:
    """The whole process, with the denoiser, the text encoder and SigLIP loaded, all in fp32."""
    pipe, started = sd15(), time.perf_counter()
    options = {"samples": ["a cat"], "sampling": {"num_inference_steps": 1, "guidance_scale": 1}}
    bend = train_bend(pipe, "stained glass", steps=1, dtype="fp32", **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{bend}: peak {peak:.0f} MB, {time.perf_counter() - started:.0f} s")


def video() -> None:
    with TemporaryDirectory() as out:
        for name in ("a.gif", "a.mp4"):
            for frames in (100, 1000):
                options = f"--seconds={frames / 25}", f"--out={out}/{frames}{name}"
                peak, seconds = peak_of("bend", "animate", "builtin:glass", *options)
                print(f"{frames} frames: peak {peak:.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    {"step": step, "video": video}[sys.argv[1]]()
