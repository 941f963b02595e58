"""From cases to packed micro-batches on the device."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import numpy as np
import torch

from slidemix.features.bags import BagCache
from slidemix.models.bags import Bags
from slidemix.training.recipe import TrainingSettings

MOST_BAGS = 32  # pooling weighs every row for every bag of a micro-batch


def subsample(sizes: Mapping[int, int], settings: TrainingSettings, rng: np.random.Generator) -> dict[int, np.ndarray]:
    """The instances that one step sees, in their order, of the bags that it does not see whole."""
    kept = {}
    for row, size in sizes.items():
        if settings.least_kept < 1 and size <= settings.subsample_up_to:
            share = rng.uniform(settings.least_kept, max(settings.least_kept, settings.most_kept))
            kept[row] = np.sort(rng.permutation(size)[: ceil(share * size)])
    return kept


def micro_batches(
    cache: BagCache,
    rows: Sequence[int],
    budget: int,
    device: torch.device,
    kept: Mapping[int, np.ndarray] | None = None,
) -> Iterator[tuple[list[int], Bags]]:
    """The rows in order, in groups under `budget` instances. Bags on disk are read one group ahead."""
    kept = kept or {}
    groups = group_rows(cache, rows, budget, kept)

    def load(group: list[int]) -> Bags:
        tensors = [torch.from_numpy(cache[row][kept[row]] if row in kept else cache[row]) for row in group]
        names = None if kept.keys() & group else tuple(cache.names[row] for row in group)
        return Bags.pack(tensors, names).map(lambda x: x.to(device, non_blocking=True))

    if len(groups) == 1 or cache.holds(rows):
        yield from ((group, load(group)) for group in groups)
        return
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(load, groups[0])
        for i, group in enumerate(groups, 1):
            bags = coming.result()
            if i < len(groups):
                coming = reader.submit(load, groups[i])
            yield group, bags


def group_rows(cache: BagCache, rows: Sequence[int], budget: int, kept: Mapping[int, np.ndarray]) -> list[list[int]]:
    groups: list[list[int]] = []
    room = 0
    for row in rows:
        size = len(kept[row]) if row in kept else cache.sizes[row]
        if size > room or len(groups[-1]) == MOST_BAGS:
            groups.append([])
            room = budget
        groups[-1].append(row)
        room -= size
    return groups
