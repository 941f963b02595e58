"""How large a source's features were in training, so that a new file on another scale can be told by itself."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import BaseModel

USUAL = 0.05, 0.95  # quantiles of the training files
FAR = 4  # times beyond them
MIN_FEATURES = 4  # fewer can all lie near zero by chance


def size_of(magnitude: np.ndarray) -> float:
    """Return the size of most of a file's features, from each one's root mean square. Zeros do not count."""
    return float(np.median(magnitude[magnitude > 0])) if magnitude.any() else 0.0


class UsualSizes(BaseModel):
    """The range of most training files' sizes. Its ends are powers of two, which tell next to nothing of a patient."""

    low: float
    high: float

    @classmethod
    def of(cls, sizes: Iterable[float]) -> Self | None:
        """Return the range, or None if every file is blank."""
        if not (filled := list(filter(None, sizes))):
            return None
        low, high = np.quantile(np.log2(filled), USUAL)
        return cls(low=2 ** np.floor(low), high=2 ** np.ceil(high))

    def holds(self, size: float) -> bool:
        """Tell whether a file of this size is like most in training."""
        return self.low <= size <= self.high

    def is_far(self, size: float, features: int) -> bool:
        """Tell whether a file of this size is far larger or smaller than those in training. A blank one is neither."""
        return size > FAR * self.high or (features >= MIN_FEATURES and 0 < size < self.low / FAR)
