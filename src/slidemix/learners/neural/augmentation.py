"""How one training step varies its bags, drawn beforehand so that every pass over the step sees the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np
import torch
from torch import Tensor

from slidemix.features.batch import BagBatch
from slidemix.learners.config import TrainingConfig


@dataclass(frozen=True)
class BagAugmentation:
    kept: Mapping[int, np.ndarray] = field(default_factory=dict)  # by row, of the bags that are not seen whole
    gains: Mapping[int, np.ndarray] = field(default_factory=dict)  # by row, D: 0 for a hidden feature

    @classmethod
    def draw(
        cls, sizes: Mapping[int, int], features: int, config: TrainingConfig, rng: np.random.Generator
    ) -> "BagAugmentation":
        """A feature is hidden from the whole bag: hidden per instance, it would survive pooling."""
        kept = {}
        for row, size in sizes.items():
            if config.least_kept < 1 and size <= config.subsample_up_to:
                share = rng.uniform(config.least_kept, max(config.least_kept, config.most_kept))
                kept[row] = np.sort(rng.permutation(size)[: ceil(share * size)])
        if not config.feature_dropout:
            return cls(kept)
        shown = rng.random((len(sizes), features), np.float32) >= config.feature_dropout
        return cls(kept, dict(zip(sizes, shown / np.float32(1 - config.feature_dropout), strict=True)))

    def alters(self, rows: Sequence[int]) -> bool:
        return bool(self.gains or self.kept.keys() & rows)

    def instances(self, row: int, bag: BagBatch) -> BagBatch:
        return bag.take(torch.from_numpy(self.kept[row]), [len(self.kept[row])]) if row in self.kept else bag

    def stacked_gains(self, rows: Sequence[int]) -> Tensor | None:
        return torch.from_numpy(np.stack([self.gains[row] for row in rows])) if self.gains else None
