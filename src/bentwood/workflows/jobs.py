"""One list of work, kept on disk. A job belongs to the list, and not to whoever asked for it.

job = jobs.submit(Order("loop", "Loop of moss", form, key, task))
jobs.work(lane)  # in the one thread that runs that lane's jobs
"""

import json
import secrets
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import Condition, Event
from typing import Any

from bentwood.core.errors import BentwoodError, first_line, memory_errors
from bentwood.core.files import save_json
from bentwood.core.runs import result_name, watched

STATES = "waiting", "running", "stopping", "stopped", "failed", "done"
WAITING, RUNNING, STOPPING, STOPPED, FAILED, DONE = STATES
ENDED = STOPPED, FAILED, DONE
MODELS = "models"  # the usual lane
RECORD, VERSION = "job.json", 1
MOST_PREVIEWS = 64
SECONDS_WORTH_KEEPING = 3  # a job that has run this long is not dropped for a newer one


class Stopped(BaseException):
    """Like Ctrl-C, it passes every library's `except Exception`."""


@dataclass(frozen=True)
class Order:
    kind: str
    title: str
    form: dict[str, Any]  # what it takes to order the same again
    key: Mapping[str, Any]  # all that decides the result
    task: Callable[["Run"], None]
    lane: str = MODELS  # the jobs of a lane take turns
    preview: bool = False  # quick to make again, so it is neither recorded nor kept for long

    @property
    def id(self) -> str:
        return result_name(self.title, {"kind": self.kind, **self.key})


@dataclass
class Job:
    id: str
    kind: str
    title: str
    form: dict[str, Any]
    preview: bool = False
    state: str = WAITING
    share: float = 0
    status: str = ""  # what it is doing, or why it failed
    result: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # that its folder had when it ended
    asked: float = 0
    replaced: bool = False  # it was stopped for a newer one


@dataclass
class Run:
    """A task's side of its job."""

    job: Job
    order: Order
    folder: Path
    publish: Callable[[Job], None]
    stop: Event = field(default_factory=Event)
    started: float | None = None

    def advance(self, share: float, status: str) -> None:
        """Tell how far it is. This is where a job that was stopped ends."""
        if self.stop.is_set():
            raise Stopped
        self.job.share, self.job.status = share, status

    def show(self, **result: Any) -> None:
        self.job.result = self.job.result | result
        self.publish(self.job)


