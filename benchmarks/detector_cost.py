"""What training a detector costs, on the built-in model.

python -m benchmarks.detector_cost time      # cached maps against new maps at every step
python -m benchmarks.detector_cost memory    # a data set, and one ten times its size
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.commands import peak_of
from benchmarks.detectors import map50
from bentwood import Detector, load_pipeline, train_detector
from bentwood.training.detectors.coco import Coco
from bentwood.training.detectors.examples import joined
from bentwood.training.detectors.probe import CocoDataSet
from bentwood.training.detectors.recipe import Recipe
from bentwood.training.detectors.training import Training
from recipes import scenes
from recipes.detector import training_set


def compare_time(work: Path, steps: int) -> None:
    pipe, file = load_pipeline("builtin"), training_set()
    started = time.perf_counter()
    cached = train_detector(pipe, work / "cached.safetensors", coco=file, steps=steps)
    once = time.perf_counter() - started
    print(f"cached, from an empty cache: {once:.0f} s; {map50(pipe, cached)}", flush=True)

    started, recipe = time.perf_counter(), Recipe(steps=steps)
    data = CocoDataSet(pipe, cached.reading, (scenes.SIZE,) * 2, Coco(file, file.parent), 0)
    training = Training(len(cached.reading.layers), recipe, seed=0)

    def fresh_batch(step: int):
        examples = joined(data.shard(step))  # 32 pictures hold about 69 nouns
        return examples.rows(torch.randperm(len(examples.maps))[: recipe.batch])

    list(training.run(fresh_batch))
    always = time.perf_counter() - started
    fresh = Detector(training.network, cached.reading, cached.origin, {})
    print(f"recomputed: {always:.0f} s, {always / once:.1f}x; {map50(pipe, fresh)}")


def write_repeated(file: Path, times: int) -> int:
    """The training set, listed several times over, with outlines as long as COCO's."""
    data = json.loads(training_set().read_text())
    size, outline = len(data["images"]), [[12.34] * 50]
    shifts = range(0, times * size, size)
    data["images"] = [i | {"id": i["id"] + shift} for shift in shifts for i in data["images"]]
    data["annotations"] = [
        box | {"image_id": box["image_id"] + shift, "segmentation": outline}
        for shift in shifts
        for box in data["annotations"]
    ]
    file.write_text(json.dumps(data))
    return times * size


def compare_memory(work: Path, steps: int) -> None:
    for times in (1, 10):
        images = write_repeated(file := work / f"{times}.json", times)
        options = {"model": "builtin", "coco": file, "images": training_set().parent}
        options |= {"steps": steps, "pictures": 800 * times, "out": work / f"{times}.safetensors"}
        flags = [f"--{name}={value}" for name, value in options.items()]
        peak, _ = peak_of("detector", "train", *flags)
        print(
            f"{images} images in {file.stat().st_size / 1e6:.0f} MB of JSON, "
            f"{800 * times} cached: peak {peak:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    with TemporaryDirectory() as work:
        (compare_time if args.what == "time" else compare_memory)(Path(work), args.steps)


if __name__ == "__main__":
    main()
