"""The Train tab: choose a layer by its feature maps, and watch the bend grow."""

from pathlib import Path
from typing import Any

import gradio as gr

from bentwood.bending.layers import find_layer
from bentwood.core.errors import InputError
from bentwood.media.images import save_image
from bentwood.prompts.bend_texts import weighted_texts
from bentwood.studio import widgets as w
from bentwood.studio.bench import GENERATOR, IN_DENOISER, SUBJECTS
from bentwood.studio.studio import TRAINING, Studio, aside
from bentwood.training.bends.default import DefaultRecipe
from bentwood.training.bends.objectives import read_targets
from bentwood.workflows.background import TrainingOrder
from bentwood.workflows.feature_maps import glimpses
from bentwood.workflows.jobs import Order, Run, Stopped
from bentwood.workflows.shelf import Shelved

MOST_STEPS = 10**6
LOADING = "Loading the model and the critic; the first time, that is a download"


def _beginning(done: int, namesakes: list[Shelved]) -> str:
    if done:
        return f"It goes on from step {done}."
    if not namesakes:
        return "This is a new bend."
    return (
        f"This is a new bend, since it differs from the earlier one ({namesakes[-1].detail}). "
        "That one stays in the Bend tab."
    )


class TrainPage:
    """The picker's value holds a layer for each subject, where it is not the usual one."""

    def __init__(self, studio: Studio, tab: gr.Tab) -> None:
        self._studio, self._usual = studio, dict[str, str]()
        with gr.Row(elem_classes="bar"):
            info = "Materials and styles work best: moss, knitted wool, gold leaf."
            prompt = gr.Textbox(
                "stained glass", label="Bend toward", info=info, scale=6, elem_id="target"
            )
            steps = w.number("Steps", DefaultRecipe.steps, "train-steps")
            start = w.button("Train", "train", "primary")
        view = w.view(studio, "training")
        subject = gr.Radio(SUBJECTS, value=GENERATOR, label="What to train on", elem_id="trained")
        maps, layers = w.view(studio, "maps"), w.widget("layers", "layers", {})

        fields = {"prompt": prompt, "steps": steps, "subject": subject, "layers": layers}
        self.form = w.Form(studio, view, fields, self.order, replaces=False)
        self.form.on(start.click, prompt.submit, steps.submit)
        self.maps_form = w.Form(studio, maps, {"subject": subject}, self.maps)
        self.maps_form.on(tab.select, subject.change)

    def maps(self, values: w.Values) -> Order:
        studio, subject = self._studio, values["subject"]

        def task(run: Run) -> None:
            network, layers = studio.bench.network(subject), []
            for number, (name, image) in enumerate(reversed(glimpses(network).items())):
                save_image(image, file := run.folder / f"{number}.png", {"layer": name})
                layers.append(studio.picture(name, file))
            self._usual[subject] = find_layer(network, None).name
            run.show(subject=subject, layers=layers, usual=self._usual[subject])
            studio.trainer.start()

        return Order("maps", "Maps of the layers", values, values, task, preview=True)

    def values_of(self, shelved: Shelved, layers: dict[str, str]) -> list[Any]:
        """The fields' values that go on with an unfinished bend."""
        subject, targets = shelved.subjects[0], shelved.recipe.get("targets", ())
        texts = [(target.get("text", ""), target["weight"]) for target in targets]
        is_plain = [weight for _, weight in texts] == [1]
        prompt = texts[0][0] if is_plain else " | ".join(f"{t}::{weight:g}" for t, weight in texts)
        layers = layers | {subject: shelved.bend.stages[0].layer.name}
        return [prompt, shelved.recipe["steps"], subject, layers]

    def order(self, values: w.Values) -> Order:
        bench, subject, prompt = self._studio.bench, values["subject"], values["prompt"].strip()
        if not prompt:
            raise InputError("The text is empty; say what to bend toward.")
        layer = values["layers"].get(subject)
        layer = None if layer == self._usual.get(subject) else layer
        values = values | {"layers": values["layers"] | {subject: layer}}
        steps = w.whole("Steps", values["steps"], DefaultRecipe.steps, 1, MOST_STEPS)
        key = {"subject": subject, "texts": weighted_texts([prompt], 1), "steps": steps}
        key |= {"layer": layer or (bench.parts[subject] if subject == IN_DENOISER else None)}
        key |= {"critic": bench.critic, "model": bench.stamps[subject]}
        title = f"Training toward {prompt[:200]}"
        return Order("training", title, values, key, lambda run: self._train(run, prompt), TRAINING)

    def _train(self, run: Run, prompt: str) -> None:
        studio, bench, shelf, key = (
            self._studio,
            self._studio.bench,
            self._studio.shelf,
            run.order.key,
        )
        subject, layer, recipe = (
            key["subject"],
            key["layer"],
            {k: key[k] for k in ("steps", "critic")},
        )
        file, preview = (
            shelf.bend_file(run.job.id.removeprefix("training-toward-")),
            run.folder / "preview.png",
        )
        targets = [target.record for target in read_targets(key["texts"])]
        namesakes = [
            b for b in shelf.chosen(shelf.bends, subject) if b.recipe.get("targets") == targets
        ]
        unfinished = sorted(
            (b for b in namesakes if b.is_unfinished), key=lambda b: -b.recipe["done"]
        )
        order = TrainingOrder(
            bench.opener(subject),
            bench.sampling(subject),
            key["texts"],
            layer,
            recipe,
            file,
            preview,
            [Path(each.file) for each in unfinished],
        )
        run.advance(run.job.share, LOADING)
        run.show(notes=[], command=bench.command(subject, "train", [prompt], layer=layer, **recipe))
        try:
            for done, steps in studio.trainer.train(order, run.stop):
                run.job.share, run.job.status = done / steps, f"Step {done} of {steps}"
                if not run.job.result["notes"]:
                    run.show(notes=[_beginning(done - 1, namesakes)])
                self._show(run, preview)
        finally:
            run.job.status = ""
            if file.exists():
                shelved = aside(shelf.add, file)
                run.job.status = f"Kept {shelved.detail}"
                saves = [studio.picture("Save the bend", file)]
                run.show(bend=shelved.file, subject=subject, saves=saves)
                self._show(run, preview)
                studio.order_thumbnails(subject)
        if not file.exists() or shelved.is_unfinished:
            raise Stopped

    def _show(self, run: Run, preview: Path) -> None:
        pictures = [self._studio.picture("So far", preview)] if preview.exists() else []
        if pictures != run.job.result.get("pictures"):
            run.show(pictures=pictures)
