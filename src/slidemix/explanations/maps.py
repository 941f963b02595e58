"""Putting tile scores where the tiles are: on a raster, and in GeoJSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Bounds = tuple[float, float, float, float]  # x, y, width, height


def rasterise(
    values: np.ndarray, coords: np.ndarray, tile: tuple[float, float], bounds: Bounds, size: tuple[int, int]
) -> np.ndarray:
    """H × W over `bounds`: the mean of the tiles that cover each pixel, NaN where none does."""
    scale = np.array(size) / bounds[2:]
    starts = np.clip(np.round((coords - bounds[:2]) * scale).astype(int), 0, np.array(size) - 1)
    ends = np.clip(np.round((coords - bounds[:2] + tile) * scale).astype(int), starts + 1, size)

    def painted(amounts: np.ndarray) -> np.ndarray:
        corners = np.zeros((size[1] + 1, size[0] + 1))
        for rows, columns, sign in ((starts, starts, 1), (starts, ends, -1), (ends, starts, -1), (ends, ends, 1)):
            np.add.at(corners, (rows[:, 1], columns[:, 0]), sign * amounts)
        return corners.cumsum(0).cumsum(1)[:-1, :-1]

    counts = painted(np.ones(len(values)))
    return np.where(counts > 0.5, painted(values.astype(float)) / np.maximum(counts, 1), np.nan)


def geojson(
    scores: Mapping[str, np.ndarray], coords: np.ndarray, tile: tuple[float, float], origin: tuple[float, float]
) -> dict[str, Any]:
    """Tiles for QuPath, which counts from `origin`, the corner of the scanned part."""
    features = []
    for (x, y), values in zip((coords - origin).tolist(), np.column_stack(list(scores.values())).tolist(), strict=True):
        right, bottom = x + tile[0], y + tile[1]
        features.append(
            {
                "type": "Feature",
                "geometry": {
                    "type": "Polygon",
                    "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]],
                },
                "properties": {"objectType": "tile", "measurements": dict(zip(scores, values, strict=True))},
            }
        )
    return {"type": "FeatureCollection", "features": features}
