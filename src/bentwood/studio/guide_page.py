"""The Guide tab."""

from dataclasses import replace
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, InputError
from bentwood.guidance.request import Request
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.prompts.objects import PromptObject
from bentwood.studio.bench import Bench
from bentwood.studio.commands import generate_command
from bentwood.studio.tab import Tab, served
from bentwood.studio.widgets import image, line, remake, told, whole
from bentwood.workflows.explain import with_boxes
from bentwood.workflows.generate import Generation, Result
from bentwood.workflows.settings import GenerationSettings

EXAMPLE = "a striped tiger and a spotted leopard", 0


def generate_for(bench: Bench, tab: Tab, settings: GenerationSettings, sheets: bool) -> Result:
    if not settings.prompt.strip():
        raise InputError("The prompt is empty; say what to generate.")
    run = Generation([settings], tab.folder, sheets, sheets, bench.device, pipe=bench.pipe)
    run.on_step = lambda share: gr.Progress()(share, "Generating")
    with bench.lock:
        return next(iter(run))


def _named(text: str) -> tuple[str, ...] | None:
    return tuple(name.strip() for name in text.split(";") if name.strip()) or None


def _marked(prompt: str, objects: list[PromptObject]) -> dict[str, Any]:
    spans = sorted(
        (*span, str(number)) for number, obj in enumerate(objects, 1) for span in obj.spans
    )
    return {"text": prompt, "entities": [{"start": a, "end": b, "entity": n} for a, b, n in spans]}


class GuidePage:
    def __init__(self, bench: Bench, tab: gr.State) -> None:
        self._bench, builtin = bench, bench.settings.model == BUILTIN
        card = builtin_card()
        text, first = card.demo[0] if builtin else EXAMPLE
        known = f"The built-in model knows {', '.join(card.things)}; in {', '.join(card.colours)}."
        with gr.Row():
            with gr.Column(scale=2):
                prompt = gr.Textbox(
                    text, label="Prompt", info=known if builtin else None, elem_id="prompt"
                )
                marks = gr.HighlightedText(label="Its objects", buttons=[], elem_id="marks")
                names = gr.Textbox(
                    label="Correct the objects", placeholder="one phrase; another", elem_id="names"
                )
                strength = gr.Slider(0, 1, 1, step=0.05, label="Strength", elem_id="guide-strength")
                with gr.Row():
                    seed = whole("Seed", first, "guide-seed")
                    steps = whole(
                        "Steps", bench.settings.sampling.get("num_inference_steps"), "guide-steps"
                    )
                button = gr.Button("Draw", variant="primary", elem_id="draw")
                with gr.Accordion("Place the objects", open=False):
                    which = gr.Radio(
                        label="Choose one, and click two corners of its box", elem_id="which"
                    )
                    canvas = image("Boxes", "canvas")
                    clear = gr.Button("Remove the boxes", size="sm")
            with gr.Column(scale=3):
                with gr.Row():
                    plain = image("Plain", "plain", min_width=140)
                    guided = image("Guided", "guided", min_width=140)
                notes = line("notes")
                regions = image("Regions over the steps", "regions", container=False)
                again = remake("guide-command")

        quiet: dict[str, Any] = {"show_progress": "hidden", "trigger_mode": "always_last"}
        marking = self.mark, [tab, prompt, names], [marks, which, canvas]
        generating = self.generate, [tab, prompt, names, strength, seed, steps]
        results = [guided, plain, regions, notes, again, canvas]
        gr.on([prompt.change, names.change], *marking, **quiet)
        starts = [button.click, prompt.submit, strength.release]
        gr.on(starts, *generating, results, show_progress_on=guided, trigger_mode="always_last")
        canvas.select(
            self.place, [tab, which], canvas, show_progress="hidden", trigger_mode="multiple"
        )
        clear.click(self.clear, tab, canvas, **quiet)
        tab.change(*marking, **quiet)
        if builtin:  # another model may take minutes
            tab.change(*generating, results, show_progress_on=guided)

    def _canvas(self, tab: Tab) -> Any:
        settings = self._bench.settings
        return with_boxes(
            tab.image or (settings.width or 1, settings.height or 1), tab.boxes, tab.corner
        )

    def mark(self, tab: Tab, prompt: str, names: str) -> tuple[Any, ...]:
        try:
            objects = Request(_named(names)).objects_of(prompt)
        except BentwoodError as error:  # as they type, a message in place is kinder than a pop-up
            return [(str(error), None)], gr.skip(), gr.skip()
        texts = [obj.text for obj in objects]
        tab.boxes = {key: box for key, box in tab.boxes.items() if key in texts}
        which = gr.Radio(texts, value=next(iter(texts), None))
        return _marked(prompt, objects), which, self._canvas(tab)

    def place(self, tab: Tab, which: str | None, click: gr.SelectData) -> Any:
        size = self._canvas(tab).size
        x, y = (round(at / side, 2) for at, side in zip(click.index, size, strict=True))
        first, tab.corner = tab.corner, (x, y) if which else None
        if which and first and x != first[0] and y != first[1]:
            (x0, x1), (y0, y1) = sorted((x, first[0])), sorted((y, first[1]))
            tab.boxes[which], tab.corner = (x0, y0, x1, y1), None
        return self._canvas(tab)

    def clear(self, tab: Tab) -> Any:
        tab.boxes, tab.corner = {}, None
        return self._canvas(tab)

    @told()
    def generate(
        self,
        tab: Tab,
        prompt: str,
        names: str,
        strength: float,
        seed: int | None,
        steps: int | None,
    ) -> tuple[Any, ...]:
        settings = replace(self._bench.settings, prompt=prompt, seed=seed or 0, steps=steps or None)
        given: dict[str, Any] = {"objects": _named(names), "boxes": dict(tab.boxes)}
        settings = replace(settings, strength=float(strength), **given)
        result = generate_for(self._bench, tab, settings, sheets=True)
        tab.image, plain, _, regions = result.files
        images = map(served, (tab.image, plain, regions))
        remade = generate_command(settings, "compare", "explain")
        return *images, " ".join(result.notes), remade, self._canvas(tab)
