"""A few principal components of the features, in which a whole cohort's tiles are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from sklearn.decomposition import PCA

from slidemix.errors import SlidemixError

T = TypeVar("T")

COMPONENTS = 64
SAMPLED_FILES, SAMPLED_TILES = 100, 20_000


@dataclass(frozen=True)
class Space:
    mean: np.ndarray  # D
    axes: np.ndarray  # D × components, scaled so that the first component has a variance of 1

    @classmethod
    def fit(cls, files: Sequence[T], read: Callable[[T], np.ndarray | None], rng: np.random.Generator) -> Self:
        """From an equal number of tiles of some of the files. `read` gives None for one that cannot be used."""
        chosen = np.sort(rng.permutation(len(files))[:SAMPLED_FILES])
        each = SAMPLED_TILES // len(chosen)
        drawn = [draw(features, each, rng) for i in chosen if (features := read(files[i])) is not None]
        if not drawn:
            raise SlidemixError("The feature files cannot be read. Put them back where they were.")
        sample = np.concatenate(drawn, dtype=np.float32)
        mean = sample.mean(0)
        if not np.ptp(sample, axis=0).any():
            return cls(mean, np.eye(len(mean), min(COMPONENTS, len(mean)), dtype=np.float32))
        pca = PCA(min(COMPONENTS, *sample.shape), random_state=0).fit(sample - mean)
        return cls(mean, pca.components_.T / np.sqrt(pca.explained_variance_[0]))

    def project(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) @ self.axes


def draw(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else rows[rng.choice(len(rows), most, replace=False)]
