"""`with guide(pipe) as guidance:` keeps the objects of the pipeline's prompts apart."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from torch import nn

from bentwood.attention.calls import Call, watch_prompts
from bentwood.attention.denoiser import check_hookable, denoiser_of
from bentwood.attention.families import UNET
from bentwood.attention.tap import Listener, Tap
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.detection.boxes import Box
from bentwood.detection.files import load_detector
from bentwood.detection.trained import Detector, Reading
from bentwood.guidance.object_bends import Bends, ObjectBends
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.guidance.run import Run
from bentwood.guidance.settings import Settings, settings_for


class Guidance:
    """Guidance for one pipeline. It acts inside a `with` block, and can be entered again."""

    def __init__(
        self,
        pipe: Any,
        request: Request,
        settings: Settings,
        detector: Detector | None = None,
        reading: Reading | None = None,
        bends: Bends | None = None,
    ) -> None:
        """With a `reading`, the reports keep the maps that a detector could be trained on."""
        self._reading = detector.reading if detector else reading
        self._pipe, self._request, self._settings = pipe, request, settings
        self._denoiser, self._detector = denoiser_of(pipe), detector
        check_hookable(pipe)
        if settings.edit == "logits" and self._denoiser.family is not UNET:
            raise UnsupportedError(
                "The paper's arithmetic needs the empty prompt's logits at every token, which a "
                "transformer does not have; use the default preset."
            )
        self._notes = detector.check(self._denoiser) if detector else []
        self._bends = ObjectBends(pipe, bends or {})
        self._attached = ExitStack()
        self._calls: list[Call] = []  # since the last run began; FLUX encodes its negative apart
        self._run: Run | None = None
        self.reports: list[Report] = []  # one for each image of the last call

    def __enter__(self) -> Self:
        self._denoiser = denoiser = denoiser_of(self._pipe)
        check_hookable(self._pipe)
        modules = {name: layer.module for name, layer in denoiser.layers.items()}
        with ExitStack() as stack:
            stack.enter_context(watch_prompts(self._pipe, self._on_call))
            hook = denoiser.module.register_forward_pre_hook(self._on_step, with_kwargs=True)
            stack.enter_context(hook)
            stack.enter_context(Tap(modules, self._listen))
            stack.enter_context(self._bends.attach())
            self._attached = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._attached.close()
        self._calls, self._run = [], None

    def _on_call(self, call: Call) -> None:
        # The user may be encoding a prompt for later, so the run waits for its first step.
        self._calls, self._run = [*self._calls[-1:], call], None

    def _on_step(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not (self._run or self._calls):
            raise UnsupportedError(
                "The denoiser ran without this pipeline's encode_prompt; "
                "call the pipeline that you passed to guide()."
            )
        given = self._denoiser.arguments(args, kwargs)
        if self._run is None:
            self.reports, calls, self._calls = [], self._calls, []
            if calls[-1].rows_in(given["encoder_hidden_states"]):
                calls = calls[-1:]
            how = self._request, self._settings, self._detector, self._reading
            self._run = Run(self._pipe, self._denoiser, calls, *how)
            self.reports = self._run.reports
            self._bends.begin(self._run.plans, self.reports)
            for report in self.reports:
                report.notes = [*report.notes, *self._notes]
        self._run.begin_step(self._pipe.scheduler, given)

    def _listen(self, name: str) -> Listener | None:
        return self._run.listener(name) if self._run else None


def guide(
    pipe: Any,
    *,
    objects: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    boxes: Mapping[str, Box] | None = None,
    conflicts: Sequence[Sequence[str]] | None = None,
    strength: float = 1.0,
    prompt: str | Sequence[str] | None = None,
    preset: str | Settings = "default",
    detector: str | Path | Detector | None = None,
    bends: Bends | None = None,
) -> Guidance:
    """Attach Detector Guidance to a stock diffusers pipeline, for the length of a `with` block.

        with guide(pipe) as guidance:
            images = pipe("a striped tiger and a spotted leopard").images
        guidance.reports[0].boxes

    Args:
        objects: the prompt's rival phrases, in place of the parser's; or {prompt: phrases}.
        boxes: where objects go, as {noun or phrase: (x0, y0, x1, y1)} in fractions.
        conflicts: the groups of objects to keep apart. By default, all of them.
        strength: from 0, the stock picture, to 1.
        prompt: the text behind `prompt_embeds`; one for all, or one for each.
        preset: "default", "paper", or your own `Settings`.
        detector: a trained detector or its file, in place of the untrained one.
        bends: {noun or phrase: a bend or its file}; each acts on that object alone.
    """
    if bends is not None and not (
        isinstance(bends, Mapping) and all(isinstance(k, str) for k in bends)
    ):
        raise InputError('bends must name objects; write bends={"cat": bend}.')
    request = Request(objects, boxes or {}, conflicts, strength, prompt, list(bends or ()))
    trained = None if detector is None else load_detector(detector)
    return Guidance(pipe, request, settings_for(preset), trained, bends=bends)
