"""Pictures of each cluster, from as many patients as it has."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from PIL import Image

from slidemix.atlas.survey import GALLERY_TILES, SurveyedFile
from slidemix.core.errors import InputError

SIDE_PX = 224


@dataclass(frozen=True)
class Example:
    """One captioned tile or cell of a gallery."""

    caption: str
    picture: Image.Image


def gallery(
    cluster: int, files: Mapping[str, SurveyedFile], groups: Mapping[str, str], rng: np.random.Generator
) -> list[Example]:
    """Return pictures of a cluster, drawn at random rather than the most typical, so that a mixed one looks mixed.

    Files are drawn by the cluster's share of them, and no patient comes twice before all have come once.
    """
    held = [name for name, file in files.items() if file.counts[cluster] and (file.view.slide or file.view.cells)]
    shares = np.array([files[name].counts[cluster] / files[name].counts.sum() for name in held])
    by_patient: dict[str, list[tuple[SurveyedFile, str, float, float]]] = {}
    for i in np.argsort(rng.exponential(size=len(held)) / shares):
        file = files[held[i]]
        if groups[held[i]] in by_patient or len(by_patient) < GALLERY_TILES:
            tiles = file.candidates.loc[file.candidates["cluster"] == cluster + 1, ["source", "x", "y"]]
            by_patient.setdefault(groups[held[i]], []).extend(
                (file, image_id, x, y) for image_id, x, y in tiles.to_numpy()
            )
    examples = []
    in_turns = [tile for turn in zip_longest(*by_patient.values()) for tile in turn if tile]
    for file, image_id, x, y in in_turns[:GALLERY_TILES]:
        with suppress(InputError):
            if picture := file.view.pictures([(image_id, x, y)])[0]:
                picture.thumbnail((SIDE_PX, SIDE_PX))
                examples.append(Example(image_id if file.view.cells else f"{image_id} at {x:.0f}, {y:.0f}", picture))
    return examples
