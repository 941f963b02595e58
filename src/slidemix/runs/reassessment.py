"""Working a folder's figures out again from its saved predictions: all of them, or only those of its subgroups."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import pandas as pd

from slidemix.evaluation.assessment import HeldOutPredictions, assess
from slidemix.evaluation.covariates import CutPoints
from slidemix.evaluation.results import Estimate, LabelSummary, Metrics
from slidemix.evaluation.subgroups import subgroup_views
from slidemix.evaluation.summary import summarise
from slidemix.runs.record import ModelMetadata, Record
from slidemix.runs.results import SavedPredictions
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.tasks.task import Task


def reassessed(
    results: SavedPredictions, metadata: ModelMetadata, covariates: pd.DataFrame, scored: Callable[[Task], pd.DataFrame]
) -> Metrics:
    """Return the figures worked out afresh from the saved predictions. `scored` gives a task's new cases."""
    stored = results.metrics or {"targets": {}}
    clinical = metadata.settings.get("clinical", [])
    summaries = {}
    for task in metadata.tasks:
        if (summary := stored["targets"].get(task.label)) is None:
            continue
        if isinstance(metadata, Record):
            summaries[task.label] = _assessed_again(results, metadata, task, summary, covariates)
        else:
            before = {name: Estimate(**figure) for name, figure in summary.get("before", {}).items()}
            summaries[task.label] = summarise(task, scored(task), None, covariates, clinical).replace(before=before)
    return Metrics.model_validate(stored | {"targets": summaries})


def _assessed_again(
    run: SavedPredictions, record: Record, task: AnyTask, stored: Mapping[str, Any], covariates: pd.DataFrame
) -> LabelSummary:
    """Return a run's figures for one label, keeping the weights and giveaways that only the `stored` summary has."""
    by_fold = run.tasks.view(task, run.table("fold_predictions.csv"))
    held_out = HeldOutPredictions.of_table(run.tasks.view(task, run.table("baseline_predictions.csv")))
    weights = {name: part["weight"] for name, part in stored.get("stack", {}).items()}
    giveaways = stored.get("inputs", {}).get("giveaways", [])
    clinical, part_inputs = record.settings.get("clinical", []), {part.name: part.input for part in record.spec.parts}
    return assess(task, held_out, by_fold, covariates, clinical, weights, part_inputs, giveaways)


def regrouped(
    metrics: Metrics,
    tasks: Tasks,
    covariates: pd.DataFrame,
    cut_points: CutPoints,
    rows: Callable[[], pd.DataFrame],
) -> Metrics:
    """Return the figures with these subgroups. `rows` gives the predictions that are scored."""
    summaries, rows = dict(metrics.targets), cache(rows)
    for task in tasks:
        if (summary := summaries.get(task.label)) and not _has_them(summary, covariates, cut_points):
            held_out = tasks.view(task, rows())
            summaries[task.label] = summary.replace(**subgroup_views(task, held_out, covariates, cut_points))
    return metrics.replace(targets=summaries)


def _has_them(summary: LabelSummary, covariates: pd.DataFrame, cut_points: CutPoints) -> bool:
    if summary.breakdowns is None or summary.subgroups.keys() != set(covariates):
        return False
    stored = {breakdown.variable: breakdown.cut_points for breakdown in summary.breakdowns if not breakdown.is_site}
    return all(stored[name] == list(cuts) for name, cuts in cut_points.items() if name in stored)
