"""What the viewer's page may ask for. Addresses hold positions in its lists, never paths."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from slidemix.errors import SlidemixError
from slidemix.explanations.explanation import SUMMARY, Explanation, current_explanations
from slidemix.explanations.pictures import colour_scale, headline, shown_layers
from slidemix.files import read_json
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
        found = [(read_json(path / SUMMARY), path) for path in current_explanations(folder).values()]
        if not found:
            raise SlidemixError(
                f"{folder} has no explanations from a run as it now is. Give a run, or the --out of "
                "`slidemix explain`; if the run was trained again, explain again."
            )
        self._found = sorted(found, key=lambda pair: natural_order(pair[0]["id"]))
        self._explanation = lru_cache(4)(lambda case: Explanation.load(self._found[case][1]))
        self._slide = lru_cache(4)(open_slide)

    def listing(self) -> Reply:
        return _json([{"id": summary["id"], "prediction": summary["prediction"]} for summary, _ in self._found])

    def case(self, case: int) -> Reply:
        explanation = self._explanation(case)
        first = [layer.column for layer in shown_layers(explanation)]
        layers = sorted(explanation.layers(), key=lambda layer: [*first, layer.column].index(layer.column))
        views = [
            view.model_dump(include={"id", "start", "stop", "tile", "bounds"})
            | {
                "slide": bool(view.slide and view.slide.exists()),
                "cells": bool(view.cells and view.cells.exists()),
                "thumbnail": bool(view.tile and view.thumbnail()),
            }
            for view in explanation.summary.views
        ]
        return _json(
            {
                "headline": headline(explanation),
                "heldOut": explanation.summary.held_out,
                "models": explanation.summary.models,
                "scenes": views,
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

    def thumbnail(self, case: int, view: int) -> Reply:
        return _jpeg(self._explanation(case).summary.views[view].thumbnail())

    def instance(self, case: int, row: int) -> Reply:
        explanation = self._explanation(case)
        return _jpeg(explanation.picture(row) if row < len(explanation.instances) else None)

    def tile(self, case: int, view: int, zoom: int, column: int, row: int) -> Reply:
        """At `zoom`, a pixel covers 2**zoom of level 0."""
        path = self._explanation(case).summary.views[view].slide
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
            return f"{content_type}; charset=utf-8", (files("slidemix.viewer") / "page" / name).read_bytes()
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
