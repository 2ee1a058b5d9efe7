"""Run an attention call with the correction, in the rows of the images that have regions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from bentwood.detection.attention import Attention, Grid
from bentwood.detection.regions import Regions
from bentwood.guidance import joint
from bentwood.guidance.editor import Editor
from bentwood.guidance.plan import Plan
from bentwood.guidance.settings import Settings

EmptyKeys = Callable[[str], Tensor]  # a layer's keys (1, tokens, channels) for the empty prompt


@dataclass
class Corrector:
    _plans: Sequence[Plan]
    _settings: Settings
    _strength: float
    _empty_keys: EmptyKeys | None

    def __post_init__(self) -> None:
        self._regions: dict[int, Regions] = {}
        self._editor: Editor | None = None
        self.index = cache(lambda rows, device: torch.tensor(rows, device=device))
        self.guided: set[int] = set()  # the images that have been edited

    def use(self, regions: Mapping[int, Regions]) -> None:
        found = (i for i in regions if regions[i].found.any() and not self._plans[i].idle)
        self._regions, self._editor = {image: regions[image] for image in found}, None

    def editing(self, s: float) -> list[int]:
        """The images that change at the involvement s. Boxes and lifts act before it rises."""
        return [
            image
            for image in self._regions
            if s or self._plans[image].boxes or self._regions[image].lift.any()
        ]

    def apply(
        self, name: str, attention: Attention, grid: Grid, rows: Sequence[slice], s: float
    ) -> Tensor:
        device, length = attention.key.device, len(range(attention.key.shape[2])[attention.text])
        if self._editor is None:
            plans, regions = [self._plans[i] for i in self._regions], [*self._regions.values()]
            options = self._settings, self._strength, attention.joint, device
            self._editor = Editor(plans, regions, length, *options)
        editor = self._editor
        self.guided.update(self.editing(s))
        # Perturbed-attention guidance keeps its last rows out of some calls.
        starts = [run.start for run in rows if run.stop <= len(attention.query)]
        runs = [tuple(start + image for image in self._regions) for start in starts]
        indices = [self.index(run, device) for run in runs]
        if attention.joint:  # each row runs once: corrected, or else as it would have
            if len(runs[0]) == len(attention.value):
                return joint.corrected(attention, indices[0], editor, grid, s)
            output = torch.empty_like(attention.value)
            if others := tuple(sorted(set(range(len(output))).difference(*runs))):
                output[self.index(others, device)] = attention.of_rows(self.index(others, device))
            for index in indices:
                output[index] = joint.corrected(attention, index, editor, grid, s)
            return output
        output = attention.output()
        for index in indices:
            Lu = None
            if self._empty_keys and self._settings.edit == "logits":
                Lu = attention.logits(index, attention.split(self._empty_keys(name)))
            tokens, amounts = editor.change(attention.logits(index), Lu, grid, s)
            values = attention.value[:, :, attention.text][index][..., tokens, :].float()
            output = output.index_add(0, index, (amounts @ values).to(output))
        return output
