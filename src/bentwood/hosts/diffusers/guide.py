"""`with guide(pipe) as guidance:` keeps the objects of the pipeline's prompts apart."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from torch import nn

from bentwood.core.errors import InputError, UnsupportedError
from bentwood.core.hooks import EAGER, Hook, shadowed
from bentwood.detection import Box
from bentwood.detection.files import load_detector
from bentwood.detection.trained import Detector, Reading
from bentwood.guidance.plan import plans_for
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.guidance.session import Session
from bentwood.guidance.settings import Settings, settings_for
from bentwood.hosts.diffusers.adapters import Adapters
from bentwood.hosts.diffusers.callers import Turns, called_by_another
from bentwood.hosts.diffusers.calls import Call, PromptRows, watch_prompts
from bentwood.hosts.diffusers.clock import Clock
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.families.base import Arguments
from bentwood.hosts.diffusers.families.stable_diffusion import StableDiffusion
from bentwood.hosts.diffusers.object_bends import Bends, ObjectBends
from bentwood.hosts.diffusers.object_loras import Loras
from bentwood.hosts.diffusers.references import References
from bentwood.hosts.diffusers.tap import Listener, tap
from bentwood.media.masks import Mask


class Guidance:
    """Guidance for one pipeline. It acts inside a `with` block, and can be entered again."""

    def __init__(
        self,
        pipe: Any,
        request: Request,
        settings: Settings,
        detector: Detector | Reading | None = None,
        bends: Bends | None = None,
        loras: Loras | None = None,
        references: References | None = None,
    ) -> None:
        """With a `Reading` for a detector, the reports keep the maps that one could train on."""
        self._family = family = family_of(pipe)
        if settings.edit == "logits" and not isinstance(family, StableDiffusion):
            raise UnsupportedError(
                "The paper's arithmetic needs the empty prompt's logits at every token, which a "
                "transformer does not have; use the default preset."
            )
        self._request, self._settings, self._detector = request, settings, detector
        self._notes: list[str] = []
        if isinstance(detector, Detector):
            self._notes = detector.check(family.shapes(), family.denoiser)
        self._bends = ObjectBends(family, bends or {})
        self._adapters = None
        if loras or references:
            self._adapters = Adapters(family, loras or {}, references or {})
        self._encoding = False  # whether the LoRAs are having the prompt encoded again
        self._session: Session | None = None

    @property
    def reports(self) -> list[Report]:
        """One for each image of the last call."""
        return self._session.reports() if self._session else []

    def __enter__(self) -> Self:
        family = family_of(self._family.pipe)
        turns, denoiser = Turns(family.pipe), family.denoiser
        with ExitStack() as stack:
            stack.enter_context(watch_prompts(family, self._on_call, turns.take))
            self._family, self._turns, self._clock = family, turns, Clock(family)
            self._calls: list[Call] = []  # since the last session; FLUX encodes its negative apart
            self._rows: PromptRows | None = None
            self._passing: set[int] = set()  # the thread whose pass is this pipeline's
            self._unheard: set[str] = set()  # the layers yet to run in a session's first pass
            before = denoiser.register_forward_pre_hook(Hook(self._before_pass), with_kwargs=True)
            stack.enter_context(before)
            stack.enter_context(denoiser.register_forward_hook(Hook(self._after_pass)))
            stack.enter_context(tap(family.modules, self._listen))
            self._compiled = stack.enter_context(self._bends.attach())
            if self._adapters:
                stack.enter_context(self._adapters.attach(self._is_passing))
            self._eager = stack.enter_context(ExitStack())
            self._attached = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._attached.close()
        self._calls, self._rows = [], None

    def _on_call(self, call: Call) -> None:
        if self._encoding:
            return
        if self._adapters:  # now, while an offloaded text encoder is on the device
            with shadowed(self, "_encoding", True):
                call = replace(call, adapted=self._adapters.encodings(call))
        # The user may be encoding a prompt for later, so the session waits for the first pass.
        self._calls, self._rows = [*self._calls[-1:], call], None
        self._eager.close()  # the denoiser may have been compiled since the last call
        self._compiled |= self._eager.enter_context(self._family.eager())

    def _begin(self, call: Call, given: Arguments) -> Session:
        family, request, segments = self._family, self._request, call.segments(self._family)
        texts = [call.prompts(name, request.prompt) for name in segments]
        located = list(map(call.located, segments.values(), texts))
        plans = plans_for([*zip(*texts, strict=True)], located, request)
        length = call.embeddings.shape[1]
        if (mask := given.get("encoder_attention_mask")) is not None:
            # Masked padding is most of the sequence, and would be most of the correction's cost.
            ends = [tokens[-1] for plan in plans for tokens in plan.tokens]
            length = 1 + max([*ends, int(mask.nonzero()[:, -1].max())])
        if self._settings.edit == "logits" and any(plan.active for plan in plans):
            empty = call.encode_empty()
            empty = empty.repeat(1, -(-length // empty.shape[1]), 1)[:, :length]
        options = self._settings, request.strength, self._detector
        keys = lambda name: family.modules[name].to_k(empty)  # noqa: E731
        return Session(
            plans, family.layers, length, *options, keys, self._notes + [EAGER] * self._compiled
        )

    def _before_pass(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._passing.discard(threading.get_ident())
        if called_by_another(self._family.pipe):
            return None
        self._turns.check()
        given = self._family.arguments(args, kwargs)
        text = given[self._family.text]
        if self._calls:
            self._session, calls, self._calls = None, self._calls, []
            call, *negatives = calls[-1:] if calls[-1].rows_in(text) else calls
            self._session, self._rows = self._begin(call, given), PromptRows(call, negatives)
            self._bends.begin(self._session)
            if self._adapters:
                self._adapters.begin(self._session, call)
            self._unheard = set(self._family.layers.read)
        if not (self._session and self._rows):
            raise UnsupportedError(
                "The denoiser ran without this pipeline's encode_prompt; "
                "call the pipeline that you passed to guide()."
            )
        if self._request.strength or self._request.bends or self._adapters:
            step, rows = self._clock.step(given), self._rows(text)
            self._session.begin_pass(step, rows)
        if self._adapters:
            self._adapters.begin_pass(given, step.grid, rows)
        self._passing.add(threading.get_ident())
        return ((), given) if self._adapters else None

    def _is_passing(self) -> bool:
        return threading.get_ident() in self._passing

    def _listen(self, name: str) -> Listener | None:
        if not (self._session and self._is_passing()):
            return None
        self._unheard.discard(name)
        if self._adapters and self._adapters.wants(name):
            return partial(self._adapters.attend, self._session, name)
        return partial(self._session.attend, name) if self._session.wants(name) else None

    def _after_pass(self, *_: Any) -> None:
        if self._is_passing() and self._unheard:
            raise UnsupportedError(
                f"Guidance did not see {min(self._unheard)} run, as when a wrapper hides compiled "
                "code; guide the model without that wrapper."
            )


def guide(
    pipe: Any,
    *,
    objects: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    boxes: Mapping[str, Box | Mask] | None = None,
    conflicts: Sequence[Sequence[str]] | None = None,
    strength: float = 1.0,
    prompt: str | Sequence[str] | None = None,
    preset: str | Settings = "default",
    detector: str | Path | Detector | None = None,
    bends: Bends | None = None,
    loras: Loras | None = None,
    references: References | None = None,
    regions: Sequence[Report] | None = None,
) -> Guidance:
    """Attach Detector Guidance to a stock diffusers pipeline, for the length of a `with` block.

        with guide(pipe) as guidance:
            images = pipe("a striped tiger and a spotted leopard").images
        guidance.reports[0].boxes

    Args:
        pipe: any stock pipeline of a supported family.
        objects: the prompt's rival phrases, in place of the parser's; or {prompt: phrases}.
        boxes: where objects go, as {noun or phrase: (x0, y0, x1, y1)} in fractions, or a mask:
            an image, its `Path`, or a (height, width) array.
        conflicts: the groups of objects to keep apart. By default, all of them.
        strength: from 0, the stock image, to 1.
        prompt: the string that `prompt_embeds` were made from, with any markup of compel's or
            sd_embed's; one for all, or one for each.
        preset: "default", "paper", or your own `Settings`.
        detector: a trained detector or its file, in place of the untrained one.
        bends: {noun or phrase: a bend or its file}; each acts on that object alone.
        loras: {noun or phrase: a LoRA's file, or a loaded adapter's name, or (either, weight)};
            each acts on that object alone.
        references: {noun or phrase: an image}, through the pipeline's IP-Adapter.
        regions: an earlier call's reports, whose regions to keep, as in a hires pass.
    """
    named = {"bends": bends or {}, "loras": loras or {}, "references": references or {}}
    for option, values in named.items():
        if not (isinstance(values, Mapping) and all(isinstance(key, str) for key in values)):
            raise InputError(f'{option} must name objects; write {option}={{"cat": ...}}.')
    keys: dict[str, Any] = {option: list(values) for option, values in named.items()}
    request = Request(objects, boxes or {}, conflicts, strength, prompt, regions=regions, **keys)
    trained = None if detector is None else load_detector(detector)
    return Guidance(pipe, request, settings_for(preset), trained, bends, loras, references)
