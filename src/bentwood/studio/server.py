"""Build the page, and serve it on this machine alone."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from bentwood.core.errors import InputError, check_whole
from bentwood.evaluation.study.server import HOSTS
from bentwood.studio.bench import Bench
from bentwood.studio.bend_page import BendPage
from bentwood.studio.guide_page import GuidePage
from bentwood.studio.tab import Tab

LARGEST_UPLOAD = "512mb"
HOUR = 3600


def _page(bench: Bench) -> gr.Blocks:
    with gr.Blocks(
        analytics_enabled=False, title="bentwood studio", delete_cache=(HOUR, 24 * HOUR)
    ) as page:
        gr.Markdown("## bentwood studio")
        tab = gr.State()
        page.load(lambda: Tab(bench), outputs=tab)
        with gr.Tab("Guide"):
            GuidePage(bench, tab)
        with gr.Tab("Bend"):
            BendPage(bench, tab)
    return page.queue(default_concurrency_limit=None, api_open=False)


@contextmanager
def serving(bench: Bench, port: int) -> Iterator[str]:
    """Yields the page's address. Nothing is served but from a temporary folder of its own."""
    check_whole("port", port, 0, 65535)
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]  # they were set for other pages, and some would open this one up
    with tempfile.TemporaryDirectory(prefix="bentwood-") as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        page = _page(bench)
        # Another site can point its own name at this machine.
        guard = Middleware(TrustedHostMiddleware, allowed_hosts=HOSTS)
        try:
            _, address, _ = page.launch(
                server_name=HOSTS[0],
                server_port=port or None,
                share=False,
                ssr_mode=False,
                run_history=False,
                enable_monitoring=False,
                footer_links=[],
                max_file_size=LARGEST_UPLOAD,
                app_kwargs={"middleware": [guard]},
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css_paths=Path(__file__).with_name("page.css"),
                prevent_thread_lock=True,
                quiet=True,
            )
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}; choose another.") from error
        try:
            yield address
        finally:
            page.close(verbose=False)
