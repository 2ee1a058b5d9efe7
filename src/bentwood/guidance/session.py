"""One guided generation, as any host drives it.

session = Session(plans, layers, length, settings)
session.begin_pass(Step(noise, next_noise, grid), rows)  # before each pass of the denoiser
output = session.attend(name, attention)  # in place of each layer's attention
session.reports()
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bentwood.detection.attention import Attention, Layers
from bentwood.detection.regions import Regions
from bentwood.detection.trained import Detector, Reading
from bentwood.guidance.corrector import Corrector, EmptyKeys
from bentwood.guidance.finder import Finder
from bentwood.guidance.plan import Plan
from bentwood.guidance.report import DetectionStep, Report
from bentwood.guidance.schedule import Step, for_joint_attention, has_begun, involvement_at
from bentwood.guidance.settings import Settings

TOO_SHORT = "The run ended before any region could be used; use more steps, or boxes=."
NO_REGIONS = "No confident regions were found."
LEFT_OUT = "{!r} seems to be missing from the image; try another seed, or give it a box."
NOT_BENT = "{!r} was not found, or its image not decoded, so it is not bent."
NOT_ADAPTED = "{!r} was not found, so its LoRA or reference has no region; give it a box."


class Session:
    def __init__(
        self,
        plans: Sequence[Plan],
        layers: Layers,
        length: int,
        settings: Settings,
        strength: float = 1.0,
        detector: Detector | Reading | None = None,
        empty_keys: EmptyKeys | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        """A plan for each image, on a text of `length` tokens. `notes` go into every report."""
        self.plans, self._layers, self._length, self._notes = plans, layers, length, [*notes]
        self._settings = settings = for_joint_attention(settings) if layers.joint else settings
        self._finder = Finder(plans, layers, settings, detector)
        self._corrector = Corrector(plans, length, settings, strength, empty_keys)
        self._step: Step | None = None
        self._end = 0.0  # a run that begins below the end has none
        self._rows: Sequence[slice] = ()
        self._bent: list[dict[int, NDArray[np.float32]]] = [{} for _ in plans]
        self._adapted: list[dict[int, NDArray[np.float32]]] = [{} for _ in plans]
        self._given: dict[int, Regions] = {}  # by image, as are those that were last found
        self._found = self._given

    def begin_pass(self, step: Step, rows: Sequence[slice]) -> None:
        """`rows` are the runs of batch rows that carry the prompts; a negative's pass has none."""
        self._rows = rows if self._finder.plans else ()
        if self._rows:
            if self._step is None:
                self._end = self._settings.end * (step.noise >= self._settings.end)
                self._given = self._finder.placed(step)
                self._use(self._given)
            self._step = step
            s, ended = involvement_at(step, self._settings), step.noise < self._end
            self._corrector.begin_pass(s, ended)
            self._finder.begin_pass(step, self._length)

    def _use(self, regions: dict[int, Regions]) -> None:
        self._found = regions
        self._corrector.use(regions)

    @property
    def _begun(self) -> bool:
        return self._step is not None and has_begun(self._step, self._settings)

    @property
    def regions(self) -> dict[int, Regions]:
        """By image, anew at each change. Until the correction begins, only the user's are sure."""
        return self._found if self._begun else self._given

    def wants(self, name: str) -> bool:
        """If not, a host may skip `attend` for this layer in this pass."""
        return bool(self._rows and (self._corrector.editing or self._finder.reads(name)))

    def attend(self, name: str, attention: Attention) -> Tensor:
        """The output of one layer's attention."""
        if not (self._step and self.wants(name)):
            return attention.output()
        attention, grid = self._layers.locate(name, attention, self._step.grid, self._length)
        output = None if attention.joint else attention.output()
        if self._finder.reads(name) and self._finder.read(name, attention, self._rows[0], grid):
            self._use(self._finder.detect(self._step))
        if self._corrector.editing:
            return self._corrector.apply(name, attention, grid, self._rows, output)
        return attention.output() if output is None else output

    def last_detection(self, image: int) -> DetectionStep | None:
        """None before the correction begins: until then, regions are too vague to bend."""
        return next(reversed(self._finder.history.get(image, [])), None) if self._begun else None

    def mark_bent(self, image: int, index: int, mask: NDArray[np.float32]) -> None:
        self._bent[image][index] = mask

    def mark_adapted(self, image: int, index: int, mask: NDArray[np.float32]) -> None:
        self._adapted[image][index] = mask

    def note(self, note: str) -> None:
        """For every report."""
        self._notes += [note] * (note not in self._notes)

    def _report(self, image: int, plan: Plan) -> Report:
        history, masks = list(self._finder.history.get(image, [])), self._bent[image]
        cause = NO_REGIONS if history and not history[-1].regions.found.any() else TOO_SHORT
        reason = None if image in self._corrector.guided else plan.idle or cause
        bent = {plan.objects[index].text: mask for index, mask in masks.items()}
        unbent = [plan.objects[index].text for index in plan.bent.values() if index not in masks]
        texts = {index: plan.objects[index].text for index in plan.adapted.values()}
        adapted = {texts[i]: mask for i, mask in self._adapted[image].items()}
        lost = [NOT_ADAPTED.format(text) for text in texts.values() if text not in adapted]
        notes = [*plan.notes, *map(NOT_BENT.format, unbent), *lost, *self._notes]
        report = Report(plan.prompt, plan.objects, reason, notes, history, bent, unbent, adapted)
        return replace(report, notes=[*notes, *map(LEFT_OUT.format, report.missing)])

    def reports(self) -> list[Report]:
        """One for each image, as things stand."""
        return [self._report(image, plan) for image, plan in enumerate(self.plans)]
