"""The cohort as one matrix on the device, and drawing a step's instances from it for many models at once.

The host says only how many instances each bag gives, and where to read in some fixed tables of random numbers. So a
model's draws depend on its seed alone, whatever its device and whichever models train beside it.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from slidemix.bags.batch import sent_to
from slidemix.bags.working_set import WorkingSet
from slidemix.core.execution.hardware import Hardware, free_gpu_bytes
from slidemix.learners.config import TrainingConfig
from slidemix.learners.neural.augmentation import always_shown, step_sizes
from slidemix.learners.neural.batches import DEVICE_SHARE
from slidemix.models.batched import Blocks

UNIFORMS, KEY_MASKS = 2**18, 2**11  # the lengths of the random tables
BLOCK_SIZES = 2, 4, 8, 16, 32, 64, 128, 256
BLOCK_COST = 4  # in bytes a value: a block costs about one further instance in float32, and two in half precision
SHAPES = 16  # counts of blocks between one power of two and the next: oneDNN compiles a kernel for each

_BUILDING = threading.Lock()


class ResidentBags:
    """This holds bags' kept instances, the oddest first and less their bag's mean, which half precision would blur."""

    def __init__(self, bags: dict[str, tuple[WorkingSet, int]], hardware: Hardware) -> None:
        self.bags, self.device = bags, hardware.device
        self.numbers = {name: number for number, name in enumerate(bags)}
        self.sizes = np.array([working_set.kept_sizes[row] for working_set, row in bags.values()])
        self.starts = np.cumsum(self.sizes) - self.sizes
        means = torch.tensor(np.stack([working_set.means[row] for working_set, row in bags.values()])).float()
        self.means = means.to(self.device)

        # A mapped file beside the working set's, so that a cohort larger than the memory still trains.
        with TemporaryFile(dir=next(iter(bags.values()))[0].path.parent) as file:
            for (working_set, row), mean in zip(bags.values(), means, strict=True):
                centred = working_set.kept(row).x[working_set.oddest_first(row)] - mean
                file.write(centred.to(hardware.dtype).view(torch.uint8).numpy().data)
            file.flush()
            self.x = torch.from_numpy(np.memmap(file, np.uint8, "r+")).view(hardware.dtype).view(-1, means.shape[1])
        if self.device.type == "cuda" and self.x.nbytes <= DEVICE_SHARE * free_gpu_bytes(self.device):
            self.x = self.x.to(self.device)

    @classmethod
    def of(cls, working_sets: Sequence[WorkingSet], hardware: Hardware) -> "ResidentBags":
        """Return a matrix with all these bags. Studies of the same files share one, which grows as they need."""
        wanted = {name: (bags, row) for bags in working_sets for row, name in enumerate(bags.names)}
        derived, key = working_sets[0].derived, ("resident", hardware, working_sets[0].means.shape[1])
        with _BUILDING:
            held = derived[key].bags if key in derived else {}
            if not wanted.keys() <= held.keys():
                derived[key] = cls(held | wanted, hardware)
            return derived[key]


@dataclass(frozen=True)
class Draw:
    """This says what some steps see of their bags. Its arrays have one shape, with a step's bags on the last axis."""

    bags: np.ndarray  # numbers in `ResidentBags`
    counts: np.ndarray  # of instances, or 0 for an empty place
    always: np.ndarray  # how many of those are the oddest
    offsets: np.ndarray  # into the random tables, and a last axis for the bag's rotation, instances and features

    @classmethod
    def stack(cls, draws: Sequence["Draw"], places: int) -> "Draw":
        """Return the models' draws under a leading model axis, each filled up to this many places for bags."""
        stacked = {}
        for name, first in vars(draws[0]).items():
            stacked[name] = np.zeros((len(draws), places, *first.shape[1:]), first.dtype)
            for target, draw in zip(stacked[name], draws, strict=True):
                target[: len(draw.bags)] = vars(draw)[name]
        return cls(**stacked)

    def __getitem__(self, index: object) -> "Draw":
        return Draw(*(array[index] for array in vars(self).values()))


