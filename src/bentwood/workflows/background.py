"""Train bends in a process of their own, so that the caller's models and seeds stay free."""

import gc
import multiprocessing
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Event, Lock
from typing import Any

import torch

from bentwood.core.errors import BentwoodError, InputError
from bentwood.core.files import atomic
from bentwood.core.messages import quiet_libraries
from bentwood.hosts.diffusers.families import is_pipeline
from bentwood.hosts.diffusers.parts import pipeline_part
from bentwood.models.image_model import ImageModel
from bentwood.training.bends.objectives import read_targets
from bentwood.training.bends.presets import checked_changes, choose_recipe
from bentwood.training.bends.recipe import Recipe
from bentwood.training.bends.training import Progress, Training
from bentwood.workflows.train_bend import train_bend

_SPAWN = multiprocessing.get_context("spawn")  # a fork would share CUDA's and OpenMP's state
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_END = 3


@dataclass(frozen=True)
class TrainingOrder:
    """What `train_bend` takes, in a form that can go to another process."""

    open_model: Callable[[], Any]
    sampling: dict[str, Any]  # of a pipeline
    prompt: list[tuple[str, float]]
    layer: str | None
    recipe: dict[str, Any]  # changes to the default one
    checkpoint: Path
    preview: Path
    earlier: Sequence[Path] = ()  # it goes on from the first that the same training wrote


def usual_recipe(model: ImageModel, layer: str | None, changes: dict[str, Any]) -> Recipe:
    """The one that `train_bend` takes for a text."""
    return choose_recipe(model, layer, "default", checked_changes("default", changes, True), True)


def _adopt_earlier(order: TrainingOrder, model: ImageModel) -> None:
    targets, recipe = read_targets(order.prompt), usual_recipe(model, order.layer, order.recipe)
    for file in order.earlier:
        with suppress(InputError):
            Training(model, targets, recipe, order.layer, 0).resume(file, lambda: None)
            with atomic(order.checkpoint) as scratch:
                shutil.copyfile(file, scratch)
            return


def _train(order: TrainingOrder, caller: Connection) -> None:
    def on_step(now: Progress) -> None:
        with suppress(OSError, EOFError):
            caller.send((now.done, now.steps))
            if caller.recv():
                return
        raise KeyboardInterrupt  # it is told to stop, or the caller is gone

    if is_pipeline(model := order.open_model()):
        model = pipeline_part(model, None, order.layer, **order.sampling)
    if not order.checkpoint.exists():
        _adopt_earlier(order, model)
    files: dict[str, Any] = {"checkpoint": order.checkpoint, "preview": order.preview}
    train_bend(model, order.prompt, layer=order.layer, on_step=on_step, **files, **order.recipe)


def _serve(caller: Connection) -> None:
    """Answer each order with its steps, and then with its error or None."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to pass on
    if hasattr(os, "nice"):
        os.nice(10)
    quiet_libraries()
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                _train(caller.recv(), caller)
                caller.send(None)
            except BentwoodError as error:
                caller.send(str(error))
            gc.collect()
            torch.cuda.empty_cache()


class Trainer:
    """One training at a time. Between two, its process keeps its imports and no model."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._child: tuple[BaseProcess, Connection] | None = None

    def start(self) -> tuple[BaseProcess, Connection]:
        """Call it early to save the first training some seconds."""
        with self._lock:
            if not (self._child and self._child[0].is_alive()):
                ours, theirs = _SPAWN.Pipe()
                process = _SPAWN.Process(target=_serve, args=(theirs,), daemon=True)
                with theirs:
                    process.start()
                self._child = process, ours
            return self._child

    def close(self) -> None:
        """Call it once no training runs. A process that still imports ends with the caller's."""
        if self._child:
            self._child[1].close()
            self._child[0].join(_SECONDS_TO_END)

    def train(self, order: TrainingOrder, stop: Event) -> Iterator[tuple[int, int]]:
        """Yields the steps done and in all. After `stop`, it ends once the work is written."""
        (process, child), has_stepped = self.start(), False
        try:
            child.send(order)
            while True:
                while not child.poll(_SECONDS_BETWEEN_LOOKS):
                    if stop.is_set() and not has_stepped:  # it may be in a long download
                        process.terminate()
                        process.join()
                        return
                if (message := child.recv()) is None:
                    return
                if isinstance(message, str):
                    raise BentwoodError(message)
                has_stepped = True
                child.send(not stop.is_set())
                yield message
        except GeneratorExit:  # the next order would be taken for an answer
            process.terminate()
            process.join()
            raise
        except (EOFError, ConnectionError) as error:
            process.join()
            raise BentwoodError(
                f"The training ended with the code {process.exitcode}, as when memory runs out; "
                "see the terminal."
            ) from error
