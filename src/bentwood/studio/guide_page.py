"""The Guide tab."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, InputError
from bentwood.guidance.request import Request
from bentwood.hosts.diffusers.sampling import with_defaults
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.studio import widgets as w
from bentwood.studio.bench import DIFFUSION
from bentwood.studio.commands import generate_command
from bentwood.studio.studio import Studio
from bentwood.studio.wording import on_page
from bentwood.workflows.generate import Generation
from bentwood.workflows.jobs import Order, Run
from bentwood.workflows.object_choices import Choice, carried, read_names, with_choices
from bentwood.workflows.settings import MAX_SIDE, MAX_STEPS, GenerationSettings

EXAMPLE = "a striped tiger and a spotted leopard", 0


def _choices(given: list[w.Values] | None) -> list[Choice]:
    choices = (Choice(**each) for each in given or ())
    return [replace(c, weight=w.amount("A LoRA's weight", c.weight, 1, -4, 4)) for c in choices]


class GuidePage:
    def __init__(self, studio: Studio) -> None:
        self._studio, bench, card = studio, studio.bench, builtin_card()
        self._usual = usual = with_defaults(bench.pipe, bench.settings.sampling)
        text, first, known = *EXAMPLE, ""
        if bench.settings.model == BUILTIN:
            text, first = card.demo[0]
            known = (
                f"This small model knows {', '.join(card.things)}; in {', '.join(card.colours)}."
            )
        with gr.Row(elem_classes="bar"):
            prompt = gr.Textbox(text, label="Prompt", info=known, scale=6, elem_id="prompt")
            draw, anew = w.button("Draw", "draw", "primary"), w.button("New seed", "guide-anew")
        with gr.Row():
            with gr.Column(scale=3):
                view = w.view(studio, "guide")
            with gr.Column(scale=2):
                objects = w.widget("objects", "objects", [], self.read)
                names = gr.Textbox(
                    label="Correct the objects", placeholder="red cat, blue dog", elem_id="names"
                )
                strength = w.slider("Strength", 0, 1, "guide-strength", "0 is the plain picture.")
                with gr.Row():
                    seed = w.number("Seed", first, "guide-seed")
                    steps = w.number("Steps", usual["num_inference_steps"], "guide-steps")
                    width = w.number("Width", usual["width"], "width", step=8)
                    height = w.number("Height", usual["height"], "height", step=8)
                negative = gr.Textbox(
                    label="Negative prompt", placeholder="What to leave out", elem_id="negative"
                )
                lora = w.uploader("Add a LoRA file", "add-lora")
                added = w.widget("message", "guide-message")

        fields = {"prompt": prompt, "names": names, "choices": objects, "strength": strength}
        fields |= {"seed": seed, "steps": steps, "width": width, "height": height}
        self.form = w.Form(studio, view, fields | {"negative": negative}, self.order)
        typed = prompt, names, negative, seed, steps, width, height
        moved = objects, strength, seed, steps
        self.form.on(draw.click, *(f.submit for f in typed), *(f.input for f in moved))
        self.form.on_new_seed(anew)
        reading = "(prompt, names) => { studio.widgets.objects.read(prompt, names) }"
        gr.on([prompt.change, names.change, objects.select], None, [prompt, names], js=reading)
        lora.upload(self.add_lora, lora, added, **w.DIRECT)

    def read(self, given: list[Any]) -> w.Values:
        """The prompt's objects, each with its ranges and with the choice that it keeps."""
        prompt, names, choices = given
        try:
            objects = Request(read_names(prompt, names)).objects_of(prompt)
            kept = carried(_choices(choices), objects)
        except BentwoodError as error:
            return {"error": on_page(str(error))}
        return {"spans": [obj.spans for obj in objects], "choices": list(map(asdict, kept))}

    def add_lora(self, upload: str) -> w.Values:
        try:
            self._studio.uploaded(upload, self._studio.shelf.take_lora)
        except BentwoodError as error:
            return w.refusal(None, error)
        self._studio.jobs.touch()
        return w.answer(None, note=f"{Path(upload).name} is added; choose it beside an object.")

    def _settings(self, values: w.Values) -> GenerationSettings:
        if not values["prompt"].strip():
            raise InputError("The prompt is empty; say what to draw.")
        base, usual = self._studio.bench.settings, self._usual
        width, height = (
            w.whole(side.title(), values[side], usual[side], 8, MAX_SIDE)
            for side in ("width", "height")
        )
        settings = replace(
            base,
            prompt=values["prompt"],
            negative=values["negative"].strip() or None,
            seed=w.seed_of(values),
            strength=w.amount("Strength", values["strength"], 1, 0, 1),
            steps=w.whole("Steps", values["steps"], usual["num_inference_steps"], 1, MAX_STEPS),
        )
        if (width, height) != (usual["width"], usual["height"]):
            settings = replace(settings, width=width, height=height)
        return with_choices(settings, values["names"], _choices(values["choices"]))

    def order(self, values: w.Values) -> Order:
        studio, bench, settings = self._studio, self._studio.bench, self._settings(values)
        bends = studio.shelf.chosen(settings.bends.values(), *DIFFUSION)
        if len(bends) < len(settings.bends):
            raise InputError("An object's bend is no longer here; choose another beside it.")

        def task(run: Run) -> None:
            drawing = Generation([settings], run.folder, True, True, bench.device, pipe=bench.pipe)
            drawing.on_step = lambda share: run.advance(share, "Drawing")
            (result,) = drawing
            guided, plain, both, maps = result.files
            notes = [f"Your box places {key!r}." for key in settings.boxes]
            if settings.object_loras:
                notes.append("In the plain picture, each LoRA acts on all of it, as usual.")
            run.show(
                pictures=[studio.picture("Plain", plain), studio.picture("Guided", guided)],
                maps=studio.link(maps) if result.report and result.report.history else None,
                saves=[
                    studio.picture("Save the picture", guided),
                    studio.picture("Save both", both),
                ],
                notes=[*result.notes, *notes],
                command=generate_command(settings, "compare", "explain"),
            )

        key = asdict(settings) | {"model": bench.stamps[DIFFUSION[0]]}
        key["checksums"] = [shelved.checksum for shelved in bends]
        title = f"Drawing of {settings.prompt[:200]}, seed {settings.seed}"
        return Order("guide", title, values, key, task)
