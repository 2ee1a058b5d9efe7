"""Gather the attention maps in the passes that are due, and find each image's regions in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bentwood.detection.attention import Attention, Grid, Layers
from bentwood.detection.maps import Maps, token_matrix
from bentwood.detection.regions import Regions, placed_regions
from bentwood.detection.tracker import Tracker
from bentwood.detection.trained import Detector, Reading
from bentwood.guidance.plan import Plan
from bentwood.guidance.report import DetectionStep
from bentwood.guidance.schedule import Step, is_settled, should_detect
from bentwood.guidance.settings import Settings

TRACKER_PARTS = ("boundary", "room", "single", "evidence", "track")


@dataclass
class Finder:
    _plans: Sequence[Plan]
    _layers: Layers
    _settings: Settings
    _detector: Detector | Reading | None  # with a reading, the history keeps what one trains on

    def __post_init__(self) -> None:
        settings, source = self._settings, self._detector
        self.plans = plans = {image: plan for image, plan in enumerate(self._plans) if plan.active}
        self._reading = source.reading if isinstance(source, Detector) else source
        parts = {name: getattr(settings, name) for name in TRACKER_PARTS}
        self._trackers = {
            image: Tracker(
                [obj.count for obj in plan.objects], plan.boxes, adapted=bool(plan.adapted), **parts
            )
            for image, plan in plans.items()
        }
        self._maps: list[Maps] = []  # the untrained detector's, then the trained one's
        self._detected_at = math.inf
        self.history: dict[int, list[DetectionStep]] = {image: [] for image in plans}

    @property
    def _kept(self) -> bool:
        """Whether an earlier call's regions stand in for detection."""
        return any(plan.earlier for plan in self.plans.values())

    def placed(self, step: Step) -> dict[int, Regions]:
        """The regions that need no maps: the user's boxes, or an earlier call's."""
        if self._kept:
            for image, plan in self.plans.items():
                last = plan.earlier.history[-1:] if plan.earlier else []
                self.history[image] = [replace(s, regions=s.regions.settled()) for s in last]
            return {image: steps[0].regions for image, steps in self.history.items() if steps}
        grid = self._layers.detector_grid(step.grid)
        boxed = ((image, plan) for image, plan in self.plans.items() if plan.boxes)
        return {image: placed_regions(len(p.objects), p.boxes, grid) for image, p in boxed}

    def begin_pass(self, step: Step, length: int) -> None:
        """A step cache may skip layers, so maps that are due are gathered until they are whole."""
        if self._maps or self._kept or not should_detect(step, self._detected_at, self._settings):
            return
        grid = self._layers.detector_grid(step.grid)
        words = token_matrix([plan.tokens for plan in self._plans], length)
        self._maps = [Maps(words, grid, self._layers.read)]
        if self._reading:
            nouns = token_matrix([plan.nouns for plan in self._plans], length)
            self._maps.append(self._reading.maps(words, nouns, grid))

    def reads(self, name: str) -> bool:
        return bool(self._maps) and any(name in maps.layers for maps in self._maps)

    def read(self, name: str, attention: Attention, rows: slice, grid: Grid) -> bool:
        """Whether every layer has now been read."""
        for maps in self._maps:
            maps.add(name, attention, rows, grid)
        return all(maps.complete for maps in self._maps)

    def detect(self, step: Step) -> dict[int, Regions]:
        found, settled = {}, is_settled(step, self._settings)
        shares, *inputs = (maps.result()[list(self.plans)] for maps in self._maps)
        self._maps, self._detected_at = [], step.noise
        proposals = (
            self._detector.propose(inputs[0]) if isinstance(self._detector, Detector) else None
        )
        for row, (image, plan) in enumerate(self.plans.items()):
            objects = row, slice(len(plan.objects))
            maps, layers = shares[objects].mean(1).numpy(), inputs[0][objects] if inputs else None
            boxes = proposals[row] if proposals else None
            found[image] = self._trackers[image].update(maps, boxes, settled=settled)
            self.history[image].append(DetectionStep(step.noise, maps, found[image], layers))
        return found
