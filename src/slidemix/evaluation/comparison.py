"""Models side by side on the same folds, with paired intervals for their differences."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from slidemix.evaluation.bootstrap import Bootstrap, estimate, mean_of_defined, split_by
from slidemix.tasks.task import Task

AVERAGE = "average over tasks"
LOWER_IS_BETTER = ("brier", "calibration_error", "mae", "set_size")


def compare_predictions(
    tasks: Mapping[str, Task], predictions: Mapping[str, Mapping[str, pd.DataFrame]], metric: str | None
) -> pd.DataFrame:
    """One row per task, model and metric. The first model is the baseline.

    `predictions` holds each model's per-fold table, by task and then by model.
    """
    # One resample of all the patients serves every task, since tasks on one cohort share theirs.
    bootstrap = Bootstrap(group for own in predictions.values() for table in own.values() for group in table["group"])
    rows, headlines, directions = [], [], set()
    for name, task in tasks.items():
        draws = {
            model: bootstrap.draws(task, split_by(table, ["repeat", "fold"]))
            for model, table in predictions[name].items()
        }
        baseline = next(iter(draws.values()))
        headline = metric if metric in baseline else "balanced_accuracy" if task.outputs > 2 else task.headline
        directions.add(headline in LOWER_IS_BETTER)
        for model, own in draws.items():
            rows += [
                _row(name, model, key, own[key], baseline[key], key in LOWER_IS_BETTER) | {"headline": key == headline}
                for key in own
            ]
        headlines.append({model: mean_of_defined(own[headline]) for model, own in draws.items()})
    if len(tasks) > 1 and len(directions) == 1:
        across = {model: np.stack([own[model] for own in headlines]) for model in headlines[0]}
        for model, stacked in across.items():
            rows.append(
                _row(AVERAGE, model, "mean", stacked, next(iter(across.values())), True in directions)
                | {"headline": True, "sd": None}
            )
    return pd.DataFrame(rows)


def _row(
    task: str, model: str, metric: str, draws: np.ndarray, baseline: np.ndarray, lower_is_better: bool
) -> dict[str, Any]:
    own, base, difference = estimate(draws), estimate(baseline)["value"], estimate(draws - baseline)
    value, low, high = difference["value"], difference["low"] or 0, difference["high"] or 0
    verdict = "no measurable difference"
    if low > 0 or high < 0:
        verdict = "better" if (low > 0) != lower_is_better else "worse"
    return {
        "task": task,
        "model": model,
        "metric": metric,
        "mean": own["value"],
        "sd": own.get("sd"),
        "difference": value,
        "low": difference["low"],
        "high": difference["high"],
        "relative_percent": 100 * value / base if value is not None and base and base > 0 else None,
        "verdict": "baseline" if draws is baseline else "undefined" if value is None else verdict,
    }
