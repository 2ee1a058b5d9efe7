"""Pieces that every tab uses. Those of our own are drawn by the scripts in `web/`."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, InputError
from bentwood.studio.studio import Studio
from bentwood.studio.wording import on_page
from bentwood.workflows.jobs import Order

Values = dict[str, Any]  # a form's, by field

LARGEST_SEED = 2**53 - 1  # that a browser holds exactly
# No handler waits for a model, so none needs Gradio's queue, its delays or its spinners.
DIRECT: Values = {"queue": False, "show_progress": "hidden", "api_visibility": "private"}
RAW = DIRECT | {"preprocess": False}  # Gradio's own checks fail on an emptied slider


class UnqueuedBlocks(gr.Blocks):  # type: ignore[misc]
    """An idle queue would wake a thousand times a second, and take the models' thread's GIL."""

    def run_startup_events(self) -> None:
        self.is_running = True
        self.create_limiter()


def widget(kind: str, name: str, value: Any = None, *functions: Callable[..., Any]) -> gr.HTML:
    """The script gets the value as data. No template sees it, since a template runs as code."""
    mount = f"studio.mount('{kind}', '{name}', {{ element, props, trigger, watch, server }})"
    return gr.HTML(
        value,
        html_template="",
        js_on_load=mount,
        apply_default_css=False,
        server_functions=[update_wrapper(partial(f), f) for f in functions],  # Gradio marks each
        elem_id=name,
        elem_classes=kind,
    )


def view(studio: Studio, name: str, kind: str = "view") -> gr.HTML:
    """A widget that shows jobs, and so can stop and resume them."""
    return widget(kind, name, None, studio.jobs.stop, studio.resume)


def text(html: str) -> gr.HTML:
    """Our own words, and never a user's."""
    return gr.HTML(html, apply_default_css=False, js_on_load=None)


def number(label: str, value: float | None, name: str, **options: Any) -> gr.Number:
    return gr.Number(value, label=label, min_width=80, elem_id=name, **options)


def slider(label: str, low: float, high: float, name: str, info: str) -> gr.Slider:
    return gr.Slider(low, high, 1, step=0.05, label=label, info=info, buttons=[], elem_id=name)


def button(label: str, name: str, variant: str = "secondary", scale: int = 1) -> gr.Button:
    return gr.Button(label, variant=variant, size="md", scale=scale, min_width=120, elem_id=name)


def uploader(label: str, name: str, variant: str = "secondary") -> gr.UploadButton:
    return gr.UploadButton(label, variant=variant, size="md", min_width=120, elem_id=name)


def amount(label: str, value: Any, usual: float, low: float, high: float) -> float:
    """A field's number. An empty field has the usual one."""
    if value is None or value == "":
        return float(usual)
    with suppress(ValueError):
        if low <= float(value) <= high:
            return float(value)
    raise InputError(f"{label} is {value}; give a number from {low:,} to {high:,}.")


def whole(label: str, value: Any, usual: int, low: int, high: int) -> int:
    if not (found := amount(label, value, usual, low, high)).is_integer():
        raise InputError(f"{label} is {value}; give a whole number.")
    return int(found)


def seed_of(values: Values) -> int:
    return whole("Seed", values["seed"], 0, 0, LARGEST_SEED)


def answer(view: Values | None, **said: Any) -> Values:
    """A view's value. It differs from the last one, so that the same error shows again."""
    return {"job": (view or {}).get("job"), **said, "turn": secrets.token_hex(4)}


def refusal(view: Values | None, error: BentwoodError) -> Values:
    return answer(view, error=on_page(str(error)))


class Form:
    """Fields, the job that their values order, and the view that shows it.

    With `replaces`, a new order takes the place of this view's last, if that has hardly begun.
    """

    def __init__(
        self,
        studio: Studio,
        view: gr.HTML,
        fields: dict[str, Any],
        order: Callable[[Values], Order],
        replaces: bool = True,
    ) -> None:
        self.view, self.fields, self.order = view, fields, order
        self._studio, self._replaces = studio, replaces
        self._parts = [view, *fields.values()]
        studio.orders[view.elem_id] = order
        self.opened = view.select(
            self._open, self._parts, self._parts, trigger_mode="always_last", **RAW
        )

    def on(self, *triggers: Any) -> None:
        """Only what a person does may trigger it, and never a change that the server made."""
        gr.on(triggers, self._ask, self._parts, self.view, trigger_mode="always_last", **RAW)

    def after(self, event: Any) -> None:
        """Order again once the event has changed the fields."""
        event.then(self._ask, self._parts, self.view, **RAW)

    def on_new_seed(self, button: gr.Button) -> None:
        seed = self.fields["seed"]
        self.after(button.click(lambda: secrets.randbelow(10**5), None, seed, **DIRECT))

    def ask(self, view: Values | None, values: Values, **said: Any) -> Values:
        try:
            earlier = (view or {}).get("job") if self._replaces else None
            return answer({"job": self._studio.jobs.submit(self.order(values), earlier).id}, **said)
        except BentwoodError as error:
            return refusal(view, error)

    def values(self, given: Iterable[Any]) -> Values:
        return dict(zip(self.fields, given, strict=True))

    def _ask(self, view: Values | None, *given: Any) -> Values:
        return self.ask(view, self.values(given))

    def _open(self, view: Values | None, *given: Any) -> list[Any]:
        """Put a job's values back into the fields. With no such job, order what they hold."""
        if job := self._studio.jobs.get((view or {}).get("job")):
            with suppress(KeyError):
                return [answer(view), *(job.form[name] for name in self.fields)]
        return [self._ask(None, *given), *[gr.skip()] * len(given)]
