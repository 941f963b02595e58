"""Evenly spread samples, with no randomness in them."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def evenly(items: Sequence[T], most: int | None) -> list[T]:
    """The middle item of each of `most` equal runs."""
    count = min(most or len(items), len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def spread(coords: np.ndarray, most: int | None) -> np.ndarray:
    """Rows of N × 2 `coords`, in order: the middles of `most` compact parts of equal area."""
    if not most or most >= len(coords):
        return np.arange(len(coords))
    chosen, parts = [], [(np.arange(len(coords)), most)]
    while parts:
        rows, count = parts.pop()
        own = coords[rows]
        if count == 1:
            chosen.append(rows[np.square(own - own.mean(0)).sum(1).argmin()])
            continue
        longer = np.ptp(own, axis=0).argmax()
        rows, cut = rows[np.lexsort((own[:, 1 - longer], own[:, longer]))], len(rows) * (count // 2) // count
        parts += [(rows[:cut], count // 2), (rows[cut:], count - count // 2)]
    return np.sort(chosen)
