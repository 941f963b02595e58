"""What all metrics are made of: sums over patients, under many weightings of them at once.

`weights` is R × n, a row for each resample. scikit-learn's metrics take one row a call, which is far too slow.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Metric:
    """A figure under each weighting, NaN where it is undefined, and how far one more patient could move it."""

    values: np.ndarray
    patients: float  # one more patient would count as one among so many
    least: float = 0.0  # and would score no less than this,
    most: float = 1.0  # and no more than this
    smooth: bool = False  # whether it rests on ranks or sizes, and not on counts of right and wrong
    inflation: float = 0.0  # what noise alone adds to it

    def unless(self, undefined: bool) -> "Metric":
        return Metric(np.full_like(self.values, np.nan), 0) if undefined else self


def patient_numbers(table: pd.DataFrame) -> np.ndarray:
    """Rows of one patient share a number. Without a `group` column each row is a patient."""
    return pd.factorize(table["group"])[0] if "group" in table else np.arange(len(table))


def distinct(patients: np.ndarray) -> int:
    return np.count_nonzero(np.bincount(patients))  # type: ignore[return-value]


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 1e-12)


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(*(np.stack([values, np.ones(len(values))]) @ weights.T))


def binned(bins: np.ndarray, count: int, weights: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """count × R: the weighted sum of the values in each bin."""
    values = np.ones(len(bins)) if values is None else values.astype(float)
    return csc_array((values, bins, np.arange(len(bins) + 1)), shape=(count, len(bins))) @ weights.T


def ranking(
    positive: np.ndarray, score: np.ndarray, weights: np.ndarray, patients: np.ndarray
) -> tuple[Metric, Metric]:
    """AUROC and average precision."""
    # Down the scores, each distinct score of a positive has three bins: negatives above it, tied ones, positives.
    steps = np.unique(-score[positive])
    step = np.searchsorted(steps, -score)
    bins = 3 * step + np.isin(-score, steps) + positive
    sums = binned(bins, 3 * len(steps) + 1, weights)
    above, tied, found = (sums[i:-1:3] for i in range(3))
    false_alarms, hits = (above + tied).cumsum(0), found.cumsum(0)
    positives, negatives = found.sum(0), above.sum(0) + tied.sum(0) + sums[-1]
    auroc = 1 - ratio((found * (false_alarms - tied / 2)).sum(0), positives * negatives)
    precision = ratio((found * hits / np.maximum(hits + false_alarms, 1e-300)).sum(0), positives)
    counts = distinct(patients[positive]), distinct(patients[~positive])
    # A patient whom the model cannot tell from the other class costs half of their pairs, so counts as half.
    return Metric(auroc, 2 * min(counts), smooth=True), Metric(precision, min(counts)).unless(not min(counts))


def calibration_error(stated: np.ndarray, happened: np.ndarray, weights: np.ndarray, patients: np.ndarray) -> Metric:
    """The mean gap between probability and frequency over ten bins."""
    bins = np.minimum(stated * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = binned(bins, CALIBRATION_BINS, weights, happened - stated) / weights.sum(1)
    # Gaps count whatever their sign, so each bin's noise adds to the sum.
    noise = np.sqrt(np.bincount(bins, (stated * (1 - stated)), CALIBRATION_BINS)) / len(bins)
    inflation = np.maximum(noise, gaps.std(1)).sum()
    return Metric(np.abs(gaps).sum(0), distinct(patients), inflation=float(inflation))
