"""One guided call of a pipeline: it looks, finds regions, and corrects each layer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bentwood.attention.calls import Call, Step, Steps
from bentwood.attention.denoiser import Denoiser
from bentwood.attention.families import Arguments, Grid, grid_at
from bentwood.attention.maps import Maps, detector_grid, token_matrix
from bentwood.attention.tap import Attention, Listener
from bentwood.detection.regions import Regions, placed_regions
from bentwood.detection.tracker import Tracker
from bentwood.detection.trained import Detector, Reading
from bentwood.guidance import joint
from bentwood.guidance.editor import Editor
from bentwood.guidance.plan import plans_for
from bentwood.guidance.report import Report, Sighting
from bentwood.guidance.request import Request
from bentwood.guidance.schedule import for_joint_attention, involvement_at, is_settled, should_look
from bentwood.guidance.settings import Settings

TOO_SHORT = "The run ended before any region could be used; use more steps, or boxes=."
NO_REGIONS = "No confident regions were found."


class Run:
    def __init__(
        self,
        pipe: Any,
        denoiser: Denoiser,
        calls: Sequence[Call],
        request: Request,
        settings: Settings,
        detector: Detector | None,
        reading: Reading | None,
    ) -> None:
        """`calls` are the prompts' own, and then those of negative prompts."""
        call, *negatives = calls
        settings = for_joint_attention(settings) if denoiser.family.joint else settings
        self._detector, self._reading = detector, reading
        self._denoiser, self._settings, self._strength = denoiser, settings, request.strength
        self._embeddings, self._length = call.embeddings, call.embeddings.shape[1]
        self.plans = plans = plans_for(call, call.stretches(pipe, denoiser.family), request)
        self.reports = [Report(p.prompt, p.objects, p.idle or TOO_SHORT, p.notes) for p in plans]
        self._active = [image for image, plan in enumerate(plans) if plan.idle is None or plan.bent]
        self._trackers = {
            image: Tracker(
                [obj.count for obj in plans[image].objects],
                plans[image].boxes,
                boundary=settings.boundary,
                room=settings.room,
                single=settings.single,
            )
            for image in self._active
        }
        self._steps = Steps(denoiser, call, negatives)
        self._step: Step | None = None
        self._s = 0.0
        self._looked_at = np.inf
        self._maps: list[Maps] = []  # while looking: the untrained detector's, then the trained
        self._editor: Editor | None = None
        self._edited: list[int] = []
        self._rows: dict[tuple[int, ...], Tensor] = {}
        self._empty = None
        if self._active and settings.edit == "logits":
            empty, length = call.encode_empty(), call.embeddings.shape[1]
            self._empty = empty.repeat(1, -(-length // empty.shape[1]), 1)[:, :length]

    def begin_step(self, scheduler: Any, given: Arguments) -> None:
        if self._strength == 0 and not self._active:
            return
        first = self._step is None
        self._step = step = self._steps.advance(scheduler, given)
        if not (self._active and step.rows):
            return
        if first and (mask := given.get("encoder_attention_mask")) is not None:
            # Masked padding is most of the sequence, and would be most of the correction's cost.
            ends = [own[-1] for plan in self.plans for own in plan.tokens]
            self._length = 1 + max([*ends, int(mask.nonzero()[:, -1].max())])
        self._embeddings = text = given["encoder_hidden_states"][:, : self._length]
        settings = self._settings
        grid = detector_grid(grid_at(step.grid, self._denoiser.read_level))
        if first:
            boxed = {i: self.plans[i] for i in self._active if self.plans[i].boxes}
            self._use({i: placed_regions(len(p.objects), p.boxes, grid) for i, p in boxed.items()})

        self._s, self._maps = involvement_at(step, settings), []
        if should_look(step, self._looked_at, settings):
            self._looked_at = step.noise
            plans = [self.plans[image] for image in self._active]
            words = token_matrix([plan.tokens for plan in plans], text.shape[1]).to(text.device)
            self._maps = [Maps(words, grid, self._denoiser.read)]
            if self._reading:
                nouns = token_matrix([plan.nouns for plan in plans], text.shape[1])
                self._maps.append(self._reading.maps(words, nouns, grid))

    def _reads(self, name: str) -> bool:
        return any(name in maps.layers for maps in self._maps)

    @property
    def _editing(self) -> Editor | None:
        return self._editor if self._editor and (self._s or self._editor.has_boxes) else None

    def listener(self, name: str) -> Listener | None:
        if self._step and self._step.rows and (self._reads(name) or self._editing):
            return partial(self._on_attention, name)
        return None

    def _index(self, rows: Iterable[int]) -> Tensor:
        if (key := tuple(rows)) not in self._rows:
            self._rows[key] = torch.tensor(key, device=self._embeddings.device)
        return self._rows[key]

    def _on_attention(self, name: str, attention: Attention) -> Tensor:
        assert self._step is not None
        layer, step = self._denoiser.layers[name], self._step
        grid = grid_at(step.grid, layer.level)
        pixels, text = self._denoiser.spans(grid, self._embeddings.shape[1])
        attention = replace(attention, pixels=pixels, text=text)
        if self._reads(name):
            for maps in self._maps:
                maps.add(
                    name, attention, self._index(step.rows[0].start + i for i in self._active), grid
                )
            if name == self._denoiser.read[-1]:
                self._detect(step)
        if (editor := self._editing) is None:
            return attention.output()
        for image in self._edited:
            if self._s or self.plans[image].boxes:
                self.reports[image].reason = None
        # Perturbed-attention guidance keeps its last rows out of some calls.
        starts = [run.start for run in step.rows if run.stop <= len(attention.query)]
        runs = [[start + image for image in self._edited] for start in starts]
        if attention.joint:
            return self._joint(attention, runs, editor, grid)
        output = attention.output()
        for rows in map(self._index, runs):
            Lu = None
            if self._empty is not None:
                Lu = attention.logits(rows, attention.split(layer.module.to_k(self._empty)))
            tokens, amounts = editor.change(attention.logits(rows), Lu, grid, self._s)
            values = attention.value[:, :, text][rows][..., tokens, :].float()
            output = output.index_add(0, rows, (amounts @ values).to(output))
        return output

    def _joint(
        self, attention: Attention, runs: list[list[int]], editor: Editor, grid: Grid
    ) -> Tensor:
        """Each row runs once: corrected, or else as it would have."""
        if len(runs[0]) == len(attention.value):
            return joint.corrected(attention, self._index(runs[0]), editor, grid, self._s)
        output = torch.empty_like(attention.value)
        if others := sorted(set(range(len(output))).difference(*runs)):
            output[self._index(others)] = attention.of_rows(self._index(others))
        for rows in map(self._index, runs):
            output[rows] = joint.corrected(attention, rows, editor, grid, self._s)
        return output

    def _detect(self, step: Step) -> None:
        found, settled = {}, is_settled(step, self._settings)
        shares, *inputs = (maps.result() for maps in self._maps)
        proposals = self._detector.propose(inputs[0]) if self._detector else None
        for row, image in enumerate(self._active):
            report = self.reports[image]
            own = row, slice(len(report.objects))
            maps, layers = shares[own].mean(1).numpy(), inputs[0][own] if inputs else None
            boxes = proposals[row] if proposals else None
            found[image] = self._trackers[image].update(maps, boxes, settled=settled)
            report.history.append(Sighting(step.noise, maps, found[image], layers))
            if not (report.guided or self.plans[image].idle):
                report.reason = TOO_SHORT if found[image].found.any() else NO_REGIONS
        self._use(found)

    def _use(self, regions: dict[int, Regions]) -> None:
        self._edited = [
            image
            for image, own in regions.items()
            if own.found.any() and not self.plans[image].idle
        ]
        self._editor = None
        if self._edited:
            plans = [self.plans[image] for image in self._edited]
            used = [regions[image] for image in self._edited]
            how = self._settings, self._strength, bool(self._denoiser.family.joint)
            self._editor = Editor(plans, used, self._embeddings, *how)
