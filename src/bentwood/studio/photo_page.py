"""The Photo & video tab."""

from contextlib import closing
from pathlib import Path
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError, InputError
from bentwood.media.clips import Clip
from bentwood.media.images import ENDINGS, LONGEST_SIDE, flattened, open_image, save_image
from bentwood.studio import widgets as w
from bentwood.studio.bench import IN_DECODER, PHOTOGRAPHS
from bentwood.studio.bend_page import STRONGEST
from bentwood.studio.studio import Studio
from bentwood.workflows.jobs import Order, Run
from bentwood.workflows.photographs import MOST_PIXELS
from bentwood.workflows.render import render_photo
from bentwood.workflows.shelf import NO_BEND, Shelved, readable
from bentwood.workflows.videos import bend_video

VIDEO_ENDINGS = ".avi .gif .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .webm .wmv".split()
SCALES = 0.5, 2


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_ENDINGS


def _first_image(file: Path) -> Any:
    if not _is_video(file):
        return open_image(file, most_pixels=MOST_PIXELS)
    with closing(iter(Clip(file))) as frames:  # type: ignore[type-var]
        return next(frames).image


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
            _first_image(file)
            ending = file.suffix.lower()
            known = ending if ending in (*ENDINGS, *VIDEO_ENDINGS) else ".image"
            return self._studio.shelf.take("uploads", file, known)

        try:
            return [w.answer(None), self._studio.uploaded(upload, checked).name]
        except BentwoodError as error:
            return [w.refusal(None, error), gr.skip()]

    def _read(self, values: w.Values) -> tuple[Path, Shelved, str, w.Values, w.Values]:
        """The file, its bend, that bend's subject, the dials, and all that decides the result."""
        studio = self._studio
        if not (source := studio.sample.with_name(Path(values["source"]).name)).is_file():
            raise InputError("That file is no longer here; choose a photograph or a video.")
        if not (found := studio.shelf.chosen(values["bend"], PHOTOGRAPHS, IN_DECODER)):
            raise InputError(NO_BEND)
        dials = {"strength": w.amount("Strength", values["strength"], 1, 0, STRONGEST)}
        dials["scale"] = w.amount("Scale", values["scale"], 1, *SCALES)
        subject = found[0].subjects[-1]
        key = {"source": source.name, "bend": found[0].checksum, **dials}
        return source, found[0], subject, dials, key | {"model": studio.bench.stamps[subject]}

    def photograph(self, values: w.Values) -> Order:
        studio, bench = self._studio, self._studio.bench
        source, shelved, subject, dials, key = self._read(values)

        def task(run: Run) -> None:
            run.advance(0, "Bending")
            before, photo, notes = _first_image(source), source, []
            if is_video := _is_video(source):
                save_image(before, photo := run.folder / "first-frame.png", {})
                notes = ["This is its first frame. When you like it, press Bend the whole video."]
            made = {"bends": [shelved.file], "strength": dials["strength"]}
            bend = shelved.bend.adjusted(dials["strength"])
            file = render_photo(bench.models[subject], bend, photo, None, run.folder, made)
            if not (small := source.with_suffix(".small.png")).exists():
                before.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                save_image(flattened(before, "white"), small, {})
            flags = {"photo": photo, "strength": dials["strength"]}
            run.show(
                pictures=[studio.picture("Before", small), studio.picture("Bent", file)],
                saves=[studio.picture("Save the picture", file)],
                notes=notes,
                is_frame=is_video,
                command=bench.command(subject, "render", [shelved.file], **flags),
            )
            studio.order_thumbnails(PHOTOGRAPHS)
            studio.order_thumbnails(IN_DECODER)

        return Order(
            "photo", f"Photograph {readable(source)}, with {shelved.name}", values, key, task
        )

    def video(self, values: w.Values) -> Order:
        studio, bench = self._studio, self._studio.bench
        source, shelved, subject, dials, key = self._read(values)
        if not _is_video(source):
            raise InputError("This is a photograph; choose a video first.")

        def task(run: Run) -> None:
            if not (file := run.folder / f"{run.job.id}.mp4").exists():
                bend_video(bench.models[subject], shelved.bend, source, file, dials["strength"])
            flags = {"strength": dials["strength"], "out": Path("out", file.name)}
            run.show(
                video=studio.link(file),
                saves=[studio.picture("Save the video", file)],
                command=bench.command(subject, "video", [source, shelved.file], **flags),
            )

        return Order("video", f"Video {readable(source)}, with {shelved.name}", values, key, task)
