"""From cases to packed micro-batches on the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import torch

from slidemix.features.bags import BagCache
from slidemix.models.bags import Bags, sent_to
from slidemix.training.augmentation import Variation

MOST_BAGS = 32  # pooling weighs every row for every bag of a micro-batch


def group_rows(
    cache: BagCache, rows: Sequence[int], budget: int, variation: Variation | None = None
) -> list[list[int]]:
    """The rows in order, in groups of at most `budget` instances. A larger bag goes alone."""
    kept = variation.kept if variation else {}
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


def micro_batches(
    cache: BagCache, groups: Sequence[list[int]], device: torch.device, variation: Variation | None = None
) -> Iterator[Bags]:
    """The next group is read, and pinned for a GPU, while this one is computed."""
    variation = variation or Variation()
    pinned = device.type == "cuda"

    def load(group: list[int]) -> Bags:
        tensors = [torch.from_numpy(variation.instances(row, cache[row])) for row in group]
        bags = Bags.pack(tensors, None if variation.alters(group) else tuple(cache.names[row] for row in group))
        if pinned:
            bags = replace(bags, build=bags.x.pin_memory().detach)
        return replace(bags, gains=variation.stacked_gains(group)).map(partial(sent_to, device))

    if len(groups) == 1 or not (pinned or cache.lacks(row for group in groups for row in group)):
        yield from map(load, groups)
        return
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(load, groups[0])
        for following in groups[1:]:
            bags, coming = coming.result(), reader.submit(load, following)
            yield bags
        yield coming.result()
