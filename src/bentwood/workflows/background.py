"""Train a bend in a process of its own, so that the caller's models and seeds stay free."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from typing import Any

from bentwood.core.errors import BentwoodError
from bentwood.core.messages import quiet_libraries
from bentwood.training.bends.training import Progress
from bentwood.workflows.train_bend import train_bend

_SPAWN = multiprocessing.get_context("spawn")  # a fork would share CUDA's and OpenMP's state


def _train(
    open_model: Callable[[], Any], options: dict[str, Any], news: Connection, stop: Event
) -> None:
    def on_step(now: Progress) -> None:
        news.send((now.done, now.steps, now.loss))
        if stop.is_set():
            raise KeyboardInterrupt

    if hasattr(os, "nice"):
        os.nice(10)
    quiet_libraries()
    with suppress(KeyboardInterrupt, BrokenPipeError):  # either way, the checkpoint is written
        try:
            train_bend(open_model(), on_step=on_step, **options)
        except BentwoodError as error:
            news.send(str(error))


class BackgroundTraining:
    """`train_bend(open_model(), **options)`. Iterating runs it, and yields done, steps and loss."""

    def __init__(self, open_model: Callable[[], Any], **options: Any) -> None:
        self._open_model, self._options = open_model, options
        self._stop = _SPAWN.Event()

    def stop(self) -> None:
        """End after the step at hand, and keep the work in the `checkpoint`."""
        self._stop.set()

    def __iter__(self) -> Iterator[tuple[int, int, float]]:
        news, sender = _SPAWN.Pipe(duplex=False)
        given = self._open_model, self._options, sender, self._stop
        process = _SPAWN.Process(target=_train, args=given)
        with sender:
            process.start()
        with news, suppress(EOFError):
            while True:
                if isinstance(message := news.recv(), str):
                    raise BentwoodError(message)
                yield message
        process.join()
        if process.exitcode:
            raise BentwoodError(
                f"The training ended with the code {process.exitcode}, as when memory runs out; "
                "see the terminal."
            )
