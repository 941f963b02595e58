"""A case's bag: its files joined, in an order that does not depend on how they were written."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from slidemix.errors import InputError, SlidemixError
from slidemix.features.reading import Header, read_features, read_header
from slidemix.files import stamp
from slidemix.progress import progress

CACHE_BYTES = 4 * 2**30


class Part(BaseModel):
    """One feature file's share of a bag."""

    id: str
    path: Path
    digest: str  # of the features, in any order
    origin_digest: str | None = None  # of the slide or the cells
    instances: int
    cell_sample: list[str] = []  # the smallest pixel digests: the same few for any copy of most of these cells
    dropped: list[int] = []  # rows that repeat other cells

    @property
    def digests(self) -> set[str]:
        return {self.digest, self.origin_digest or self.digest}

    def rows(self, header: Header) -> np.ndarray:
        """The file's rows that the bag holds: tiles in raster order, cells as they come."""
        order = np.arange(header.instances) if header.coords is None else np.lexsort(header.coords.T)
        return order[~np.isin(order, self.dropped)] if self.dropped else order


Bag = Sequence[Part]


def bag_name(bag: Bag) -> str:
    return stamp([(part.digest, part.dropped) for part in bag])


def bag_size(bag: Bag) -> int:
    return sum(part.instances - len(part.dropped) for part in bag)


def load_bag(bag: Bag) -> np.ndarray:
    arrays = []
    for part in bag:
        try:
            features, rows = read_features(part.path), part.rows(read_header(part.path))
        except InputError as error:
            raise SlidemixError(f"{part.path}: {error}.") from error
        arrays.append(features if np.array_equal(rows, np.arange(len(features))) else features[rows])
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class BagCache:
    """Keeps the first bags that fit: every epoch reads them all, so evicting would gain nothing."""

    def __init__(self, bags: Sequence[Bag], room_bytes: int = CACHE_BYTES, earlier: "BagCache | None" = None) -> None:
        """It takes over what it can use of an `earlier` cache."""
        self.bags = bags
        self.names = [bag_name(bag) for bag in bags]
        self.sizes = [bag_size(bag) for bag in bags]
        held = {earlier._key(row): array for row, array in earlier._kept.items()} if earlier else {}
        self._kept: dict[int, np.ndarray] = {
            row: held[key] for row in range(len(bags)) if (key := self._key(row)) in held
        }
        self._room = room_bytes - sum(array.nbytes for array in self._kept.values())

    def _key(self, row: int) -> tuple[object, ...]:
        return self.names[row], *(part.path for part in self.bags[row])

    def __getitem__(self, row: int) -> np.ndarray:
        if row in self._kept:
            return self._kept[row]
        array = load_bag(self.bags[row])
        if array.nbytes <= self._room:
            self._kept[row] = array
            self._room -= array.nbytes
        return array

    def lacks(self, rows: Iterable[int]) -> bool:
        return any(row not in self._kept for row in rows)


def moments(bags: Sequence[Bag]) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's mean and variance per feature: two n × D arrays."""
    means, variances = [], []
    with progress("Summarising bags", len(bags), "bags") as advance:
        for bag in bags:
            x = load_bag(bag)
            means.append(x.mean(0, dtype=np.float64))
            chunks = np.split(x, range(4096, len(x), 4096))
            variances.append(sum(((chunk - means[-1]) ** 2).sum(0) for chunk in chunks) / len(x))
            advance(1)
    return np.stack(means), np.stack(variances)
