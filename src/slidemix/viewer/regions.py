"""A slide's drawn regions, as the page draws them."""

from typing import Any

import shapely
from shapely.geometry import mapping

from slidemix.explanations.slide_view import SlideView
from slidemix.features.drawn import Drawn
from slidemix.slides.regions import read_regions
from slidemix.viewer.cases import Listed


def drawing_of(case: Listed, view: SlideView) -> Drawn | None:
    """If its file is still there, and the view is in the same pixels."""
    bag = case.inputs.bag if case.inputs else []
    drawn = next((file.drawn for file in bag if file.id == view.id), None)
    return drawn if drawn and view.unit == "level0_px" and drawn.file.exists() else None


def outlines(drawn: Drawn) -> list[dict[str, Any]]:
    areas = read_regions(drawn.file, drawn.origin)
    return [
        {"type": "Feature", "geometry": mapping(shapely.simplify(areas[name], 1)), "properties": {"name": name}}
        for name in sorted(areas)
    ]