@dataclass(frozen=True)
class Sampler:
    """A sampler draws steps as `BagAugmentation` does for one model, and gathers their instances on the device."""

    resident: ResidentBags
    config: TrainingConfig
    key_width: int
    key_dropout: float

    def draw(self, bags: np.ndarray, rng: np.random.Generator, *, is_training: bool) -> Draw:
        """Return a random draw from each of these bags. Validation sees small bags whole."""
        sizes = self.resident.sizes[bags]
        counts = step_sizes(sizes, self.config, rng) if is_training else sizes.clip(max=self.config.step_instances)
        always = always_shown(sizes, self.config).clip(max=counts - 1)
        return Draw(bags, counts, always, rng.integers(UNIFORMS, size=(len(bags), 3)))

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return uniform numbers, feature masks that are windows on one long mask, and masks for the keys."""
        rng, device, dtype = np.random.default_rng(0), self.resident.device, self.resident.x.dtype
        width, hidden = self.resident.x.shape[1], self.config.feature_dropout
        uniforms = torch.from_numpy(rng.random(UNIFORMS + width, np.float32)).to(device)
        levels = np.linspace(0, 1, KEY_MASKS, endpoint=False)[:, None].repeat(self.key_width, 1)
        key_masks = torch.from_numpy(rng.permuted(levels, axis=0) >= self.key_dropout) / (1 - self.key_dropout)
        return uniforms, ((uniforms >= hidden) / (1 - hidden)).unfold(0, width, 1), key_masks.to(device, dtype)

    def instances(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the M × G × T rows of the matrix, which of them count, and their offsets; and each block's bag."""
        resident, counts = self.resident, draw.counts
        overhead = BLOCK_COST / resident.x.itemsize
        size = min(BLOCK_SIZES, key=lambda size: (-(-counts // size)).sum() * (size + overhead))
        block_counts = -(-counts // size)
        ends = block_counts.cumsum(1)
        step = max(1, 2 ** (int(ends.max()).bit_length() - 1) // SHAPES)
        blocks = np.arange(-(-ends.max() // step) * step)
        bag_of_block = np.stack([np.searchsorted(of_model, blocks, "right") for of_model in ends])
        place = np.arange(len(counts))[:, None], np.where(bag_of_block < counts.shape[1], bag_of_block, 0)
        bag = draw[place]
        first = size * (blocks - (ends - block_counts)[place])  # past the bag's end, in a block of padding
        columns = bag_of_block, first, bag.counts, bag.always, resident.sizes[bag.bags], resident.starts[bag.bags]
        on_device = sent_to(resident.device, torch.from_numpy(np.dstack([*columns, bag.offsets[..., :2]])))
        owner, start, count, always, total, base, rotation, offset = on_device[..., None].unbind(2)

        # After the oddest, each instance comes from a stratum of its own, of the rest turned by a random amount.
        # So none comes twice and each is as likely as another, without sorting.
        slot = start + torch.arange(size, device=resident.device)
        filled = slot.minimum(count - 1).clamp(min=0)
        stratum, strata, rest = filled - always, (count - always).clamp(min=1), total - always
        low, high = stratum * rest // strata, (stratum + 1) * rest // strata
        random_index = (offset + filled) % UNIFORMS
        within = (self._tables[0][random_index] * (high - low)).long()
        position = torch.where(stratum < 0, filled, always + (low + within + rotation) % rest)
        return base + position, slot < count, random_index, owner[..., 0]

    def blocks(self, draw: Draw, centre: Tensor, scale: Tensor, *, is_training: bool) -> Blocks:
        """Return the drawn instances of M × B bags, scaled by each model's M × D `centre` and `scale`."""
        resident, (_, feature_masks, key_masks) = self.resident, self._tables
        rows, is_instance, random_index, bag_of_block = self.instances(draw)
        bags, mask_offsets = sent_to(resident.device, torch.from_numpy(np.stack([draw.bags, draw.offsets[..., 2]])))
        scales = scale[:, None] * feature_masks[mask_offsets] if is_training else scale[:, None].expand(*bags.shape, -1)
        shifts = (resident.means[bags] - centre[:, None]) * scales

        models = torch.arange(len(bags), device=resident.device)[:, None]
        places = (models * bags.shape[1] + bag_of_block % bags.shape[1]).flatten()
        x = _rows(resident.x, rows.to(resident.x.device)).to(resident.device)
        shift, factor = (_rows(of_bags.flatten(0, 1).to(x.dtype), places) for of_bags in (shifts, scales))
        torch.addcmul(shift[:, None], x.flatten(0, 1), factor[:, None], out=x.flatten(0, 1))
        key_dropout = _rows(key_masks, random_index % KEY_MASKS) if is_training else None
        return Blocks(x, is_instance, bag_of_block, bags.shape[1], key_dropout)


def _rows(matrix: Tensor, index: Tensor) -> Tensor:
    """Return `matrix[index]`, by the operation that copies whole rows at once."""
    return matrix.index_select(0, index.flatten()).unflatten(0, index.shape)
