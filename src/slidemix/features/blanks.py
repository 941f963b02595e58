"""Telling copies from nearly empty slides, whose single vectors are alike whoever's they are."""

import base64
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from slidemix.features.bags import FeatureFile

CROWDED = 1 / 3  # of the usual distance to the nearest other patient
SAMPLED = 200


def without_blanks(
    links: list[tuple[str, str]], files: Sequence[FeatureFile], patients: Mapping[str, str]
) -> list[tuple[str, str]]:
    """A copy and its original lie apart from everyone else, as any patient does. Blanks lie in a crowd."""
    if not links or any(file.instances > 1 or not file.sketch for file in files):
        return links
    numbers = {name: i for i, name in enumerate(dict.fromkeys(patients[file.id] for file in files))}
    pairs = np.array([[numbers[name] for name in link] for link in links]).T
    _, groups = connected_components(coo_array((np.ones(len(links)), tuple(pairs)), shape=(len(numbers),) * 2))
    of_file = groups[[numbers[patients[file.id]] for file in files]]
    x = np.stack([np.frombuffer(base64.b64decode(file.sketch or ""), "<f4")[3:] for file in files])

    def apart(rows: np.ndarray) -> np.ndarray:
        return np.where(of_file[rows, None] == of_file, np.inf, cdist(x[rows], x)).min(1)

    usual = np.median(apart(np.arange(0, len(x), -(-len(x) // SAMPLED))))
    crowded = {own for own in set(groups[pairs[0]]) if apart(np.flatnonzero(of_file == own)).max() < CROWDED * usual}
    return [link for link in links if groups[numbers[link[0]]] not in crowded]
