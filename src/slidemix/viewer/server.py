"""A local web server that answers only those who hold its secret link.

The standard library's server is enough for one person on loopback, and needs no event loop in a notebook.
"""

import re
import secrets
import threading
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from slidemix.errors import InputError, SlidemixError
from slidemix.viewer.cases import Cases

POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"


class Viewer(ThreadingHTTPServer):
    """Serving from the moment it is made, until `close`."""

    def __init__(self, cases: Cases, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise SlidemixError(f"Cannot listen on port {port} ({error}). Choose another --port.") from error
        self.cases = cases
        self.secret = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"
        self._private = TemporaryDirectory()
        self._thread = threading.Thread(target=self.serve_forever, daemon=True)
        self._thread.start()

    def open_in_browser(self) -> None:
        """By way of a file that only this user can read: others could see the link among a process's arguments."""
        page = Path(self._private.name, "slidemix.html")
        page.write_text(f'<meta http-equiv="refresh" content="0; url={self.url}">', encoding="utf-8")
        webbrowser.open(page.as_uri())

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._private.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        # A page elsewhere can point its own name at this machine; its requests then carry that name.
        is_local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", self.headers.get("Host", ""))
        secret, slash, path = self.path[1:].partition("/")
        if not (is_local and slash and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            return self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole link that `slidemix view` printed")
        try:
            content_type, body = self.server.cases.reply(slash + path)
        except (LookupError, InputError):
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Cache-Control", "no-store")
        with suppress(ConnectionError):  # the page has moved on
            self.end_headers()
            self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet: a pan makes dozens of requests."""
