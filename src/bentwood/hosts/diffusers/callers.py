"""Tell whose call is running. Pipelines share their models, and threads share a pipeline."""

import sys
import threading
from types import FrameType
from typing import Any

from bentwood.core.errors import UnsupportedError
from bentwood.hosts.diffusers.families import is_pipeline


def _call_frame(frame: FrameType | None) -> FrameType | None:
    """That of the innermost pipeline call: no hook can meet `__call__` on one object alone."""
    while frame and not (
        frame.f_code.co_name == "__call__" and is_pipeline(frame.f_locals.get("self"))
    ):
        frame = frame.f_back
    return frame


def caller() -> Any:
    """The pipeline that this thread is running; None outside any pipeline's call."""
    return (frame := _call_frame(sys._getframe())) and frame.f_locals["self"]


def call_variables() -> dict[str, Any]:
    """The local variables of that pipeline's call."""
    return dict(frame.f_locals) if (frame := _call_frame(sys._getframe())) else {}


def called_by_another(pipe: Any) -> bool:
    return caller() not in (None, pipe)


class Turns:
    """Keeps a pipeline to one thread at a time."""

    def __init__(self, pipe: Any) -> None:
        self._pipe, self._lock = pipe, threading.Lock()
        self._owner, self._disturbed = threading.get_ident(), False

    def take(self) -> None:
        """Raise if another thread is inside a call."""
        with self._lock:
            frame = _call_frame(sys._current_frames().get(self._owner))
            running = frame.f_locals if frame and self._owner != threading.get_ident() else {}
            if running.get("self") is not self._pipe:
                self._owner, self._disturbed = threading.get_ident(), False
                return
            # This call has already stored its options, such as `_guidance_scale`, on the pipeline.
            options = {k: v for k, v in running.items() if isinstance(v, int | float)}
            self._disturbed |= any(
                vars(self._pipe).get(f"_{k}", v) != v for k, v in options.items()
            )
        raise _shared()

    def check(self) -> None:
        if self._disturbed or self._owner != threading.get_ident():
            raise _shared()


def _shared() -> UnsupportedError:
    return UnsupportedError(
        "Two threads are calling this pipeline at once; hold a lock around each call."
    )
