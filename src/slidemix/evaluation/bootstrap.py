"""Intervals from resampling patients, so that a patient's slides rise and fall together."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from slidemix.tasks.task import Task, ratio

RESAMPLES = 1000

Estimate = dict[str, float | None]  # value, low, high; None where undefined


class Bootstrap:
    """The same patients always give the same resamples, which pairs any two sets of predictions.

    SciPy's bootstrap calls a metric once per resample; here every resample is a row of weights in one product.
    """

    def __init__(self, groups: Iterable[str]) -> None:
        self._groups = pd.Index(sorted(set(groups)))
        count = len(self._groups)
        drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self._counts = np.vstack([np.ones(count), drawn])

    def draws(self, task: Task, tables: Sequence[pd.DataFrame]) -> dict[str, np.ndarray]:
        """Each metric as tables × (1 + resamples); column 0 is the observed value."""
        each = [task.metrics(t, self._counts[:, self._groups.get_indexer(t["group"])]) for t in tables]
        return {name: np.stack([metrics[name] for metrics in each]) for name in each[0]}


def mean_of_defined(draws: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(draws, axis=0), np.isfinite(draws).sum(0))


def estimate(draws: np.ndarray) -> Estimate:
    """The mean over the tables where it is defined, with its 95% interval and its spread between them."""
    mean = mean_of_defined(draws)
    value, resampled = float(mean[0]), mean[1:][np.isfinite(mean[1:])]
    if np.isnan(value):
        return {"value": None, "low": None, "high": None}
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    observed = draws[np.isfinite(draws[:, 0]), 0]
    spread = {"sd": float(observed.std(ddof=1)), "n": len(observed)} if len(observed) > 1 else {}
    return {"value": value, "low": min(low, value), "high": max(high, value), **spread}


def split_by(table: pd.DataFrame, columns: str | list[str]) -> list[pd.DataFrame]:
    return [part for _, part in table.groupby(columns, sort=False)]
