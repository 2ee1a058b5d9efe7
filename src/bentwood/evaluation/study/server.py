"""Serve a study's page on this machine alone."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from bentwood.core.errors import BentwoodError, InputError, check_whole
from bentwood.evaluation.study.study import Study
from bentwood.evaluation.templates import pages

HOSTS = ("127.0.0.1", "localhost")
LONGEST_BODY = 4096


class StudyServer(ThreadingHTTPServer):
    def __init__(self, study: Study, port: int) -> None:
        check_whole("port", port, 0, 65535)
        try:
            super().__init__((HOSTS[0], port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}; choose another."
            ) from error
        self.study, self.url = study, f"http://{HOSTS[0]}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: StudyServer
    timeout = 30

    def log_message(self, *_: Any) -> None:
        pass

    def _body(self) -> dict[str, Any]:
        """Another site's page can post a form here, but not JSON."""
        length = int(self.headers.get("Content-Length", 0))
        if self.headers.get_content_type() != "application/json" or not 0 < length <= LONGEST_BODY:
            raise ValueError
        return dict(json.loads(self.rfile.read(length)))

    def _answer(self) -> tuple[int, str, bytes]:
        study, address = self.server.study, urlsplit(self.path)
        # Another site can point its own name at this machine.
        if urlsplit(f"//{self.headers.get('Host', '')}").hostname not in HOSTS:
            return 403, "text/plain", f"Open {self.server.url} instead.".encode()
        given = self._body() if self.command == "POST" else dict(parse_qsl(address.query))
        rater, pair = given.get("rater"), given.get("pair")
        match self.command, address.path:
            case "GET", "/":
                return 200, "text/html", pages.get_template("study.html").render().encode()
            case "GET", "/picture":
                return 200, "image/png", study.image(rater, pair, given.get("side"))
            case "GET", "/pair":
                number = int(given["number"]) if "number" in given else None
                return 200, "application/json", json.dumps(study.view(rater, number)).encode()
            case "POST", "/vote":
                study.vote(rater, pair, given.get("choice"))
                return 200, "application/json", b"{}"
        return 404, "text/plain", b"There is no such page."

    def do_GET(self) -> None:
        try:
            status, kind, content = self._answer()
        except BentwoodError as error:
            status, kind, content = 400, "text/plain", str(error).encode(errors="replace")
        except (TypeError, ValueError):
            status, kind, content = 400, "text/plain", b"That request is not understood."
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8" if "text" in kind else kind)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("X-Frame-Options", "DENY")
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET
