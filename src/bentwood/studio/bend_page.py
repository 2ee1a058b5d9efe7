"""The Bend tab: choose and play bends, and put them to use."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from bentwood.bending.bend import load_bend
from bentwood.core.errors import InputError, check_whole
from bentwood.core.runs import result_name
from bentwood.media.images import open_image
from bentwood.models import BUILTIN
from bentwood.models.card import builtin_card
from bentwood.prompts.parser import parse
from bentwood.studio.bench import GENERATOR, SUBJECTS, Bench
from bentwood.studio.commands import command, generate_command
from bentwood.studio.guide_page import EXAMPLE, generate_for
from bentwood.studio.tab import Tab, served
from bentwood.studio.train_page import TrainPage
from bentwood.studio.widgets import image, line, remake, told, whole
from bentwood.workflows.animate import SECONDS, animate
from bentwood.workflows.photographs import MOST_PIXELS
from bentwood.workflows.render import render_photo, strength_sheet

MOST_SHOWN = 64


class BendPage:
    def __init__(self, bench: Bench, tab: gr.State) -> None:
        self._bench = bench
        with gr.Row():
            with gr.Column(scale=2):
                subject = gr.Radio(
                    SUBJECTS, value=GENERATOR, label="What to bend", elem_id="subject"
                )
                chain = gr.Dropdown(
                    [], multiselect=True, label="Bends, chained in this order", elem_id="chain"
                )
                strength = gr.Slider(0, 2, 1, step=0.05, label="Strength", elem_id="bend-strength")
                with gr.Row():
                    seed, count = whole("Seed", 0, "bend-seed"), whole("Pictures", 4, "count")
            with gr.Column(scale=3):
                sheet = image("Bent", "sheet", container=False)
                again = remake("bend-command")
                with gr.Row():
                    load = gr.UploadButton(
                        "Load a bend file", size="md", min_width=140, elem_id="load"
                    )
                    save = gr.Button("Save as one file", size="md", min_width=140, elem_id="save")
                saved = gr.File(label="The saved bend", visible=False, elem_id="saved")
        self._playing = [tab, subject, chain, strength, seed]
        with gr.Tab("Train"):
            TrainPage(bench, tab, subject, chain)
        with gr.Tab("Photograph"):
            self._photograph_tab()
        with gr.Tab("One object"):
            self._object_tab()
        with gr.Tab("Loop"):
            self._loop_tab()

        tab.change(self.offer, [tab, subject], chain, show_progress="hidden")
        subject.input(self.offer, [tab, subject], chain, show_progress="hidden")
        gr.on(
            [subject.change, chain.change, strength.change, seed.change, count.change, tab.change],
            self.play,
            [*self._playing, count],
            [sheet, again],
            show_progress="minimal",
            show_progress_on=sheet,
            trigger_mode="always_last",
        )
        load.upload(self.load, [tab, load], [subject, chain], show_progress="hidden")
        save.click(self.save, [tab, chain, strength], saved)

    def _photograph_tab(self) -> None:
        with gr.Row():
            with gr.Column(scale=2):
                gr.Markdown("This takes bends of the diffusion decoder.")
                upload = gr.UploadButton("Choose a photograph", variant="primary", elem_id="photo")
                button = gr.Button("Bend it again", elem_id="bend-photo")
            with gr.Column(scale=3):
                results = [image("Bent photograph", "bent-photo"), remake("photo-command")]
        tab, _, chain, strength, _ = self._playing
        stored = upload.upload(self.keep_photo, [tab, upload])
        for trigger in (stored.success, button.click):
            trigger(self.photograph, [tab, chain, strength], results)

    def _object_tab(self) -> None:
        builtin = self._bench.settings.model == BUILTIN
        text, _ = builtin_card().bend_demo[0] if builtin else EXAMPLE
        with gr.Row():
            with gr.Column(scale=2):
                gr.Markdown("This takes bends of the diffusion decoder or denoiser.")
                prompt = gr.Textbox(text, label="Prompt", elem_id="object-prompt")
                key = gr.Textbox(parse(text)[0].noun, label="The object to bend", elem_id="object")
                button = gr.Button("Draw", variant="primary", elem_id="bend-object")
            with gr.Column(scale=3):
                result = image("Bent object", "bent-object")
                results = [result, line("object-notes"), remake("object-command")]
        button.click(
            self.one_object, [*self._playing, prompt, key], results, show_progress_on=result
        )

    def _loop_tab(self) -> None:
        with gr.Row():
            with gr.Column(scale=2):
                seconds = gr.Number(SECONDS, label="Seconds", elem_id="seconds")
                ending = gr.Radio(["mp4", "gif"], value="mp4", label="Format", elem_id="ending")
                prompt = gr.Textbox(label="Prompt, for a diffusion model", elem_id="loop-prompt")
                button = gr.Button("Export", variant="primary", elem_id="export")
            with gr.Column(scale=3):
                video = gr.Video(
                    label="Loop",
                    autoplay=True,
                    loop=True,
                    interactive=False,
                    buttons=["download"],
                    elem_id="mp4",
                )
                results = [video, image("Loop", "gif", visible=False), remake("loop-command")]
        button.click(self.loop, [*self._playing, seconds, ending, prompt], results)

    def offer(self, tab: Tab, subject: str) -> gr.Dropdown:
        choices = tab.choices(subject)
        return gr.Dropdown(choices, value=[file for _, file in choices[:1]])

    @told()
    def play(
        self,
        tab: Tab,
        subject: str,
        files: list[str],
        strength: float,
        seed: int | None,
        count: int | None,
    ) -> tuple[Any, str]:
        bench, seed, count = self._bench, seed or 0, count or 1
        check_whole("The number of pictures", count, 1, MOST_SHOWN)
        files = [f for f in files if tab.bends[f][0] == subject]  # it may have just changed
        with bench.lock:
            bend = tab.chain(files) if files else None
            sheet = strength_sheet(
                bench.network(subject), bend, range(seed, seed + count), [strength]
            )
        flags = bench.flags(subject) | {"strength": strength, "sweep": 1}
        flags |= {"seed": seed, "count": count}
        return sheet, command("bend render", files, **flags) if files else ""

    @told()
    def load(self, tab: Tab, upload: str) -> tuple[str, gr.Dropdown]:
        file = tab.keep(upload, lambda path: self._bench.subject_of(load_bend(path)))
        subject = tab.add(file)
        return subject, gr.Dropdown(tab.choices(subject), value=[str(file)])

    @told()
    def save(self, tab: Tab, files: list[str], strength: float) -> gr.File:
        return gr.File(served(tab.saved(files, strength)), visible=True)

    @told()
    def keep_photo(self, tab: Tab, upload: str) -> None:
        tab.photo = tab.keep(upload, partial(open_image, most_pixels=MOST_PIXELS))

    @told()
    def photograph(self, tab: Tab, files: list[str], strength: float) -> tuple[str, str]:
        bench, bend = self._bench, tab.chain(files).adjusted(strength)
        if tab.photo is None:
            raise InputError("There is no photograph yet; choose one.")
        made = {"bends": files, "strength": strength}
        with bench.lock:
            file = render_photo(bench.pipe, bend, tab.photo, None, tab.folder, made)
        flags = {"model": bench.settings.model, "photo": tab.photo, "strength": strength}
        return served(file), command("bend render", files, **flags)

    @told()
    def one_object(
        self,
        tab: Tab,
        subject: str,
        files: list[str],
        strength: float,
        seed: int | None,
        prompt: str,
        key: str,
    ) -> tuple[str, str, str]:
        if subject == GENERATOR:
            raise InputError("Only a diffusion model knows its objects; choose its decoder above.")
        bends = {key: str(tab.saved(files, strength))}
        settings = replace(self._bench.settings, prompt=prompt, seed=seed or 0, bends=bends)
        result = generate_for(self._bench, tab, settings, sheets=False)
        return served(result.files[0]), " ".join(result.notes), generate_command(settings)

    @told()
    def loop(
        self,
        tab: Tab,
        subject: str,
        files: list[str],
        strength: float,
        seed: int | None,
        seconds: float | None,
        ending: str,
        prompt: str,
    ) -> tuple[gr.Video, gr.Image, str]:
        bench, chain = self._bench, tab.saved(files, strength)
        options: dict[str, Any] = {"seconds": seconds, "seed": seed or 0}
        options["prompt"] = None if subject == GENERATOR else prompt
        sampling = {} if subject == GENERATOR else bench.settings.sampling
        file = tab.folder / f"{result_name(chain.stem, options)}.{ending}"
        if not file.exists():
            with bench.lock:
                given = options | sampling | {"on_frame": gr.Progress()}
                animate(bench.model(subject), load_bend(chain), file, **given)
        flags = bench.flags(subject) | options
        video, gif = (served(file) if ending == kind else None for kind in ("mp4", "gif"))
        remade = command("bend animate", [chain], **flags, out=Path("out", file.name))
        return gr.Video(video, visible=bool(video)), gr.Image(gif, visible=bool(gif)), remade
