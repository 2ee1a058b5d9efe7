"""What all browser tabs share: the models, the list of work, and the shelf."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, Self
from urllib.parse import quote

from matplotlib.cbook import get_sample_data
from PIL import ImageOps

from bentwood.core.errors import BentwoodError, InputError
from bentwood.hosts.diffusers.families import family_of
from bentwood.media.images import open_image, save_image
from bentwood.models import BUILTIN, PHOTO_BENDS, SCENE_BENDS, SHIPPED_BENDS, SHIPPED_LORAS
from bentwood.studio.bench import PHOTOGRAPHS, Bench
from bentwood.workflows.background import Trainer
from bentwood.workflows.jobs import MODELS, Jobs, Order, Run
from bentwood.workflows.photographs import bend_picture
from bentwood.workflows.shelf import Shelf, Shelved

TRAINING = "training"  # a lane beside that of the models, since it has a copy of its own
THUMBNAIL = 128


def aside[T](function: Callable[..., T], *given: Any) -> T:
    """Call it in a thread that then ends.

    Each thread that has used torch keeps OpenMP workers. Once those outnumber the cores, they
    sleep between operations rather than spin, which slows a small model.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *given).result()


class Studio:
    """Open it with `with`, and call `work` in the thread that loaded the models."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.bench, self.folder, self.trainer = bench, folder.expanduser(), Trainer()
        shipped = [f"{BUILTIN}:{name}" for name in (*SHIPPED_BENDS, *PHOTO_BENDS, *SCENE_BENDS)]
        self.shelf = Shelf(self.folder, shipped, bench.subjects_of)
        sample = Path(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
        self.sample = self.shelf.take("uploads", sample, ".jpg")
        self.orders: dict[str, Callable[[dict[str, Any]], Order]] = {}  # from a form, by kind
        self._stack = ExitStack()
        scratch = tempfile.TemporaryDirectory(prefix="previews-", dir=self.folder)
        self.jobs = Jobs(self.folder / "work", Path(self._stack.enter_context(scratch)))

    def __enter__(self) -> Self:
        (thread := Thread(target=self.jobs.work, args=[TRAINING], daemon=True)).start()
        self._stack.callback(self.trainer.close)
        self._stack.callback(thread.join)
        self._stack.callback(self.jobs.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def work(self) -> None:
        """Hooks and torch's seed belong to the whole process, so one thread runs every model."""
        denoiser = family_of(self.bench.pipe).denoiser
        with denoiser.register_forward_pre_hook(lambda *_: self.jobs.heed(MODELS)):
            self.jobs.work(MODELS)

    def resume(self, name: str) -> str | None:
        """Order a job again from its form. Returns why not, if that gives another job."""
        job = self.jobs.get(name)
        with suppress(BentwoodError, KeyError):
            if job and (order := self.orders[job.kind](job.form)).id == job.id:
                self.jobs.submit(order)
                return None
        return (
            "This was begun with another model, bend or file. Start the studio as it was then, or "
            "open this and begin a new one."
        )

    @property
    def loras(self) -> dict[str, str]:
        """Each file's name."""
        shipped = SHIPPED_LORAS if self.bench.settings.model == BUILTIN else {}
        names = {f"{BUILTIN}:{name}": f"{name} (a {noun})" for name, noun in shipped.items()}
        return names | self.shelf.loras

    def link(self, file: Path) -> str:
        """How the page names a file. The time tells a browser when it has changed."""
        path = file.resolve().relative_to(self.folder.resolve()).as_posix()
        return f"{quote(path)}?{file.stat().st_mtime_ns}"

    def picture(self, label: str, file: Path) -> dict[str, str]:
        return {"label": label, "file": self.link(file)}

    def uploaded[T](self, path: str, take: Callable[[Path], T]) -> T:
        """An error calls the file by its own name, and not by that of the server's copy."""
        try:
            return aside(take, Path(path))
        except InputError as error:
            raise InputError(str(error).replace(path, Path(path).name)) from error

    def order_thumbnails(self, subject: str) -> None:
        for shelved in self.shelf.chosen(self.shelf.bends, subject):
            if not self.shelf.thumbnail(shelved).exists():
                task, key = partial(self._thumbnail, shelved), {"bend": shelved.checksum}
                title = f"Thumbnail of {shelved.name}"
                self.jobs.submit(Order("thumbnail", title, {}, key, task, preview=True))

    def _thumbnail(self, shelved: Shelved, _: Run) -> None:
        subject, bend = shelved.subjects[-1], shelved.bend
        if subject == PHOTOGRAPHS:
            photograph = ImageOps.fit(open_image(self.sample), (2 * THUMBNAIL, 2 * THUMBNAIL))
            whole = bend_picture(self.bench.models[subject], bend, photograph)
            image = ImageOps.crop(whole, THUMBNAIL // 2)  # near enough to show the material
        else:
            with bend.attach(network := self.bench.network(subject)):
                (image,) = network.images([0])
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        save_image(image, self.shelf.thumbnail(shelved), {"checksum": shelved.checksum})