def _recorded(file: Path) -> Job | None:
    """None for a file that is damaged or of another version, which is left alone."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        record = json.loads(file.read_bytes())
        if record.pop("version") == VERSION and record["id"] == file.parent.name:
            job = Job(**record)
            job.state = job.state if job.state in (DONE, FAILED) else STOPPED
            return job
    return None


class Jobs:
    """Each job has a folder in `folder`, or if it is a preview, in `scratch`."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        found = filter(None, map(_recorded, folder.glob(f"*/{RECORD}")))
        self._jobs = {job.id: job for job in sorted(found, key=lambda job: job.asked)}
        self._queue: dict[str, Run] = {}  # what runs or waits, in order
        self._running: dict[str, Run] = {}  # by lane
        self._changed, self._closed = Condition(), False
        self.version = secrets.token_hex(8)

    def get(self, name: str | None) -> Job | None:
        return self._jobs.get(name or "")

    def folder_of(self, job: Job) -> Path:
        return (self._scratch if job.preview else self._folder) / job.id

    def listed(self) -> list[Job]:
        """What runs or waits, in order; then the rest from the newest, without previews."""
        with self._changed:
            ended = (job for job in reversed(self._jobs.values()) if job.id not in self._queue)
            shown = [job for job in ended if not (job.preview or job.replaced)]
            return [run.job for run in self._queue.values()] + shown

    def ahead_of(self, job: Job) -> Job | None:
        """The first of the jobs that this one waits for."""
        with self._changed:
            run = self._queue.get(job.id)
            first = run and self._first(run.order.lane)
            return first.job if first and first is not run else None

    def submit(self, order: Order, replacing: str | None = None) -> Job:
        """The same order gives the same job, which runs again only if it has no whole result."""
        with self._changed:
            if replacing != order.id and (earlier := self._queue.get(replacing or "")):
                ran = time.monotonic() - (earlier.started or time.monotonic())
                if earlier.order.preview or ran < SECONDS_WORTH_KEEPING:
                    earlier.job.replaced = True
                    self.stop(earlier.job.id)
            job = self._jobs.pop(order.id, None)
            job = job or Job(order.id, order.kind, order.title, order.form, order.preview)
            self._jobs[job.id], job.form, job.asked = job, order.form, time.time()
            job.replaced, folder = False, self.folder_of(job)
            is_whole = job.state == DONE and all((folder / name).exists() for name in job.files)
            if not (is_whole or (job.id in self._queue and job.state != STOPPING)):
                self._queue.pop(job.id, None)
                self._queue[job.id] = Run(job, order, folder, self._publish)
                job.state, job.status = WAITING, ""
            self._forget_previews()
            self._publish(job)
            return job

    def stop(self, name: str) -> None:
        """A job that waits is cancelled, and one that runs ends at its next step."""
        with self._changed:
            if run := self._queue.get(name):
                run.stop.set()
                run.job.state = STOPPING if run.started else STOPPED
                if not run.started:
                    del self._queue[name]
                self._publish(run.job)

    def wait(self, version: str | None, seconds: float) -> None:
        """Until the list is no longer that version. Progress alone does not make a new one."""
        with self._changed:
            self._changed.wait_for(lambda: self.version != version or self._closed, seconds)

    def touch(self) -> None:
        """Make a new version, and wake those who wait for one."""
        with self._changed:
            self.version = secrets.token_hex(8)
            self._changed.notify_all()

    def work(self, lane: str) -> None:
        """Run the lane's jobs in this thread, until the list is closed."""
        while not self._closed:
            with self._changed:
                # Windows does not let Ctrl-C end an endless wait.
                if not (run := self._changed.wait_for(lambda: self._first(lane), 0.5)):
                    continue
                run.started, run.job.state = time.monotonic(), RUNNING
                self._running[lane] = run
                self._publish(run.job)
            self._perform(run)

    def heed(self, lane: str) -> None:
        """End the lane's job here if it was stopped. Call it from inside a long step."""
        if self._running[lane].stop.is_set():
            raise Stopped

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for name in [*self._queue]:
                self.stop(name)
            self.touch()

    def _first(self, lane: str) -> Run | None:
        return next((run for run in self._queue.values() if run.order.lane == lane), None)

    def _perform(self, run: Run) -> None:
        job, state, failure = run.job, STOPPED, None
        try:
            with suppress(Stopped), memory_errors(), watched(run.advance):
                run.order.task(run)
                state = DONE
        except BentwoodError as error:
            state, failure = FAILED, str(error)
        except Exception as error:  # one job's fault must not end the others
            traceback.print_exc()
            state, failure = FAILED, f"It failed ({first_line(error)[:200]}); see the terminal."
        finally:
            with self._changed:
                if self._queue.get(job.id) is run:  # else it was ordered again while it stopped
                    del self._queue[job.id]
                    job.state, job.status = state, failure or job.status
                    job.replaced &= state == STOPPED
                    job.files = [file.name for file in run.folder.glob("[!.]*")]
                    self._publish(job)

    def _publish(self, job: Job) -> None:
        """The list goes on in memory if the disk is full; the job's own files then report it."""
        with self._changed, suppress(BentwoodError, OSError):
            self.touch()
            file = self.folder_of(job) / RECORD
            if job.replaced:
                file.unlink(missing_ok=True)
                file.parent.rmdir()
            elif not job.preview:
                save_json(file, {"version": VERSION, **asdict(job)})

    def _forget_previews(self) -> None:
        ended = [job for job in self._jobs.values() if job.preview and job.id not in self._queue]
        for job in ended[:-MOST_PREVIEWS]:
            shutil.rmtree(self.folder_of(self._jobs.pop(job.id)), ignore_errors=True)
