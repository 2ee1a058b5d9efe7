"""One run of a sampler on a steered model. Its hooks last no longer than the run."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from bentwood.bending.layers import editing
from bentwood.bending.stage import Stage
from bentwood.core.errors import UnsupportedError
from bentwood.core.hooks import EAGER, eager
from bentwood.detection.attention import Attention
from bentwood.guidance.denoiser_bends import DenoiserBend
from bentwood.guidance.object_bends import region_masks
from bentwood.guidance.schedule import Step
from bentwood.guidance.session import NOT_BENT, Session
from bentwood.hosts.comfyui.clock import Clock, keeps_to_schedule
from bentwood.hosts.comfyui.families import UNET, Family
from bentwood.hosts.comfyui.guide import Guide
from bentwood.hosts.comfyui.loras import ObjectLora
from bentwood.hosts.comfyui.object_loras import ObjectLoras
from bentwood.hosts.comfyui.plain import PlainTap
from bentwood.hosts.comfyui.taps import CrossTap, JointTap, Listener, Tap

KEY = "bentwood"
COMPILED = "torch.compile"  # the key of the wrapper that ComfyUI's compile node adds
OTHER_PROMPT = (
    "This sampler's positive conditioning is not the Guide's, or has been blended, so nothing is "
    "guided, and no object gets its bend or LoRA."
)

log = logging.getLogger(KEY)


@dataclass(frozen=True)
class Steering:
    guide: Guide | None = None
    bends: tuple[tuple[str | None, list[Stage]], ...] = ()  # each on an object, or on everything
    loras: Mapping[str, ObjectLora] = field(default_factory=dict)  # by object


class Run:
    def __init__(self, steering: Steering, guider: Any, sigmas: Tensor, noise: Tensor) -> None:
        self._steering = steering
        self.family, self._shape = Family(guider.model_patcher), noise.shape
        self.clock = Clock(guider.inner_model.model_sampling, sigmas, self.family.grid(noise))
        self._tap = self._tap_for(guider.inner_model)
        self._step: Step | None = None  # None between passes
        self._uuids: set[Any] = set()  # of the conditionings that carry the prompt
        self._unheard: set[str] = set()
        self._text = self._length = 0  # the tokens in this pass, and in the prompt's conditioning
        self._loras: ObjectLoras | None = None
        self.session: Session | None = None
        if steering.guide:
            self._begin(steering.guide, guider.conds)

    def _tap_for(self, model: Any) -> Tap:
        if self.family.kind is UNET:
            return PlainTap(self._listen, model)
        return (JointTap if self.family.layers.joint else CrossTap)(self._listen)

    def _begin(self, guide: Guide, conds: Mapping[str, Any]) -> None:
        positives = conds.get("positive") or ()
        found = [(guide.offset_in(cond.get("cross_attn")), cond) for cond in positives]
        places = {
            cond["uuid"]: (offset, cond["cross_attn"].shape[1])
            for offset, cond in found
            if offset is not None
        }
        if not places:
            return log.warning(OTHER_PROMPT)
        if len(set(places.values())) > 1:
            raise UnsupportedError(
                "The Guide's conditioning reaches this sampler in two lengths; connect only one."
            )
        (offset, self._length), layers = next(iter(places.values())), self.family.layers
        plans = [guide.plan(offset)] * self._shape[0]
        self.session = Session(plans, layers, self._length, guide.settings, guide.request.strength)
        self._uuids, self._unheard = set(places), set(layers.read)
        if self._steering.loras:
            self._loras = ObjectLoras(self.family, self.session, self._steering.loras)
            for cond in (cond for group in conds.values() for cond in group or ()):
                self._loras.adapt_text(cond, offset if cond["uuid"] in places else None)

    def _listen(self, name: str) -> Listener | None:
        if not (self.session and self._step):
            return None
        self._unheard.discard(name)
        wanted = self.session.wants(name) or (self._loras and self._loras.rereads(name))
        return partial(self._attend, self.session, name) if wanted else None

    def _attend(self, session: Session, name: str, attention: Attention) -> Tensor:
        if self._text > self._length:  # ComfyUI has repeated the text to a longer one's length
            key, value = (x[:, :, : self._length] for x in (attention.key, attention.value))
            attention = replace(attention, key=key, value=value)
        output = session.attend(name, attention)
        if self._loras:
            self._loras.reread(name, attention, output)
        return output

    def _rows(self, x: Tensor, uuids: Sequence[Any]) -> list[slice]:
        count = self._shape[0]
        rows = [slice(i * count, (i + 1) * count) for i, u in enumerate(uuids) if u in self._uuids]
        if rows and x.shape != (len(uuids) * count, *self._shape[1:]):
            raise UnsupportedError(
                "Guidance needs the whole image in each pass; take the area off the Guide's "
                "conditioning, and turn tiled diffusion off."
            )
        return rows

    def apply_model(
        self,
        model: Any,
        x: Tensor,
        t: Tensor,
        c_concat: Any = None,
        c_crossattn: Any = None,
        control: Any = None,
        transformer_options: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The wrapper around each pass, with ComfyUI's names: other wrappers may call by them."""
        self._step, self._text = self.clock.step(t), c_crossattn.shape[1]
        options = transformer_options
        try:
            if self.session:
                rows = self._rows(x, options.get("uuids", ()))
                self.session.begin_pass(self._step, rows)
                if self._loras:
                    self._loras.begin_pass(self._step.grid, self._text, rows)
                options = self._tap.begin_pass(options)
                if rows:
                    c_crossattn = self._tap.text_for(c_crossattn, x.device)
            output = model(x, t, c_concat, c_crossattn, control, options, **kwargs)
        finally:
            self._step = None
        if self._unheard:
            raise UnsupportedError(
                f"Guidance did not see {min(self._unheard)} attend; take off the node that "
                "replaces or skips the model's blocks."
            )
        return output

    def _bent(self, bend: DenoiserBend, stage: Stage, x: Tensor) -> Tensor:
        return bend.edit(stage, self._step, x) if self._step else x

    def _bend_block(self, edit: Any, _: Any, __: Any, output: Any) -> None:
        """In a block with one output, any text of joint attention comes first."""
        if self._step:
            kind, (height, width) = self.family.kind, self._step.grid
            start = 0 if kind.cross else self._text
            tokens = output[:, start:] if isinstance(output, Tensor) else output[kind.image_output]
            maps = tokens[:, : height * width].mT.unflatten(2, (height, width))
            maps.copy_(edit(maps))

    @contextmanager
    def _bending(self, key: str | None, stages: Sequence[Stage]) -> Iterator[None]:
        session, denoiser = self.session, self.family.denoiser
        bend = DenoiserBend(partial(region_masks, session, key) if session and key else None)
        with ExitStack() as hooks:
            for stage in stages if session or not key else ():
                name, edit = stage.layer.name, partial(self._bent, bend, stage)
                if self.family.kind.stacks:
                    hook = partial(self._bend_block, edit)
                    hooks.enter_context(denoiser.get_submodule(name).register_forward_hook(hook))
                else:
                    hooks.enter_context(editing(denoiser, name, edit))
            yield
        for message in bend.warnings():
            log.warning(message)

    @contextmanager
    def attached(self) -> Iterator[None]:
        layers = self.family.layers
        modules = {name: self.family.denoiser.get_submodule(name) for name in layers.levels}
        with ExitStack() as stack:
            stack.callback(delattr, self, "_tap")  # a cycle would keep the model in memory
            if self._loras:  # first, so that the tap sees what they add
                stack.enter_context(self._loras.attached())
            if self.session:
                stack.enter_context(self._tap.attached(modules))
            for key, stages in self._steering.bends:
                stack.enter_context(self._bending(key, stages))
            yield

    def warnings(self) -> Iterator[str]:
        """What the reports have gained in this run. A decoder's bends are yet to act."""
        if not self.session:
            return
        plan = self.session.plans[0]
        here = {plan.objects[plan.bent[key]].text for key, _ in self._steering.bends if key}
        for report in self.session.reports():
            known = [*plan.notes, *(NOT_BENT.format(t) for t in report.unbent if t not in here)]
            yield from (note for note in report.notes if note not in known)


def sample(steering: Steering, sampler: Any, *args: Any) -> Tensor:
    """ComfyUI's wrapper around a sampler's loop, whose options are this run's own copy."""
    guider, sigmas, extra, callback, noise, *rest = args
    run = Run(steering, guider, sigmas, noise)
    innermost = sampler.idx == len(sampler.wrappers) - 1  # or another may change the sigmas
    if innermost and keeps_to_schedule(sampler.class_obj):
        callback = run.clock.counting(callback)
    wrappers = extra["model_options"]["transformer_options"].setdefault("wrappers", {})
    around = wrappers.setdefault(WrappersMP.APPLY_MODEL, {})
    around[KEY] = [run.apply_model]
    with eager(guider.inner_model) as compiled, run.attached():
        if around.pop(COMPILED, None) or compiled:
            log.warning(EAGER)
        latents = sampler(guider, sigmas, extra, callback, noise, *rest)
    for note in dict.fromkeys(run.warnings()):
        log.warning(note)
    if steering.guide and run.session:
        steering.guide.runs.appendleft((run.session, latents.detach().to("cpu", copy=True)))
    return latents
