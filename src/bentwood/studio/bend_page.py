"""The Bend tab: choose and play bends, save them as one, and export a loop."""

from contextlib import closing
from pathlib import Path
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, InputError
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.studio import widgets as w
from bentwood.studio.bench import DIFFUSION, GENERATOR
from bentwood.studio.guide_page import EXAMPLE
from bentwood.studio.stills import small_copy
from bentwood.studio.studio import Studio, aside
from bentwood.workflows.animate import SECONDS, animate
from bentwood.workflows.hand_bends import hand_bend
from bentwood.workflows.jobs import Order, Run
from bentwood.workflows.render import render
from bentwood.workflows.shelf import NO_BEND, Shelved, chain_name, chained

PLAYED = GENERATOR, *DIFFUSION
COUNT, MOST_SHOWN = 6, 64
LONGEST_LOOP = 600  # seconds
STRONGEST = 2


class BendPage:
    """The shelf's value holds every subject's chain, so a switch of subject changes none."""

    def __init__(self, studio: Studio) -> None:
        self._studio, bends = studio, studio.shelf.bends
        firsts = [each.file for s in PLAYED for each in studio.shelf.chosen(bends, s)[:1]]
        subject = gr.Radio(PLAYED, value=GENERATOR, label="What to bend", elem_id="subject")
        chain = w.widget("shelf", "chain", firsts)
        with gr.Row():
            with gr.Column(scale=3):
                view = w.view(studio, "sheet")
            with gr.Column(scale=2):
                info = "0 is unbent, and 1 is as trained."
                strength = w.slider("Strength", 0, STRONGEST, "bend-strength", info)
                with gr.Row(elem_classes="bar"):
                    seed = w.number("Seed", 0, "bend-seed")
                    count = w.number("Pictures", COUNT, "count")
                    anew = w.button("New seed", "bend-anew")
                with gr.Row():
                    save = w.button("Save as one bend", "save")
                    self.load = w.uploader("Load a bend file", "load")
                self.message = w.widget("message", "sheet-message")
                w.text("<h2>A loop through the seeds</h2>")
                looping, export = self._loop_fields(), w.button("Export", "export")
                loop_view = w.view(studio, "loop")

        played = {"subject": subject, "chain": chain, "strength": strength, "seed": seed}
        self.form = w.Form(studio, view, played | {"count": count}, self.sheet)
        moved = (field.input for field in self.form.fields.values())
        self.form.on(*moved, seed.submit, count.submit)
        self.form.on_new_seed(anew)
        self.loop_form = w.Form(studio, loop_view, played | looping, self.loop, replaces=False)
        self.loop_form.on(export.click, looping["seconds"].submit, looping["prompt"].submit)
        self.form.after(self.loop_form.opened)
        offering = "(subject) => { studio.widgets.chain?.offer(subject) }"
        gr.on([subject.change, chain.select], None, subject, js=offering)
        outputs = [self.message, chain, strength]
        self.dials = [subject, chain, strength]
        saved = save.click(self.save, self.dials, outputs, **w.RAW)
        self.form.after(saved)
        self.form.after(view.click(self.play, [view, chain], self.dials, **w.RAW))

    def _loop_fields(self) -> dict[str, Any]:
        builtin = self._studio.bench.settings.model == BUILTIN
        text, _ = builtin_card().bend_demo[0] if builtin else EXAMPLE
        prompt = gr.Textbox(text, label="Prompt", elem_id="loop-prompt")
        with gr.Row():
            seconds = w.number("Seconds", SECONDS, "seconds")
            ending = gr.Radio(["mp4", "gif"], value="mp4", label="Format", elem_id="ending")
        return {"seconds": seconds, "ending": ending, "prompt": prompt}

    def showing(self, shelved: Shelved, files: list[str]) -> list[Any]:
        """The subject, the shelf's value and the strength that show this bend as it is."""
        subject = shelved.subjects[0]
        others = {each.file for each in self._studio.shelf.chosen(files, subject)}
        return [subject, [*(file for file in files if file not in others), shelved.file], 1]

    def play(self, view: w.Values, files: list[str]) -> Any:
        shelved = self._studio.shelf.bends.get(view["bend"])
        return self.showing(shelved, files) if shelved else gr.skip()

    def _played(self, values: w.Values) -> tuple[list[Shelved], float, w.Values]:
        """The chain, its strength, and what decides their pictures."""
        subject = values["subject"]
        chain = self._studio.shelf.chosen(values["chain"], subject)
        strength = w.amount("Strength", values["strength"], 1, 0, STRONGEST)
        key = {"subject": subject, "model": self._studio.bench.stamps[subject]}
        key |= {"bends": [(each.file, each.checksum) for each in chain], "strength": strength}
        return chain, strength, key | {"seed": w.seed_of(values)}

    def save(self, subject: str, files: list[str], strength: Any) -> list[Any]:
        """The strength goes into the file, so the dial returns to 1 and the picture stays."""
        studio, shelf = self._studio, self._studio.shelf
        try:
            strength = w.amount("Strength", strength, 1, 0, STRONGEST)
            saved = aside(shelf.save_chain, shelf.chosen(files, subject), strength)
        except BentwoodError as error:
            return [w.refusal(None, error), gr.skip(), gr.skip()]
        note = f"Saved {saved.name!r} as {saved.file}. It holds its strength, so Strength is 1."
        said = w.answer(None, note=note, download=studio.link(Path(saved.file)))
        return [said, *self.showing(saved, files)[1:]]

    def sheet(self, values: w.Values) -> Order:
        studio, bench, subject = self._studio, self._studio.bench, values["subject"]
        chain, strength, key = self._played(values)
        seed, count = key["seed"], w.whole("Pictures", values["count"], COUNT, 1, MOST_SHOWN)
        files, seeds = [each.file for each in chain], range(seed, seed + count)
        flags = {"strength": strength, "sweep": 1, "seed": seed, "count": count, "singles": True}

        def task(run: Run) -> None:
            network, made, notes = bench.network(subject), list[Path](), []
            bend = chained(chain) if chain else hand_bend(network, "invert").adjusted(0)
            options = {"bends": files, **bench.sampling(subject), **bench.loading(subject)}
            drawn = render(network, bend, seeds, [strength], run.folder, "", options, True)
            with closing(drawn):  # type: ignore[type-var]  # a stop must detach the bend
                for file in drawn:
                    made.append(file)
                    run.advance(len(made) / (count + 1), "Bending")
            if count > (samples := len(getattr(network, "samples", seeds))):
                notes.append(f"This model is shown on {samples} samples, so the rest repeat them.")
            if not chain:
                notes.append("These are unbent; choose a bend above, load one, or train one.")
            run.show(
                pictures=[studio.picture(f"seed {seed + i}", made[i]) for i in range(count)],
                saves=[studio.picture("Save the sheet", made[-1])],
                notes=notes,
                command=bench.command(subject, "render", files, **flags) if chain else None,
            )
            studio.order_thumbnails(subject)

        title = f"Pictures with {chain_name(chain)}"
        return Order("sheet", title, values, key | {"count": count}, task, preview=True)

    def loop(self, values: w.Values) -> Order:
        studio, bench, subject = self._studio, self._studio.bench, values["subject"]
        chain, strength, key = self._played(values)
        if not chain:
            raise InputError(NO_BEND)
        seconds = w.amount("Seconds", values["seconds"], SECONDS, 0.1, LONGEST_LOOP)
        options: w.Values = {"seconds": seconds, "seed": key["seed"], "strength": strength}
        options["prompt"] = values["prompt"] if subject in DIFFUSION else None
        if subject in DIFFUSION and not options["prompt"].strip():
            raise InputError("The loop's prompt is empty; say what to draw.")
        ending = "gif" if values["ending"] == "gif" else "mp4"

        def task(run: Run) -> None:
            bend, file = chain[0].file, run.folder / f"{run.job.id}.{ending}"
            if len(chain) > 1:  # several files would morph into each other
                chained(chain).save(bend := str(run.folder / "chain.safetensors"))
            if not file.exists():
                animate(bench.models[subject], bend, file, **options, **bench.sampling(subject))
            out = Path("out", file.name)
            run.show(
                video=studio.link(file),
                poster=studio.link(small_copy(file)),
                saves=[studio.picture("Save the loop", file)],
                command=bench.command(subject, "animate", [bend], **options, out=out),
            )

        title = f"Loop of {chain_name(chain)}"
        return Order("loop", title, values, key | options | {"ending": ending}, task)
