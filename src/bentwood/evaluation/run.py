"""Fill an evaluation's folder with images and their scores, a batch of cases at a time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from bentwood.core.errors import InputError
from bentwood.core.files import save_json
from bentwood.core.messages import duration, progress_bar, say
from bentwood.core.runs import paced, shared_work
from bentwood.detection.trained import Detector
from bentwood.evaluation.cases import Case
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.methods.choice import AnyMethod
from bentwood.evaluation.methods.functions import Function
from bentwood.evaluation.methods.imported import Imported
from bentwood.evaluation.methods.table import PLAIN
from bentwood.evaluation.metrics.memory import peak_megabytes
from bentwood.evaluation.metrics.scoring import Scorer
from bentwood.media.images import image_settings, is_done, save_image

SCALES = range(2, 11)
PROBE_STEPS = 3
MOST_DRIFT = 0.5  # between two runs of one seed: the mean of the pixels' differences, out of 255

Job = tuple[range, list[Arm]]


def curve_methods(methods: Sequence[str]) -> Sequence[str]:
    return methods[:2]


def for_minutes(minutes: float, jobs: Iterator[Job]) -> Iterator[Job]:
    """At least one job, and none that would begin later."""
    started, seconds = time.monotonic(), 60 * minutes
    say(f"Generating for {duration(seconds)}.")
    with progress_bar() as bar:
        task = bar.add_task("Generating", total=seconds)
        for job in jobs:
            yield job
            if (spent := time.monotonic() - started) >= seconds:
                return
            bar.update(task, completed=spent)


@dataclass
class Run:
    pipe: Any
    folder: Folder
    cases: Sequence[Case]
    methods: Mapping[str, AnyMethod]
    detector: Detector | None
    scorer: Scorer
    notes: set[str] = field(default_factory=set)

    def _jobs(self) -> list[Job]:
        """A batch's methods run back to back, so that a machine's drift falls on all alike."""
        size, names = self.folder.settings["batch"], list(self.methods)
        groups = [(len(self.cases), [Arm(name) for name in names])]
        groups += [
            (self.folder.settings["curve"], [Arm(name, scale) for name in curve_methods(names)])
            for scale in SCALES
        ]
        return [
            (range(start, min(start + size, count)), arms)
            for count, arms in groups
            for start in range(0, count, size)
        ]

    def _is_done(self, job: Job) -> bool:
        files = self.folder.scores, self.folder.image
        return all(file(i, arm).exists() for i in job[0] for arm in job[1] for file in files)

    def _generate(self, indices: range, arm: Arm) -> None:
        """A batch is always generated whole, since its size decides the last bit of a pixel."""
        if all(is_done(self.folder.image(index, arm)) for index in indices):
            return
        method, cases = self.methods[arm.method], [self.cases[index] for index in indices]
        scale = {"guidance_scale": arm.scale} if arm.scale else {}
        options = self.folder.settings["sampling"] | scale
        started = time.perf_counter()
        output = method.generate(self.pipe, cases, self.detector, **options)
        shared = {"seconds": (time.perf_counter() - started) / len(cases), "sampling": options}
        shared |= {key: self.folder.settings[key] for key in ("model", "detector")}
        if isinstance(method, Imported):
            shared = dict.fromkeys(shared)
        shared |= {"method": arm.method, **self.folder.settings["methods"][arm.method]}
        self.notes.update(output.notes)
        for index, case, image, blacked in zip(indices, cases, *output[:2], strict=True):
            if not is_done(file := self.folder.image(index, arm)):
                save_image(image, file, case.record() | shared | {"blacked": blacked})

    def _score(self, index: int, arm: Arm) -> None:
        if not (file := self.folder.scores(index, arm)).exists():
            image, plain = (
                self.folder.image(index, Arm(m, arm.scale)) for m in (arm.method, PLAIN)
            )
            told = image_settings(image) or {}
            scores = {key: told[key] for key in ("prompt", "seed", "seconds", "blacked")}
            save_json(file, scores | self.scorer(image, plain, self.cases[index]))

    def _probe(self) -> None:
        """A short run of each method, on the case with most objects. It also warms them up."""
        case = max(self.cases, key=lambda case: len(case.wanted))
        options = self.folder.settings["sampling"] | {"num_inference_steps": PROBE_STEPS}
        peaks, given = dict.fromkeys(self.methods), (self.pipe, [case], self.detector)

        def plain() -> Any:
            return np.asarray(self.methods[PLAIN].generate(*given, **options).images[0], float)

        for name, method in self.methods.items():
            before = plain() if isinstance(method, Function) else None
            if not isinstance(method, Imported):
                peaks[name] = peak_megabytes(partial(method.generate, *given, **options))
            if before is not None and np.abs(plain() - before).mean() > MOST_DRIFT:
                raise InputError(
                    f"The method {name} leaves the pipeline changed, which would change the other "
                    "methods' images; undo its changes before it returns, and load the model anew."
                )
        save_json(self.folder.memory, peaks)

    def run(self, minutes: float | None = None) -> int:
        """Returns how many cases, from the first, are done."""
        jobs = self._jobs()
        left = [job for job in jobs if not self._is_done(job)]
        if left or not self.folder.memory.exists():
            self._probe()
        work = shared_work(jobs, self._is_done)
        images = sum(len(indices) * len(arms) for indices, arms in left)
        if minutes:
            work = for_minutes(minutes, work)
        else:
            work = paced(work, len(left), f"Generating {images:,} images")
        for indices, arms in work:
            for arm in arms:
                self._generate(indices, arm)
                for index in indices:
                    self._score(index, arm)
        return max((indices.stop for indices, _ in takewhile(self._is_done, jobs)), default=0)
