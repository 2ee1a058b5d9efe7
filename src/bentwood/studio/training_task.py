"""A training as a job: it shows its steps and its preview, and shelves what it has made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bentwood.core.runs import result_name
from bentwood.models import BUILTIN
from bentwood.prompts.bend_texts import weighted_texts
from bentwood.studio.studio import Studio, aside
from bentwood.training.bends.objectives import read_targets
from bentwood.workflows.background import TrainingOrder
from bentwood.workflows.jobs import Run, Stopped
from bentwood.workflows.shelf import Shelved

LOADING = "Loading the critic, which the first training downloads"


def _beginning(done: int, namesakes: list[Shelved]) -> str:
    if done:
        return f"It goes on from step {done}."
    if not namesakes:
        return "This is a new bend."
    earlier = namesakes[-1].detail
    return f"This is a new bend, since it differs from the earlier one ({earlier}). Both are kept."


def _show_preview(studio: Studio, run: Run, preview: Path) -> None:
    pictures = [studio.picture("So far", preview)] if preview.exists() else []
    if pictures != run.job.result.get("pictures"):
        run.show(pictures=pictures)


@dataclass(frozen=True)
class TrainingTask:
    subject: str
    prompt: str
    layer: str | None
    recipe: dict[str, Any]

    def _namesakes(self, studio: Studio) -> list[Shelved]:
        """The user's bends of this model and text."""
        targets = [target.record for target in read_targets(weighted_texts([self.prompt], 1))]
        own = (file for file in studio.shelf.bends if not file.startswith(f"{BUILTIN}:"))
        bends = studio.shelf.chosen(own, self.subject)
        return [each for each in bends if each.recipe.get("targets") == targets]

    def _order(self, studio: Studio, run: Run, namesakes: list[Shelved]) -> TrainingOrder:
        unfinished = [each for each in namesakes if each.is_unfinished]
        unfinished.sort(key=lambda each: each.recipe["done"], reverse=True)
        return TrainingOrder(
            studio.bench.opener(self.subject),
            studio.bench.sampling(self.subject),
            weighted_texts([self.prompt], 1),
            self.layer,
            self.recipe,
            checkpoint=studio.shelf.bend_file(result_name(self.prompt, run.order.key)),
            preview=run.folder / "preview.png",
            earlier=[Path(each.file) for each in unfinished],
        )

    def _shelve(self, studio: Studio, run: Run, order: TrainingOrder) -> Shelved | None:
        run.job.status = ""
        if not order.checkpoint.exists():
            return None
        shelved = aside(studio.shelf.add, order.checkpoint)
        run.job.status = f"Kept {shelved.detail}"
        saves = [studio.picture("Save the bend", order.checkpoint)]
        run.show(bend=shelved.file, subject=self.subject, saves=saves)
        _show_preview(studio, run, order.preview)
        studio.order_thumbnails(self.subject)
        return shelved

    def run(self, studio: Studio, run: Run) -> None:
        order = self._order(studio, run, namesakes := self._namesakes(studio))
        flags = {"layer": self.layer, **self.recipe}
        run.show(
            notes=[], command=studio.bench.command(self.subject, "train", [self.prompt], **flags)
        )
        try:
            run.advance(run.job.share, LOADING)
            for done, steps in studio.trainer.train(order, run.stop):
                run.job.share, run.job.status = done / steps, f"Step {done} of {steps}"
                if not run.job.result["notes"]:
                    run.show(notes=[_beginning(done - 1, namesakes)])
                _show_preview(studio, run, order.preview)
        finally:
            shelved = self._shelve(studio, run, order)
        if not shelved or shelved.is_unfinished:
            raise Stopped
