"""The Photo & video tab."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr

from bentwood.bending.material import MaterialModule
from bentwood.core.errors import BentwoodError, InputError
from bentwood.media.images import ENDINGS, save_image
from bentwood.studio import widgets as w
from bentwood.studio.bench import IN_DECODER, PHOTOGRAPHS
from bentwood.studio.bend_page import STRONGEST
from bentwood.studio.stills import VIDEO_ENDINGS, first_image, is_video, small_copy
from bentwood.studio.studio import Studio
from bentwood.workflows.jobs import Order, Run
from bentwood.workflows.render import render_photo
from bentwood.workflows.shelf import NO_BEND, Shelved, readable
from bentwood.workflows.videos import bend_video

SCALES = 0.5, 2


class _Bending(NamedTuple):
    source: Path
    shelved: Shelved
    strength: float
    scale: float
    notes: list[str]

    @property
    def subject(self) -> str:
        return self.shelved.subjects[-1]

    @property
    def flags(self) -> w.Values:
        return {"strength": self.strength, "material_scale": self.scale}


class PhotoPage:
    """A video is tried on its first frame, and bent whole on request."""

    def __init__(self, studio: Studio) -> None:
        self._studio, shelf = studio, studio.shelf
        first = [each.file for each in shelf.chosen(shelf.bends, PHOTOGRAPHS)[:1]]
        with gr.Row(elem_classes="pair"):
            upload = w.uploader("Choose a photograph or a video", "upload", "primary")
            self.load = w.uploader("Load a bend file", "photo-load")
        self.message = w.widget("message", "photo-message")
        bend = w.widget("shelf", "photo-bend", first)
        with gr.Row():
            with gr.Column(scale=3):
                view = w.view(studio, "photo")
            with gr.Column(scale=2):
                strength = w.slider("Strength", 0, STRONGEST, "photo-strength", "0 is as it was.")
                scale = w.slider("Scale", *SCALES, "photo-scale", "The size of the material.")
                whole = w.button("Bend the whole video", "bend-video", "primary")
                video_view = w.view(studio, "video")
        source = gr.Textbox(studio.sample.name, visible="hidden")

        fields = {"source": source, "bend": bend, "strength": strength, "scale": scale}
        self.form = w.Form(studio, view, fields, self.photograph)
        taken = upload.upload(self.take, upload, [self.message, source], **w.DIRECT)
        self.form.on(bend.input, strength.input, scale.input)
        self.form.after(taken)
        self.video_form = w.Form(studio, video_view, fields, self.video, replaces=False)
        self.video_form.on(whole.click)
        self.form.after(self.video_form.opened)
        self.dials = [bend, strength]
        self.form.after(view.click(lambda given: ([given["bend"]], 1), view, self.dials, **w.RAW))

    def take(self, upload: str) -> list[Any]:
        def checked(file: Path) -> Path:
            first_image(file)
            ending = file.suffix.lower()
            known = ending if ending in (*ENDINGS, *VIDEO_ENDINGS) else ".image"
            return self._studio.shelf.take("uploads", file, known)

        try:
            return [w.answer(None), self._studio.uploaded(upload, checked).name]
        except BentwoodError as error:
            return [w.refusal(None, error), gr.skip()]

    def _read(self, values: w.Values) -> _Bending:
        studio = self._studio
        if not (source := studio.sample.with_name(Path(values["source"]).name)).is_file():
            raise InputError("That file is no longer here; choose a photograph or a video.")
        if not (found := studio.shelf.chosen(values["bend"], PHOTOGRAPHS, IN_DECODER)):
            raise InputError(NO_BEND)
        strength = w.amount("Strength", values["strength"], 1, 0, STRONGEST)
        scale = w.amount("Scale", values["scale"], 1, *SCALES)
        has_scale = any(isinstance(stage.edit, MaterialModule) for stage in found[0].bend.stages)
        notes = ["This bend is no material, so Scale does not change it."]
        notes *= not has_scale and scale != 1
        return _Bending(source, found[0], strength, scale if has_scale else 1.0, notes)

    def _order(self, kind: str, noun: str, values: w.Values, task: Callable[..., None]) -> Order:
        given = self._read(values)
        key = given.flags | {"source": given.source.name, "bend": given.shelved.checksum}
        key |= {"notes": given.notes, "model": self._studio.bench.stamps[given.subject]}
        title = f"{noun} {readable(given.source)}, as {given.shelved.name}"
        return Order(kind, title, values, key, partial(task, given))

    def photograph(self, values: w.Values) -> Order:
        return self._order("photo", "Photograph", values, self._bend_photograph)

    def video(self, values: w.Values) -> Order:
        if not is_video(Path(values["source"])):
            raise InputError("This is a photograph; choose a video first.")
        return self._order("video", "Video", values, self._bend_video)

    def _bend_photograph(self, given: _Bending, run: Run) -> None:
        studio, bench, bends = self._studio, self._studio.bench, [given.shelved.file]
        run.advance(0, "Bending")
        photo, notes = given.source, given.notes
        if is_frame := is_video(photo):
            save_image(first_image(photo), photo := run.folder / "first-frame.png", {})
            notes = [*notes, "This is its first frame. When you like it, bend the whole video."]
        made = {"bends": bends, "strength": given.strength, "scale": given.scale}
        made |= bench.loading(given.subject)
        bend = given.shelved.bend.scaled(given.scale).adjusted(given.strength)
        file = render_photo(bench.models[given.subject], bend, photo, None, run.folder, made)
        run.show(
            pictures=[
                studio.picture("Before", small_copy(given.source)),
                studio.picture("Bent", file),
            ],
            saves=[studio.picture("Save the picture", file)],
            notes=notes,
            is_frame=is_frame,
            command=bench.command(given.subject, "render", bends, photo=photo, **given.flags),
        )
        studio.order_thumbnails(PHOTOGRAPHS)
        if given.subject == IN_DECODER:
            studio.order_thumbnails(IN_DECODER)

    def _bend_video(self, given: _Bending, run: Run) -> None:
        studio, bench, shelved = self._studio, self._studio.bench, given.shelved
        if not (file := run.folder / f"{run.job.id}.mp4").exists():
            model = bench.models[given.subject]
            bend_video(model, shelved.bend, given.source, file, given.strength, scale=given.scale)
        flags = given.flags | {"out": Path("out", file.name)}
        run.show(
            video=studio.link(file),
            poster=studio.link(small_copy(file)),
            saves=[studio.picture("Save the video", file)],
            command=bench.command(given.subject, "video", [given.source, shelved.file], **flags),
        )
