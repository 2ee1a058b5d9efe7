"""The Train tab: choose a layer by its feature maps, and watch the bend grow."""

from dataclasses import asdict
from functools import partial
from typing import Any

import gradio as gr

from bentwood.core.errors import InputError
from bentwood.media.images import save_image
from bentwood.studio import widgets as w
from bentwood.studio.bench import GENERATOR, IN_DENOISER, SUBJECTS
from bentwood.studio.studio import TRAINING, Studio
from bentwood.studio.training_task import TrainingTask
from bentwood.workflows.background import usual_recipe
from bentwood.workflows.feature_maps import glimpses
from bentwood.workflows.jobs import Order, Run
from bentwood.workflows.shelf import Shelved

MOST_STEPS = 10**6


class TrainPage:
    """The picker's value holds a layer for each subject, where it is not the usual one."""

    def __init__(self, studio: Studio, tab: gr.Tab) -> None:
        self._studio, self._usual = studio, dict[str, tuple[str, int]]()  # layer and steps
        subject = gr.Radio(SUBJECTS, value=GENERATOR, label="What to train on", elem_id="trained")
        with gr.Row(elem_classes="bar"):
            prompt = gr.Textbox("autumn leaves", label="Bend toward", scale=4, elem_id="target")
            # A number field would show 0 for none.
            steps = gr.Textbox(
                label="Steps", placeholder="as usual", min_width=90, elem_id="train-steps"
            )
            start = w.button("Train", "train", "primary")
        view = w.view(studio, "training")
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
            recipe = usual_recipe(network, None, {})
            usual, _ = self._usual[subject] = recipe.layer(network, None).name, recipe.steps
            run.show(subject=subject, layers=layers, usual=usual, steps=recipe.steps)
            studio.trainer.start()

        return Order("maps", "Maps of the layers", values, values, task, preview=True)

    def values_of(self, shelved: Shelved, layers: dict[str, str]) -> list[Any]:
        """The fields' values that go on with an unfinished bend."""
        subject, targets = shelved.subjects[0], shelved.recipe.get("targets", ())
        texts = [(target.get("text", ""), target["weight"]) for target in targets]
        is_plain = [weight for _, weight in texts] == [1]
        prompt = texts[0][0] if is_plain else " | ".join(f"{t}::{weight:g}" for t, weight in texts)
        layers = layers | {subject: shelved.bend.stages[0].layer.name}
        return [prompt, str(shelved.recipe["steps"]), subject, layers]

    def order(self, values: w.Values) -> Order:
        bench, subject, prompt = self._studio.bench, values["subject"], values["prompt"].strip()
        if not prompt:
            raise InputError("The text is empty; say what to bend toward.")
        # The usual layer and steps are the same training whether they are named or not.
        usual_layer, usual_steps = self._usual.get(subject, (None, None))
        layer = None if (layer := values["layers"].get(subject)) == usual_layer else layer
        steps = w.whole("Steps", values["steps"], 0, 1, MOST_STEPS) or None
        steps = None if (layer, steps) == (None, usual_steps) else steps
        values = values | {"layers": values["layers"] | {subject: layer}, "steps": str(steps or "")}
        layer = layer or (bench.parts[subject] if subject == IN_DENOISER else None)
        task = TrainingTask(subject, prompt, layer, {"steps": steps, "critic": bench.critic})
        key, title = (
            asdict(task) | {"model": bench.stamps[subject]},
            f"Training toward {prompt[:200]}",
        )
        return Order("training", title, values, key, partial(task.run, self._studio), TRAINING)
