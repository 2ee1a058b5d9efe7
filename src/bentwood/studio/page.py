"""The tabs, and what passes between them."""

from functools import partial
from typing import Any

import gradio as gr

from bentwood.core.errors import BentwoodError
from bentwood.studio import widgets as w
from bentwood.studio.bench import IN_DECODER, PHOTOGRAPHS
from bentwood.studio.bend_page import PLAYED, BendPage
from bentwood.studio.guide_page import GuidePage
from bentwood.studio.photo_page import PhotoPage
from bentwood.studio.studio import Studio
from bentwood.studio.train_page import TrainPage

HOUR = 3600
HEADER = """<header><h1>bentwood <span>studio</span></h1>
<p>Steer an image generator from the inside.</p></header>"""
ABOUT = {
    "Guide": "Keep a prompt's objects apart, so that each gets its own colour, place and LoRA.",
    "Bend": "A bend is a small module between two layers of a model. Choose one, or chain several.",
    "Train": "Train a bend toward a material or a style. It goes on if you close this page.",
    "Photo & video": "Turn your own photograph or video into another material.",
    "Work": "All that the studio is doing and has done. It outlasts this page, and a restart.",
}


def _tab(name: str) -> gr.Tab:
    with gr.Tab(name) as tab:
        w.text(f"<p class='about'>{ABOUT[name]}</p>")
    return tab


class Page:
    def __init__(self, studio: Studio) -> None:
        self._studio = studio
        options = {"analytics_enabled": False, "delete_cache": (HOUR, HOUR)}
        with w.UnqueuedBlocks(title="bentwood studio", **options) as self.blocks:
            w.text(HEADER)
            with _tab("Guide"):
                GuidePage(studio)
            with _tab("Bend"):
                self._bend = bend = BendPage(studio)
            with _tab("Train") as tab:
                self._train = train = TrainPage(studio, tab)
            with _tab("Photo & video"):
                photo = PhotoPage(studio)
            with _tab("Work"):
                w.view(studio, "work", "work")

            given = [bend.form.fields["chain"], train.form.fields["layers"]]
            for page in (bend, photo):
                changed = [page.message, *page.dials, train.form.view, *train.form.fields.values()]
                load = partial(self._load, page)
                page.form.after(page.load.upload(load, [page.load, *given], changed, **w.DIRECT))

    def _load(
        self, page: BendPage | PhotoPage, upload: str, chain: list[str], layers: w.Values
    ) -> dict[Any, Any]:
        """Shelve a bend, and choose it if it fits this tab. An unfinished one is set to train."""
        try:
            shelved = self._studio.uploaded(upload, self._studio.shelf.take_bend)
        except BentwoodError as error:
            return {page.message: w.refusal(None, error)}
        self._studio.jobs.touch()
        changes, subject, note = {}, shelved.subjects[0], f"Loaded {shelved.name!r}."
        if page is self._bend and subject in PLAYED:
            changes = dict(zip(page.dials, self._bend.showing(shelved, chain), strict=True))
        elif page is not self._bend and subject in (IN_DECODER, PHOTOGRAPHS):
            changes = dict(zip(page.dials, ([shelved.file], 1), strict=True))
        else:
            note += f" It is in the {'Bend' if subject in PLAYED else 'Photo & video'} tab."
        if shelved.is_unfinished:
            form, values = self._train.form, self._train.values_of(shelved, layers)
            changes |= dict(zip(form.fields.values(), values, strict=True))
            changes[form.view] = w.answer(None)
            note += f" It has {shelved.detail}; press Train in the Train tab to go on."
        return changes | {page.message: w.answer(None, note=note)}
