"""Serve the page on this machine alone."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from bentwood.core.errors import InputError, check_whole
from bentwood.evaluation.study.server import HOSTS
from bentwood.studio.news import news
from bentwood.studio.page import Page
from bentwood.studio.studio import Studio

LARGEST_UPLOAD = "2gb"
WEB = Path(__file__).with_name("web")
SCRIPTS = "studio.js", "views.js", "pickers.js", "objects.js"


def _routes(studio: Studio) -> list[BaseRoute]:
    """The studio's folder is served under a name that no other site can guess."""
    files = f"/studio/{secrets.token_urlsafe()}"

    def tell(request: Request) -> Response:
        seen, shown = request.query_params.get("seen"), request.query_params.getlist("job")
        content = json.dumps(news(studio, seen, shown) | {"files": files})  # ASCII holds any text
        return Response(content, media_type="application/json")

    return [Route("/studio/news", tell), Mount(files, StaticFiles(directory=studio.folder))]


@contextmanager
def serving(studio: Studio, port: int) -> Iterator[str]:
    """Yields the page's address."""
    check_whole("port", port, 0, 65535)
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]  # they were set for other pages, and some would open this one up
    with tempfile.TemporaryDirectory(prefix="bentwood-") as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        page = Page(studio).blocks
        # Another site can point its own name at this machine.
        guard = Middleware(TrustedHostMiddleware, allowed_hosts=HOSTS)
        scripts = "\n".join((WEB / name).read_text("utf-8") for name in SCRIPTS)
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
                app_kwargs={"middleware": [guard], "routes": _routes(studio)},
                theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                head=f"<style>{(WEB / 'page.css').read_text('utf-8')}</style>"
                f"<script>(() => {{\n{scripts}\n}})()</script>",
                prevent_thread_lock=True,
                quiet=True,
            )
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}; choose another.") from error
        try:
            yield address
        finally:
            studio.jobs.close()  # it ends the requests that wait for news
            page.close(verbose=False)
