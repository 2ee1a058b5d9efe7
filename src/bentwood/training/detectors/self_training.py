"""A data set with no labels: a guided run's late regions are the truth for its early maps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bentwood.core.errors import InputError
from bentwood.core.files import digest
from bentwood.detection.trained import Reading
from bentwood.guidance.report import Report
from bentwood.guidance.request import MAX_OBJECTS, Request
from bentwood.guidance.settings import Settings
from bentwood.hosts.diffusers.guide import Guidance
from bentwood.hosts.diffusers.sampling import batches, generate
from bentwood.prompts.parser import parse
from bentwood.training.detectors.examples import Examples, example

CLEAN = 300  # the noise level whose regions are the truth
STEADY = 0.5  # the IoU that such a region must have with the one before it


def has_rivals(prompt: str) -> bool:
    return 2 <= len(parse(prompt)) <= MAX_OBJECTS


def with_rivals(prompts: Sequence[str]) -> list[str]:
    """The prompts that guidance would act on."""
    usable = list(filter(has_rivals, prompts))
    if not usable:
        raise InputError("No prompt has two objects; write some like 'a red cat and a blue dog'.")
    return usable


def reports_of(
    pipe: Any,
    guidance: Guidance,
    work: Sequence[tuple[str, int]],
    options: Mapping[str, Any],
) -> Iterator[Report]:
    """Run each prompt on its seed, without decoding."""
    for group in batches(work, (options["height"], options["width"])):
        prompts, seeds = zip(*group, strict=True)
        with guidance:
            generate(pipe, prompts, seeds, literal=True, output_type="latent", **options)
        yield from guidance.reports


def _examples(report: Report) -> Iterator[Examples]:
    history = report.history
    if len(history) < 2:
        return
    clean = min(range(1, len(history)), key=lambda index: abs(history[index].noise - CLEAN))
    before, truth = history[clean - 1].regions, history[clean].regions
    for index, obj in enumerate(report.objects):
        mask, earlier, boxes = truth.masks[index], before.masks[index], truth.boxes[index]
        steady = (mask & earlier).sum() > STEADY * (mask | earlier).sum()
        there = not (truth.placed[index] or truth.missing[index])
        if steady and there and len(boxes) <= (obj.count or len(boxes)):
            for step in history:
                assert step.layers is not None
                yield example(step.layers[index], boxes)


class GeneratedDataSet:
    """Each shard is the next few prompts, on new seeds, guided by the untrained detector."""

    images, steps = 8, 16

    def __init__(
        self,
        pipe: Any,
        reading: Reading,
        prompts: Sequence[str],
        options: Mapping[str, Any],
        seed: int,
    ) -> None:
        self._pipe, self._options, self._seed = pipe, options, seed
        self._guidance = Guidance(pipe, Request(), Settings(), reading)
        order = np.random.default_rng(seed).permutation(len(prompts)).tolist()
        self._prompts = [prompts[index] for index in order]
        self.record: dict[str, Any] = {"prompts": digest({}, "\n".join(prompts)), **options}
        self.stamp = repr(Settings())

    def shard(self, index: int) -> list[Examples]:
        seeds = np.random.default_rng([self._seed, index]).integers(2**32, 2**63, self.images)
        work = [
            (self._prompts[(index * self.images + i) % len(self._prompts)], int(seed))
            for i, seed in enumerate(seeds)
        ]
        reports = reports_of(self._pipe, self._guidance, work, self._options)
        return [found for report in reports for found in _examples(report)]
