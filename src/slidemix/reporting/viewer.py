"""A local web server for a folder's explanations. Addresses hold positions in its lists, never paths."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from slidemix.errors import InputError, SlidemixError
from slidemix.evidence.explanation import SUMMARY, Explanation
from slidemix.files import read_json
from slidemix.reporting.case_pictures import colour_scale, headline, shown_layers
from slidemix.slides.opening import open_slide
from slidemix.slides.reader import Region
from slidemix.text import natural_order

TILE_PX = 512
Reply = tuple[str, bytes]  # content type, body

ASSETS = {
    "": ("viewer.html", "text/html"),
    "viewer.js": ("viewer.js", "text/javascript"),
    "viewer.css": ("viewer.css", "text/css"),
}
POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"


def _json(content: Any) -> Reply:
    return "application/json", json.dumps(content).encode()


def _jpeg(picture: Image.Image | None) -> Reply:
    if picture is None:
        raise LookupError
    encoded = BytesIO()
    picture.save(encoded, "JPEG", quality=88)
    return "image/jpeg", encoded.getvalue()


class Cases:
    """What the viewer may ask for."""

    def __init__(self, folder: Path) -> None:
        found = [(read_json(path), path.parent) for path in folder.glob(f"explanations/*/{SUMMARY}")]
        self._found = sorted(found, key=lambda pair: natural_order(pair[0]["id"]))
        self._explanation = lru_cache(4)(lambda case: Explanation.load(self._found[case][1]))
        self._slide = lru_cache(4)(open_slide)

    def __len__(self) -> int:
        return len(self._found)

    def listing(self) -> Reply:
        return _json([{"id": summary["id"], "prediction": summary["prediction"]} for summary, _ in self._found])

    def case(self, case: int) -> Reply:
        explanation = self._explanation(case)
        first = [layer.column for layer in shown_layers(explanation)]
        layers = sorted(explanation.layers(), key=lambda layer: [*first, layer.column].index(layer.column))
        scenes = [
            scene.model_dump(include={"id", "start", "stop", "tile", "bounds"})
            | {
                "slide": bool(scene.slide and scene.slide.exists()),
                "cells": bool(scene.cells and scene.cells.exists()),
                "thumbnail": bool(scene.tile and scene.thumbnail()),
            }
            for scene in explanation.summary.scenes
        ]
        return _json(
            {
                "headline": headline(explanation),
                "heldOut": explanation.summary.held_out,
                "models": explanation.summary.models,
                "scenes": scenes,
                **{name: explanation.instances[name].fillna(0).tolist() for name in ("source", "x", "y")},
                "layers": [
                    {
                        "title": layer.title,
                        "low": layer.low,
                        "high": layer.high,
                        "values": [float(f"{value:.4g}") for value in layer.values],
                        "colours": colour_scale(layer)
                        .to_rgba(np.linspace(layer.low, layer.high, 64), bytes=True)[:, :3]
                        .tolist(),
                    }
                    for layer in layers
                ],
            }
        )

    def thumbnail(self, case: int, scene: int) -> Reply:
        return _jpeg(self._explanation(case).summary.scenes[scene].thumbnail())

    def instance(self, case: int, row: int) -> Reply:
        explanation = self._explanation(case)
        return _jpeg(explanation.picture(row) if row < len(explanation.instances) else None)

    def tile(self, case: int, scene: int, zoom: int, column: int, row: int) -> Reply:
        """At `zoom`, a pixel covers 2**zoom of level 0."""
        path = self._explanation(case).summary.scenes[scene].slide
        if path is None or zoom > 12:
            raise LookupError
        slide, side = self._slide(path), TILE_PX * 2**zoom
        bounds = slide.bounds
        width, height = min(side, bounds.width - column * side), min(side, bounds.height - row * side)
        if min(width, height) <= 0:
            raise LookupError
        return _jpeg(slide.overview(Region(bounds.x + column * side, bounds.y + row * side, width, height), 2**zoom))

    def reply(self, path: str) -> Reply:
        if path[1:] in ASSETS:
            name, content_type = ASSETS[path[1:]]
            return f"{content_type}; charset=utf-8", (files("slidemix.reporting") / "templates" / name).read_bytes()
        routes: dict[tuple[str, int], Callable[..., Reply]] = {
            ("cases", 0): self.listing,
            ("case", 1): self.case,
            ("thumbnail", 2): self.thumbnail,
            ("instance", 2): self.instance,
            ("tile", 5): self.tile,
        }
        if not re.fullmatch(r"/[a-z]+(/[0-9]{1,9})*", path):
            raise LookupError
        name, *numbers = path[1:].split("/")
        return routes[name, len(numbers)](*map(int, numbers))


class Viewer(ThreadingHTTPServer):
    """Serving from the moment it is made, until `close`."""

    def __init__(self, cases: Cases, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise SlidemixError(f"Cannot listen on port {port} ({error}). Choose another --port.") from error
        self.cases = cases
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._thread = threading.Thread(target=self.serve_forever, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        # A page elsewhere can point its own name at this machine; its requests then carry that name.
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, explain=f"Open {self.server.url}")
        try:
            content_type, body = self.server.cases.reply(self.path)
        except (LookupError, InputError):
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        with suppress(ConnectionError):  # the page has moved on
            self.end_headers()
            self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet: a pan makes dozens of requests."""
