"""The hard model's scenes in a real ComfyUI server, beside diffusers on the same scenes and seeds.

    COMFYUI_DIR=... python -m benchmarks.comfyui --scenes 100 --objects 3

Run it with ComfyUI's Python, with diffusers and peft beside it. The pictures go to sheets.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import loras
from benchmarks.quality import DEFAULT, hard_cases, images_of, rate, save_sheet, verdicts
from bentwood import load_pipeline
from recipes.characters import MODELS, file_of
from tests.fixtures.comfy_server import scene, serving
from tests.fixtures.hard_judge import HardJudge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=3)
    parser.add_argument("--scenes", type=int, default=100)
    args = parser.parse_args()
    todo, pipe = hard_cases(args.scenes, args.objects, 100), load_pipeline("tests/hard_model")
    hosts = {"diffusers": [images_of(pipe, todo, settings) for settings in (None, DEFAULT)]}
    rng, characters = np.random.default_rng(100), MODELS["hard"][1]
    pairs = [loras.scene("hard", rng, 1_000_000 + i, False) for i in range(args.scenes)]
    files = [(own.noun, file_of("hard", name).name) for name, own in characters.items()]
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:

        def served(cases, guided: bool, **options):
            graphs = (scene(case.prompt, case.seed, guided, **options) for case in cases)
            return [server.images(server.run(graph), "image")[0] for graph in graphs]

        hosts["ComfyUI"] = [served(todo, False), served(todo, True)]
        adapted = served(pairs, True, loras=files)
    for name, (plain, guided) in hosts.items():
        before, after = (verdicts(todo, images, HardJudge()) for images in (plain, guided))
        print(
            f"{name}: plain {rate(before)}; guided {rate(after)}; fixed {rate(after[~before])}; "
            f"spoiled {rate(before & ~after)}"
        )
        save_sheet(Path(f"build/quality/{name}.png"), (plain, before), (guided, after))
    right = verdicts(pairs, adapted, HardJudge())
    save_sheet(Path("build/quality/ComfyUI-loras.png"), (adapted, right))
    theirs = loras.measure("hard", ["objects"], args.scenes)[0]["objects"]
    print(f"two object LoRAs: diffusers {rate(theirs)}; ComfyUI {rate(right)}")


if __name__ == "__main__":
    main()
