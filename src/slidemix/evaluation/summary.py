"""Every figure of one task: pooled, per fold, per site and per subgroup.

Tables hold a task's prediction columns and `id`, `group`, `site`, `repeat` and `fold`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slidemix.errors import choose
from slidemix.evaluation.bootstrap import Bootstrap, Estimate, estimate, split_by
from slidemix.tasks.task import Task, ratio
from slidemix.text import natural_order


def summarise(
    task: Task, held_out: pd.DataFrame, by_fold: pd.DataFrame | None, subgroups: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """`held_out` has one row per case and repeat. `subgroups` gives each case's level of each covariate."""
    bootstrap = Bootstrap(held_out["group"])

    def estimates(tables: Sequence[pd.DataFrame]) -> dict[str, Estimate]:
        return {name: estimate(draws) for name, draws in bootstrap.draws(task, tables).items()}

    def described(table: pd.DataFrame) -> dict[str, Any]:
        counts = {"cases": table["id"].nunique(), "patients": table["group"].nunique()}
        return counts | {"metrics": estimates(split_by(table, "repeat"))}

    def per_level(levels: pd.Series) -> list[dict[str, Any]]:
        names = sorted(set(levels) - {""}, key=lambda name: (natural_order(name), name))
        return [{"name": name, **described(held_out[levels == name])} for name in names]

    whole = described(held_out)
    summary = {"headline": task.headline, "pooled": whole.pop("metrics"), **whole}
    if by_fold is not None:
        folds = split_by(by_fold, ["repeat", "fold"])
        summary["mean_over_folds"] = estimates(folds)
        summary["folds"] = [
            {"name": fold["fold"].iloc[0], "repeat": int(fold["repeat"].iloc[0]), **described(fold)} for fold in folds
        ]
    summary["sites"] = per_level(held_out["site"])
    if summary["sites"]:
        sites = split_by(held_out[held_out["site"] != ""], ["repeat", "site"])
        draws, sizes = bootstrap.draws(task, sites)[task.headline], np.array([len(site) for site in sites])
        summary["within_site"] = estimate(ratio(sizes @ np.nan_to_num(draws), sizes @ np.isfinite(draws))[None])
    summary["subgroups"] = {name: per_level(held_out["id"].map(levels)) for name, levels in subgroups.items()}
    return summary


def metrics_table(metrics: Mapping[str, Any] | None, by: str = "pooled") -> pd.DataFrame:
    """metrics.json with a row per estimate. `by` names one of its views, or a covariate."""
    rows = []
    for label, summary in (metrics or {"targets": {}})["targets"].items():
        views = {name: [{"metrics": summary[name]}] for name in ("pooled", "mean_over_folds") if name in summary}
        views |= {name: summary[name] for name in ("folds", "sites") if name in summary} | summary["subgroups"]
        for part in choose("view", by, views):
            where = {key: part[key] for key in ("name", "repeat", "cases") if key in part}
            rows += [{"label": label, **where, "metric": name, **own} for name, own in part["metrics"].items()]
    return pd.DataFrame(rows, columns=None if rows else ["label", "metric", "value", "low", "high"])
