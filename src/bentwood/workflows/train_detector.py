"""Train a detector for a pipeline: compute the maps once, then fit the network to them."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError, check_whole, memory_errors
from bentwood.core.files import claimed
from bentwood.core.messages import progress_bar, say
from bentwood.core.runs import SECONDS_BETWEEN_SAVES, result_name, this_process
from bentwood.detection.files import load_detector, save_detector
from bentwood.detection.trained import Detector, Reading
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import model_name, pipeline_digest
from bentwood.hosts.diffusers.sampling import with_defaults
from bentwood.models.image_model import check_seed
from bentwood.models.origin import Origin
from bentwood.training.detectors.cache import Cache
from bentwood.training.detectors.coco import Coco
from bentwood.training.detectors.examples import DataSet
from bentwood.training.detectors.probe import CocoDataSet
from bentwood.training.detectors.recipe import Recipe, choose_recipe
from bentwood.training.detectors.self_training import GeneratedDataSet, with_rivals
from bentwood.training.detectors.training import Training

CACHE = "bentwood-maps"


def _finished(out: Path, record: dict[str, Any]) -> Detector:
    try:
        detector = load_detector(out)
    except InputError as error:
        raise InputError(f"{out} exists and is not a detector; choose another name.") from error
    if changed := [key for key, value in record.items() if detector.recipe.get(key) != value]:
        raise InputError(
            f"{out} holds another detector (it differs in {', '.join(changed[:3])}); "
            "choose another name, or delete it."
        )
    say(f"{out} is already trained.")
    return detector


def _fit(training: Training, cache: Cache, recipe: Recipe, seed: int, checkpoint: Path) -> None:
    if checkpoint.exists():
        training.resume(checkpoint)
        say(f"Resuming at step {training.done} of {recipe.steps}.")
    with progress_bar() as bar:
        task, saved = bar.add_task("Training", total=recipe.steps), time.monotonic()
        for loss in training.run(lambda step: cache.batch(step, recipe.batch, seed)):
            bar.update(task, completed=training.done, description=f"Loss {loss:.3f}")
            if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                training.save(checkpoint)
                saved = time.monotonic()


@memory_errors()
def train_detector(
    pipe: Any,
    out: str | Path,
    *,
    coco: str | Path | Coco | None = None,
    images: str | Path | None = None,
    prompts: Sequence[str] | None = None,
    steps: int | None = None,
    pictures: int | None = None,
    preset: str = "default",
    seed: int = 0,
    cache: str | Path | None = None,
    **options: Any,
) -> Detector | None:
    """Train on a COCO file and its images, or on the model's own images of `prompts`.

    `options`, such as `height` or `guidance_scale`, go to the pipeline. The same call resumes a
    stopped run. Of several processes, all compute maps; the first trains, and the rest get None.
    """
    recipe, out = choose_recipe(preset, steps), Path(out).expanduser()
    check_seed(seed)
    if pictures is not None:
        check_whole("pictures", pictures, 1, 10**7)
    if (coco is None) == (prompts is None) or isinstance(prompts, str | Path):
        raise InputError("Say what to learn from: coco= with images=, or a list of prompts=.")
    family, options = family_of(pipe), with_defaults(pipe, options)
    reading, size = Reading(family.shapes(), recipe.kind), (options["height"], options["width"])
    data_set: DataSet
    if coco is not None:
        data = coco if isinstance(coco, Coco) else Coco(coco, images or Path(coco).parent, seed)
        data_set = CocoDataSet(pipe, reading, size, data, seed)
        skipped = data.empty, "images with no objects"
    else:
        usable = with_rivals(prompts := prompts or [])
        data_set = GeneratedDataSet(pipe, reading, usable, options, seed)
        skipped = len(prompts) - len(usable), "prompts with no rival objects"

    count = -(-pictures // data_set.images) if pictures else -(-recipe.steps // data_set.steps)
    key = {"weights": pipeline_digest(pipe), "seed": seed, "size": list(size), "kind": recipe.kind}
    record = key | data_set.record | asdict(recipe) | {"pictures": count * data_set.images}
    with nullcontext() if this_process().rank else claimed(out):
        if out.exists():
            return _finished(out, record)
        if skipped[0] and this_process().rank == 0:
            say(f"Skipping {skipped[0]} {skipped[1]}.")
        root = Path(cache).expanduser() if cache else out.parent / CACHE
        maps = Cache(root, data_set, count, key | {"layers": reading.layers})
        maps.fill()
        if this_process().rank:
            return None
        training = Training(len(reading.layers), recipe, seed)
        checkpoint = maps.folder / f"{result_name('training', record)}.safetensors"
        _fit(training, maps, recipe, seed, checkpoint)
        origin = Origin.of_module(family.denoiser, model_name(pipe))
        detector = Detector(training.network, reading, origin, record)
        save_detector(detector, out)
        checkpoint.unlink(missing_ok=True)
        return detector
