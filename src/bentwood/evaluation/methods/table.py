"""The ways to generate a case. A name may carry options, as in `attend-and-excite:step=5`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

from bentwood.core.errors import InputError, check_choice
from bentwood.detection.trained import Detector
from bentwood.evaluation.cases import Case
from bentwood.evaluation.methods.excite import Excite, can_excite
from bentwood.evaluation.methods.structured import Structured
from bentwood.guidance.settings import PRESETS, Settings
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.guide import guide
from bentwood.hosts.diffusers.sampling import Output, generate
from bentwood.hosts.diffusers.weighting import Weighting

PLAIN = "plain"


def _length(pipe: Any, case: Case, options: Mapping[str, Any]) -> int:
    """The tokens of the case's text; 0 where the pipeline gives all texts one length."""
    family = family_of(pipe)
    if not family.takes_weights:
        return 0
    guided = options.get("guidance_scale", 2) > 1 and not family.denoiser.config.time_cond_proj_dim
    negative = case.negative or options.get("negative_prompt") or ""
    return Weighting(family).length(case.prompt, negative if guided else "")


def negatives(cases: Sequence[Case], options: Mapping[str, Any]) -> dict[str, list[str]]:
    """The keyword for the cases' own negative prompts, if any has one."""
    texts = [case.negative or options.get("negative_prompt") or "" for case in cases]
    return {"negative_prompt": texts} if any(case.negative for case in cases) else {}


@dataclass(frozen=True)
class Method:
    guidance: Settings | None = None
    structured: Structured | None = None
    excite: Excite | None = None

    def record(self) -> dict[str, Any]:
        return asdict(self)

    def with_option(self, key: str, value: Any) -> "Method":
        parts = {name: part for name, part in vars(self).items() if part}
        owners = {option: name for name, part in parts.items() for option in asdict(part)}
        if not owners:
            raise InputError(f"The plain method has no options; drop {key}.")
        check_choice("option", key, owners)
        usual = getattr(part := parts[owners[key]], key)
        kinds = (type(usual),) if isinstance(usual, bool | str) else (int, float)
        if type(value) not in kinds:
            raise InputError(
                f"{key}={value} will not do; give a value such as {json.dumps(usual)}."
            )
        return replace(self, **{owners[key]: replace(part, **{key: value})})

    def unfit_for(self, pipe: Any) -> str | None:
        """Why it cannot run on this pipeline, if it cannot."""
        if self.excite and not can_excite(pipe):
            return "Attend-and-Excite runs on Stable Diffusion 1.x and 2.x only"
        published = self.structured or (self.guidance and self.guidance.edit == "logits")
        unfit = published and not hasattr(pipe, "unet")
        return "It was published for UNets only" if unfit else None

    def generate(
        self, pipe: Any, cases: Sequence[Case], detector: Detector | None, **options: Any
    ) -> Output:
        """Cases of each length get a call, so that a long prompt pads no other."""
        lengths = [_length(pipe, case, options) for case in cases]
        made: dict[int, tuple[Any, bool]] = {}
        notes, per_case = [], negatives(cases, options)
        for length in dict.fromkeys(lengths):
            rows = [row for row in range(len(cases)) if lengths[row] == length]
            keywords = options | {key: [per_case[key][row] for row in rows] for key in per_case}
            output = self._call(pipe, [cases[row] for row in rows], detector, length, keywords)
            made |= dict(zip(rows, zip(output.images, output.blocked, strict=True), strict=True))
            notes += output.notes
        images, blocked = zip(*(made[row] for row in range(len(cases))), strict=True)
        return Output(list(images), list(blocked), notes)

    def _call(
        self,
        pipe: Any,
        cases: Sequence[Case],
        detector: Detector | None,
        length: int,
        options: Mapping[str, Any],
    ) -> Output:
        prompts, seeds = [case.prompt for case in cases], [case.seed for case in cases]
        with family_of(pipe).eager(), ExitStack() as stack:
            if self.guidance:  # first, so that it corrects the structured attention
                stack.enter_context(guide(pipe, preset=self.guidance, detector=detector))
            if self.structured:
                stack.enter_context(self.structured.attach(pipe, prompts, length))
            call = self.excite.generate if self.excite else generate
            return call(pipe, prompts, seeds, **options)


METHODS = {
    PLAIN: Method(),
    "guided": Method(Settings()),
    "paper": Method(PRESETS["paper"]),
    "no-boundary": Method(Settings(boundary=False)),
    "no-enhance": Method(Settings(enhance=False)),
    "no-smooth": Method(Settings(smooth=False)),
    "attend-and-excite": Method(excite=Excite()),
    "structured": Method(structured=Structured()),
    "structured+guided": Method(Settings(), Structured()),
}


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def method_named(name: str, tuned: Mapping[str, Mapping[str, Any]] | None = None) -> Method:
    """`tuned` holds a model's own options for each kind."""
    kind, _, given = name.partition(":")
    if kind not in METHODS:
        raise InputError(
            f"There is no method {kind!r}; use {', '.join(METHODS)}, FILE.py:FUNCTION or a folder."
        )
    pairs = (option.partition("=") for option in given.split(",") if option)
    options = {**(tuned or {}).get(kind, {}), **{k.strip(): _value(v) for k, _, v in pairs}}
    method = METHODS[kind]
    for key, value in options.items():
        method = method.with_option(key, value)
    return method
