"""Run an attention call with the correction, in the rows of the images that have regions."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bentwood.detection.attention import Attention, Grid, Marks
from bentwood.detection.maps import token_matrix
from bentwood.detection.regions import Regions
from bentwood.guidance import joint
from bentwood.guidance.correction import TINY
from bentwood.guidance.editor import Editor
from bentwood.guidance.plan import Plan
from bentwood.guidance.settings import Settings

LEAST_REST = 8  # in rounding steps; when the other keys have less, their value cannot be told

EmptyKeys = Callable[[str], Tensor]  # a layer's keys (1, tokens, channels) for the empty prompt


@dataclass
class Corrector:
    _plans: Sequence[Plan]
    _length: int
    _settings: Settings
    _strength: float
    _empty_keys: EmptyKeys | None

    def __post_init__(self) -> None:
        words = token_matrix([plan.tokens for plan in self._plans], self._length)
        self._paper = self._empty_keys if self._settings.edit == "logits" else None
        self._tokens = words.any(0).any(0).nonzero()[:, 0]  # the default edit changes no others
        self._words = words if self._paper else words[..., self._tokens]
        self._marks = Marks(torch.eye(self._length)[None, self._tokens])
        self._tiny = torch.tensor([TINY])  # adding it also brings half precision to float32
        self._regions: dict[int, Regions] = {}
        self._editor: Editor | None = None
        self._grids: list[Grid] = []  # those that earlier editors have met
        self._known: dict[tuple[str, int], Any] = {}  # for `_values`
        self._s, self._ended = 0.0, False
        self.editing: list[int] = []  # the images that change in this pass
        self.guided: set[int] = set()  # those that have been edited

    def use(self, regions: Mapping[int, Regions]) -> None:
        found = (i for i in regions if regions[i].found.any() and not self._plans[i].idle)
        self._grids = self._editor.grids if self._editor else self._grids
        self._regions, self._editor = {image: regions[image] for image in found}, None
        self.begin_pass(self._s, self._ended)

    def begin_pass(self, s: float, ended: bool) -> None:
        """Boxes and lifts act before the involvement s rises."""
        regions, self._s, self._ended = {} if ended else self._regions, s, ended
        self.editing = [i for i in regions if s or self._plans[i].boxes or regions[i].lift.any()]

    def apply(
        self,
        name: str,
        attention: Attention,
        grid: Grid,
        runs: Sequence[slice],
        output: Tensor | None,
    ) -> Tensor:
        """Correct the stock `output`, if it has been run. A run has a row for each image."""
        log_sums = None
        if output is None:
            output, log_sums = joint.attend(attention)
        if self._editor is None:
            options = self._words, self._settings, self._strength, self._grids
            self._editor = Editor(self._plans, self._regions, *options)
            self._tokens, self._tiny = self._tokens.to(output.device), self._tiny.to(output.device)
        self.guided.update(self.editing)
        for rows in runs:
            if rows.stop > output.shape[0]:  # perturbed-attention guidance keeps its last rows out
                continue
            pixels = output[rows, :, attention.pixels] if attention.joint else output[rows]
            if self._paper:
                Lu = attention.logits(rows, attention.split(self._paper(name)))
                amounts = self._editor.paper_change(attention.logits(rows), Lu, grid, self._s)
                pixels += (amounts @ attention.value[rows, :, attention.text].float()).to(pixels)
                continue
            if log_sums is None:
                P = self._marks.shares(attention, rows, attention.pixels)
            else:
                P = joint.probabilities(attention, log_sums, rows, self._tokens)
            amounts, total = self._editor.change(P + self._tiny, grid, self._s)
            values = self._values(name, attention, rows)
            if total is None:
                pixels += amounts.to(values.dtype) @ values
            else:
                total.clamp_(min=LEAST_REST * torch.finfo(values.dtype).eps)
                pixels.div_(total).add_(amounts.div_(total).to(values.dtype) @ values)
        return output

    def _values(self, name: str, attention: Attention, rows: slice) -> Tensor:
        """Those of the objects' tokens. A host may give the very same values at every step."""
        source, values = self._known.get((name, rows.start), (None, None))
        if source is None or source() is not attention.value:
            values = attention.value[rows, :, attention.text].index_select(2, self._tokens)
            self._known[name, rows.start] = weakref.ref(attention.value), values
        return values
