"""The paper's two measures of a detector: mAP by noise level, and overlap with the final box."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from bentwood.core.errors import check_whole
from bentwood.core.messages import progress_bar, say
from bentwood.detection import Box
from bentwood.detection.boxes import iou
from bentwood.detection.proposals import Proposals
from bentwood.detection.trained import Detector, Reading
from bentwood.detection.untrained import detect, saliency
from bentwood.evaluation.metrics.precision import Found, Precision, average_precision, coco_tools
from bentwood.evaluation.report.detector_figures import Figures
from bentwood.guidance.report import Report
from bentwood.guidance.settings import Settings
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.guide import guide
from bentwood.hosts.diffusers.sampling import batches, with_defaults
from bentwood.models.image_model import check_seed
from bentwood.training.detectors.captions import captions
from bentwood.training.detectors.coco import Coco, Scene
from bentwood.training.detectors.probe import Probe
from bentwood.training.detectors.self_training import has_rivals, reports_of, with_rivals

UNTRAINED = "untrained"
NOISE_LEVELS = (0, 200, 400, 600, 800)
WATCHING = Settings(start=1000, reuse=0, eliminate=False, room=False, single=False)  # edits nothing


def _untrained(maps: Tensor) -> list[Proposals]:
    detections = detect(saliency(maps.mean(1).numpy()), len(maps))
    return [[(float(d.scores[i]), d.box) for d in detections] for i in range(len(maps))]


def precisions(
    pipe: Any,
    detectors: Mapping[str, Detector],
    scenes: Sequence[Scene],
    size: tuple[int, int],
    levels: Sequence[int] = NOISE_LEVELS,
    seed: int = 0,
) -> dict[str, dict[int, Precision]]:
    """Every detector sees the same noised images. A box counts for the label whose maps gave it."""
    family, rng = family_of(pipe), np.random.default_rng(seed)
    readings = [Reading(family.shapes(), "shares"), *(d.reading for d in detectors.values())]
    probe = Probe(pipe, readings, size)
    found: dict[tuple[str, int], list[Found]] = defaultdict(list)
    with progress_bar() as bar:
        for group in batches(bar.track(range(len(scenes)), description="Measuring mAP"), size):
            chosen, noise = [scenes[i] for i in group], np.tile(levels, (len(group), 1))
            for i, column, caption, (shares, *maps) in probe.read(chosen, noise, rng):
                proposals = {UNTRAINED: _untrained(shares[:, -len(family.layers.read) :])}
                for (name, detector), inputs in zip(detectors.items(), maps, strict=True):
                    proposals[name] = detector.propose(inputs[None])[0]
                for name, by_label in proposals.items():
                    for label, boxes in zip(caption.labels, by_label, strict=True):
                        found[name, levels[column]] += [(group[i], label, *box) for box in boxes]
    return {
        name: {level: average_precision(scenes, found[name, level]) for level in levels}
        for name in (UNTRAINED, *detectors)
    }


def _hull(boxes: Sequence[Box]) -> list[float]:
    return [*np.min(boxes, 0)[:2], *np.max(boxes, 0)[2:]]


def overlaps(report: Report) -> Iterator[tuple[float, float]]:
    """At each detection, for each object that ends with a box: the noise, and its IoU with it."""
    for step in report.history:
        for boxes, final in zip(step.regions.boxes, report.boxes, strict=True):
            if final:
                yield step.noise, float(iou(_hull(boxes), _hull(final))) if boxes else 0.0


@dataclass
class DetectorTest:
    """What to measure. Making it checks the options, before a model has to load."""

    detectors: Mapping[str, Detector]
    coco: Coco | None
    prompts: Sequence[str] | None
    count: int = 500
    runs: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        check_whole("count", self.count, 1, 10**5)
        check_whole("runs", self.runs, 0, 10**5)
        check_seed(self.seed)
        self.prompts = self.prompts and with_rivals(self.prompts)
        if self.coco:
            coco_tools()

    def _curve(
        self, pipe: Any, detector: Detector | None, prompts: Sequence[str], options: dict[str, Any]
    ) -> dict[float, float]:
        work = [(prompts[run % len(prompts)], self.seed + run) for run in range(self.runs)]
        reports = reports_of(pipe, guide(pipe, preset=WATCHING, detector=detector), work, options)
        seen = defaultdict(list)
        with progress_bar() as bar:
            for report in bar.track(reports, len(work), description="Following the boxes"):
                for noise, overlap in overlaps(report):
                    seen[noise].append(overlap)
        return {noise: float(np.mean(values)) for noise, values in seen.items()}

    def run(self, pipe: Any, options: dict[str, Any]) -> Figures:
        options, prompts, by_noise = with_defaults(pipe, options), self.prompts, {}
        family = family_of(pipe)
        for detector in self.detectors.values():
            for note in detector.check(family.shapes(), family.denoiser):
                say(note)
        if self.coco:
            scenes = [self.coco[index] for index in range(min(self.count, len(self.coco)))]
            size = options["height"], options["width"]
            by_noise = precisions(pipe, self.detectors, scenes, size, seed=self.seed)
            labelled = (captions(pipe.tokenizer, [*scene.boxes])[0].text for scene in scenes)
            prompts = prompts or list(filter(has_rivals, labelled))
        everyone = {UNTRAINED: None, **self.detectors} if prompts and self.runs else {}
        curves = {
            name: self._curve(pipe, d, prompts or [], options) for name, d in everyone.items()
        }
        return Figures(by_noise, curves)
