"""Whether a case resembles the training cohort: the Mahalanobis distance of its mean feature."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from slidemix.files import atomically

FALSE_ALARMS = 0.05
SHRINKAGE = 0.05
COMPONENTS = 256


@dataclass(frozen=True)
class OodDetector:
    centre: np.ndarray
    spread: np.ndarray
    axes: np.ndarray  # k × D
    variances: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit(cls, means: np.ndarray, inner: Sequence[np.ndarray]) -> "OodDetector":
        """The limit comes from patients left out by the masks `inner`: those fitted on always look close."""
        distances = np.sort(np.concatenate([cls._of(means[~mask]).ood_score(means[mask]) for mask in inner]))
        rank = min(len(distances), int(np.ceil((len(distances) + 1) * (1 - FALSE_ALARMS))))
        return replace(cls._of(means), limit=np.array([max(distances[rank - 1], 1e-12)]))

    @classmethod
    def _of(cls, means: np.ndarray) -> "OodDetector":
        centre, spread = means.mean(0), means.std(0)
        spread = np.maximum(spread, max(1e-2 * spread.mean(), 1e-12))
        _, singular, axes = np.linalg.svd((means - centre) / spread, full_matrices=False)
        return cls(centre, spread, axes[:COMPONENTS], singular[:COMPONENTS] ** 2 / len(means), np.ones(1))

    def save(self, path: Path) -> None:
        with atomically(path) as partial:
            partial.write_bytes(save({name: np.ascontiguousarray(array) for name, array in asdict(self).items()}))

    @classmethod
    def load(cls, path: Path) -> "OodDetector":
        return cls(**load_file(path))

    def ood_score(self, means: np.ndarray) -> np.ndarray:
        """Above 1 is unfamiliar."""
        standard = (means - self.centre) / self.spread
        along = (standard @ self.axes.T) ** 2
        beside = (standard**2).sum(1) - along.sum(1)
        return ((along / (self.variances + SHRINKAGE)).sum(1) + beside / SHRINKAGE) / self.limit
