"""Reading a pathologist's drawing: QuPath's GeoJSON, ASAP's XML or ImageScope's XML."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity
from shapely.errors import ShapelyError
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from slidemix.errors import InputError
from slidemix.text import tidy

SUFFIXES = (".geojson", ".json", ".xml")
UNCLASSIFIED = "Unclassified"
ASAP_AREAS = ("polygon", "rectangle", "spline")
IMAGESCOPE_FREEHAND, IMAGESCOPE_RECTANGLE, IMAGESCOPE_ELLIPSE = "0", "1", "2"

Shapes = Iterator[tuple[Any, BaseGeometry]]


def read_regions(path: Path, bounds_origin: tuple[float, float] = (0, 0)) -> dict[str, BaseGeometry]:
    """Each class's area, as a polygon or multipolygon in level-0 pixels. Points and lines have none, and are left out.

    QuPath counts from the corner of the slide's bounds, which is `bounds_origin`; the other two count from 0.
    """
    drawn = defaultdict(list)
    try:
        content = path.read_bytes()
        shapes = _xml(content) if path.suffix.lower() == ".xml" else _qupath(json.loads(content), bounds_origin)
        for name, area in shapes:
            if area.area:
                drawn[tidy(str(name or "")) or UNCLASSIFIED].append(area)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError, ShapelyError) as error:
        raise InputError(
            f"{path.name} cannot be read as QuPath GeoJSON, ASAP XML or ImageScope XML ({error}). Export it again"
        ) from error
    return {name: shapely.union_all(areas) for name, areas in drawn.items()}


def _area(outline: BaseGeometry) -> BaseGeometry:
    """All that an outline encloses, though a hand-drawn one crosses itself."""
    parts = shapely.get_parts(shapely.make_valid(outline, method="structure", keep_collapsed=False))
    return shapely.union_all([part for part in parts if part.area])


def _qupath(content: Any, origin: tuple[float, float]) -> Shapes:
    features = content if isinstance(content, list) else content.get("features", [content])
    kinds = [_object_type(feature) for feature in features]
    for feature, kind in zip(features, kinds, strict=True):
        # Cells and tiles are exported along with the annotations that they were found in.
        if (kind == "annotation" or "annotation" not in kinds) and (geometry := feature.get("geometry", feature)):
            properties = feature.get("properties") or {}
            name = properties.get("classification") or properties.get("name")
            if isinstance(name, dict):
                name = name.get("name") or ": ".join(name.get("names", ()))
            yield name, affinity.translate(_area(shape(geometry)), *origin)


def _object_type(feature: Any) -> str:
    properties = feature.get("properties") or {}
    return properties.get("objectType") or properties.get("object_type") or "annotation"


def _xml(content: bytes) -> Shapes:
    root = ElementTree.fromstring(content)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root element is {root.tag}")
    return _asap(root) if root.tag == "ASAP_Annotations" else _imagescope(root)


def _points(elements: list[ElementTree.Element]) -> list[tuple[float, ...]]:
    """Both programs write decimal commas where the computer's language does."""
    return [tuple(float(point.attrib[axis].replace(",", ".")) for axis in "XY") for point in elements]


def _asap(root: ElementTree.Element) -> Shapes:
    for annotation in root.iter("Annotation"):
        points = _points(sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
        if annotation.get("Type", "Polygon").lower() in ASAP_AREAS and len(points) > 2:
            group = annotation.get("PartOfGroup")
            yield None if group == "None" else group, _area(shapely.Polygon(points))


def _imagescope(root: ElementTree.Element) -> Shapes:
    """A region's class is its layer's name, or else its own text. The negative pen cuts holes in its layer."""
    for layer in root.iter("Annotation"):
        areas = [(region, _imagescope_area(region)) for region in layer.iter("Region")]
        holes = shapely.union_all([area for region, area in areas if region.get("NegativeROA") == "1"])
        for region, area in areas:
            if region.get("NegativeROA") != "1":
                # A region drawn inside a hole is an island, and stays.
                cut = [hole for hole in shapely.get_parts(holes) if not hole.contains(area)]
                yield layer.get("Name") or region.get("Text"), area.difference(shapely.union_all(cut))


def _imagescope_area(region: ElementTree.Element) -> BaseGeometry:
    points, kind = _points(list(region.iter("Vertex"))), region.get("Type", IMAGESCOPE_FREEHAND)
    if kind in (IMAGESCOPE_RECTANGLE, IMAGESCOPE_ELLIPSE) and len(points) == 2:  # two opposite corners
        (x0, y0), (x1, y1) = points
        if kind == IMAGESCOPE_RECTANGLE:
            return _area(shapely.box(x0, y0, x1, y1))
        circle = shapely.Point((x0 + x1) / 2, (y0 + y1) / 2).buffer(1, quad_segs=32)
        return affinity.scale(circle, abs(x1 - x0) / 2, abs(y1 - y0) / 2)
    is_area = kind in (IMAGESCOPE_FREEHAND, IMAGESCOPE_RECTANGLE, IMAGESCOPE_ELLIPSE) and len(points) > 2
    return _area(shapely.Polygon(points)) if is_area else shapely.Polygon()


def mostly_inside(area: BaseGeometry, corners: np.ndarray, tile: tuple[float, float]) -> np.ndarray:
    """For each tile, whether more than half of it lies in `area`."""
    area = shapely.simplify(area, min(tile) / 500)  # a wand leaves a vertex at every pixel
    shapely.prepare(area)
    tiles = shapely.box(*corners.T, *(corners + tile).T)
    inside = shapely.contains(area, tiles)
    on_edge = shapely.intersects(area, tiles) & ~inside
    inside[on_edge] = shapely.area(shapely.intersection(tiles[on_edge], area)) > tile[0] * tile[1] / 2
    return inside
