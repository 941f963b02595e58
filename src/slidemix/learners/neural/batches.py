"""From cases to packed micro-batches on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from slidemix.execution.threads import ahead
from slidemix.features.batch import BagBatch
from slidemix.features.working_set import WorkingSet
from slidemix.learners.neural.augmentation import BagAugmentation


def micro_batches(
    bags: WorkingSet, groups: Sequence[list[int]], device: torch.device, augmentation: BagAugmentation | None = None
) -> Iterator[BagBatch]:
    """The next group is read while this one is computed."""
    augmentation = augmentation or BagAugmentation()

    def load(group: list[int]) -> BagBatch:
        batch = BagBatch.join([augmentation.instances(row, bags.whole(row)) for row in group])
        names = None if augmentation.alters(group) else batch.names
        return replace(batch, names=names, gains=augmentation.stacked_gains(group)).to(device)

    is_at_hand = all(bags.is_whole(row) for group in groups for row in group)
    return map(load, groups) if is_at_hand else ahead(load, groups)
