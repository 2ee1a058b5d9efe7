"""Start the studio, and use it as a person does."""

import io
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect

PATIENCE = 240_000  # ms


@contextmanager
def serving(folder, *words):
    """Run a command that prints its page's address, and yield that."""
    command = [sys.executable, "-m", "bentwood", *map(str, words)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)


def studio(folder, *options):
    return serving(folder, "studio", "--no-browser", *options)


class Visit:
    """One tab. Parts of the page go by their ids."""

    def __init__(self, page, address, tab="Guide"):
        self.page = page
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        page.goto(address)
        self.source("guided")
        if tab != "Guide":
            self.tab(tab)
            self.source("sheet")
            page.locator("#maps img").first.wait_for()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()

    def field(self, name):
        return self.page.locator(f"#{name} :is(textarea, input)").first

    def text(self, name):
        return self.field(name).input_value()

    def click(self, name):
        self.page.locator(f"#{name}").click()

    def choose(self, name, option):
        self.page.locator(f"#{name}").get_by_label(option, exact=True).check()

    def upload(self, name, file):
        with self.page.expect_file_chooser() as chooser:
            self.click(name)
        chooser.value.set_files(file)

    def source(self, name):
        return self.page.locator(f"#{name} :is(img, video)").first.get_attribute("src")

    def content(self, name):
        return self.page.request.get(self.source(name)).body()

    def pixels(self, name):
        return np.asarray(Image.open(io.BytesIO(self.content(name))))

    @contextmanager
    def redrawing(self, name):
        """Wait for the block's actions to put another picture there."""
        shown = f"document.querySelector('#{name} :is(img, video)')"
        before = self.page.evaluate(f"{shown}?.src")
        yield
        changed = f"old => {shown}?.src && {shown}.src != old && {shown}.complete !== false"
        self.page.wait_for_function(changed, arg=before)

    def error(self):
        """The text of the newest message, which is then dismissed."""
        toast = self.page.locator(".toast-body.error").first
        text = toast.locator(".toast-message-text").first.inner_text()
        toast.locator(".toast-close").click()
        expect(toast).to_have_count(0)
        return text
