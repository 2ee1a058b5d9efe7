"""The Bend tab's training: choose a layer by its feature maps, and watch the bend grow."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import gradio as gr
from PIL import Image

from bentwood.bending.layers import find_layer
from bentwood.core.errors import InputError
from bentwood.prompts.bend_texts import weighted_texts
from bentwood.studio.bench import GENERATOR, Bench
from bentwood.studio.commands import command
from bentwood.studio.tab import Tab, served
from bentwood.studio.widgets import image, line, remake, told, whole
from bentwood.training.bends.default import DefaultRecipe
from bentwood.workflows.background import BackgroundTraining
from bentwood.workflows.feature_maps import glimpses
from bentwood.workflows.train_bend import bend_name

MOST_TRAININGS = 2  # each loads a model and a critic of its own; further ones wait


class TrainPage:
    def __init__(self, bench: Bench, tab: gr.State, subject: gr.Radio, chain: gr.Dropdown) -> None:
        self._bench, self._layers = bench, cache(self._find_layers)
        with gr.Row():
            with gr.Column(scale=2):
                prompt = gr.Textbox("stained glass", label="Bend toward", elem_id="target")
                with gr.Row():
                    layer = gr.Dropdown([], label="After the layer", scale=2, elem_id="layer")
                    steps = whole("Steps", DefaultRecipe.steps, "train-steps")
                with gr.Row():
                    start = gr.Button("Train", variant="primary", min_width=120, elem_id="train")
                    stop = gr.Button("Stop", min_width=120, elem_id="stop")
                status = line("status")
                again = remake("train-command")
            with gr.Column(scale=3):
                preview = image("So far", "preview", container=False, visible=False)
                maps = gr.Gallery(
                    label="Layers, from surfaces to forms",
                    height=380,
                    format="png",
                    allow_preview=False,
                    interactive=False,
                    buttons=[],
                    elem_id="maps",
                )
        gr.on([tab.change, subject.change], self.layers, subject, [maps, layer])
        maps.select(self.pick, subject, layer, show_progress="hidden")
        start.click(
            self.train,
            [tab, subject, prompt, layer, steps],
            [status, preview, again, subject, chain],
            show_progress="minimal",
            show_progress_on=status,
            concurrency_limit=MOST_TRAININGS,
        )
        stop.click(self.stop, tab)

    def _find_layers(self, subject: str) -> tuple[dict[str, Image.Image], str]:
        with self._bench.lock:
            network = self._bench.network(subject)
            return dict(reversed(glimpses(network).items())), find_layer(network, None).name

    @told()
    def layers(self, subject: str) -> tuple[Any, gr.Dropdown]:
        (images, usual), part = self._layers(subject), f"{self._bench.parts[subject]}."
        gallery = [(maps, name.removeprefix(part)) for name, maps in images.items()]
        return gallery, gr.Dropdown([*images], value=usual)

    def pick(self, subject: str, click: gr.SelectData) -> str:
        return [*self._layers(subject)[0]][click.index]

    def train(
        self, tab: Tab, subject: str, prompt: str, layer: str, steps: int | None
    ) -> Iterator[tuple[Any, ...]]:
        bench = self._bench
        options: dict[str, Any] = {"layer": layer, "steps": steps, "critic": bench.critic}
        flags = bench.flags(subject, "sampling_steps") | options
        with told():
            if not prompt.strip():
                raise InputError("The text is empty; say what to bend toward.")
            texts = weighted_texts([prompt], 1)
            with bench.lock:
                file = tab.folder / bend_name(bench.network(subject), texts, options)
            sheet, written = file.with_suffix(".preview.png"), 0.0
            if subject != GENERATOR:
                options["sampling"] = bench.settings.sampling
            tab.training = BackgroundTraining(
                bench.opener(subject), prompt=texts, checkpoint=file, preview=sheet, **options
            )
            remade = command("bend train", [prompt], **flags)
            status = "Loading the critic; the first time, that is a download."
            yield status, gr.skip(), remade, gr.skip(), gr.skip()
            for done, total, loss in tab.training:
                shown = gr.skip()
                if written != (written := sheet.stat().st_mtime):
                    shown = gr.Image(served(sheet), visible=True)
                yield f"Step {done} of {total}, loss {loss:.3f}.", shown, *[gr.skip()] * 3
            tab.add(file)
            recipe = tab.chain([str(file)]).stages[0].recipe
            status = f"Kept {recipe['done']} of {recipe['steps']} steps in {file}."
            chain = gr.Dropdown(tab.choices(subject), value=[str(file)])
            yield status, gr.Image(served(sheet), visible=True), gr.skip(), subject, chain

    def stop(self, tab: Tab) -> None:
        if tab.training:
            tab.training.stop()
