"""Pieces that every part of the page uses."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, memory_errors


@contextmanager
def told() -> Iterator[None]:
    """Show the user an error of theirs. It may quote their text, and Gradio shows it as HTML."""
    try:
        with memory_errors():
            yield
    except BentwoodError as error:
        raise gr.Error(html.escape(str(error)), None, print_exception=False) from error


def image(label: str, name: str, **options: Any) -> gr.Image:
    return gr.Image(
        label=label,
        format="png",
        type="filepath",
        interactive=False,
        buttons=["download", "fullscreen"],
        elem_id=name,
        elem_classes="picture",
        **options,
    )


def line(name: str) -> gr.Textbox:
    """Plain text to read."""
    return gr.Textbox(
        show_label=False,
        container=False,
        interactive=False,
        autoscroll=False,
        elem_id=name,
        elem_classes="line",
    )


def remake(name: str) -> gr.Textbox:
    label = "The command that remakes it"
    return gr.Textbox(
        label=label, interactive=False, buttons=["copy"], elem_id=name, elem_classes="command"
    )


def whole(label: str, value: int | None, name: str, **options: Any) -> gr.Number:
    return gr.Number(value, label=label, precision=0, min_width=90, elem_id=name, **options)
