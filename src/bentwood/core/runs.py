"""Runs that resume after a kill, and that share their work between processes.

A result's file name holds a digest of its settings, and the file appears whole or not at all.
So the folder is the only record that a run needs, and other settings never meet its files.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any

from accelerate.utils.environment import CPUInformation, get_cpu_distributed_information
from rich.markup import escape

from bentwood.core.messages import duration, progress_bar, say

SECONDS_BETWEEN_SAVES = 10

Watcher = Callable[[float, str], Any]  # gets the share that is done, and the work's title
_watcher = ContextVar[Watcher]("watcher", default=lambda *_: None)


def this_process() -> CPUInformation:
    """This process's place under `accelerate launch`; alone, it is rank 0 of 1."""
    return get_cpu_distributed_information()


def own_share[T](work: Sequence[T]) -> Sequence[T]:
    process = this_process()
    return work[process.rank :: process.world_size]


def shared_work[T](work: Sequence[T], is_done: Callable[[T], bool]) -> Iterator[T]:
    """This process's share of what is left. The first then takes the others', from the end.

    So all is done when the first process ends, and no process waits for another.
    """
    others = work[::-1] if this_process().rank == 0 else ()
    return (item for item in chain(own_share(work), others) if not is_done(item))


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Hear of this thread's `paced` work before each item. The watcher may raise to end it."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def paced[T](work: Iterable[T], total: int, title: str, *, shared: bool = True) -> Iterator[T]:
    """Show progress, and after the first item say how long it may take, if that is long."""
    process, started = this_process(), time.monotonic()
    stride = process.world_size if shared else 1
    with progress_bar() as bar:
        task = bar.add_task(escape(title), total=total)
        for number, item in enumerate(work):
            _watcher.get()(min(number * stride / max(total, 1), 1), title)
            yield item
            bar.advance(task, stride)
            whole = (time.monotonic() - started) * total / stride
            if number == process.rank == 0 and whole > SECONDS_BETWEEN_SAVES:
                say(f"{title}: about {duration(whole)}.")


def result_name(title: str, settings: Mapping[str, Any]) -> str:
    """A safe file stem: the title's first words, and the settings' digest."""
    words = "-".join(re.findall("[a-z0-9]+", title.lower()))[:60]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    return f"{words.rstrip('-') or 'image'}-{digest}"
