"""Figures of how good the predictions are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import CensoredData, ecdf
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from slidemix.plotting import COLOURS
from slidemix.reporting.style import METRIC_NAMES
from slidemix.tasks.class_metrics import confidence_and_outcome
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.task import Task

Drawn = tuple[str, str, Figure]  # file name, caption, figure
SHARE = (-0.02, 1.02)


def new_axes(width: float = 3.3, height: float = 3.2, **labels: Any) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def task_figures(task: Task, table: pd.DataFrame) -> Iterator[Drawn]:
    if isinstance(task, Classification):
        labels, predicted, p = task.arrays(table)
        if len(set(labels)) > 1:
            yield from _curves(task, labels, p)
        yield (
            "confusion",
            "Cases by label and prediction, shaded by their share of the row.",
            _confusion(task, labels, predicted),
        )
        yield (
            "reliability",
            "On the diagonal, a probability means what it says. Each point holds equally many cases.",
            _reliability(task, labels, p),
        )
    elif isinstance(task, Regression):
        figure, axes = new_axes(xlabel=f"True {task.label}", ylabel="Predicted")
        axes.scatter(table["label"], table["predicted"], s=8, alpha=0.5, linewidths=0)
        axes.axline((table["label"].mean(),) * 2, slope=1, color="0.7", linewidth=1)
        yield "scatter", "Each case's prediction against its true value.", figure
    else:
        yield (
            "kaplan-meier",
            "Kaplan–Meier curves with 95% bands. The cut between the groups was set on training patients.",
            _kaplan_meier(task, table),
        )


def _curves(task: Classification, labels: np.ndarray, p: np.ndarray) -> Iterator[Drawn]:
    roc, roc_axes = new_axes(xlabel="1 − specificity", ylabel="Sensitivity", xlim=SHARE, ylim=SHARE)
    pr, pr_axes = new_axes(xlabel="Recall", ylabel="Precision", xlim=SHARE, ylim=SHARE)
    shown = [1] if task.outputs == 2 else sorted(set(labels))
    for c in shown:
        roc_axes.plot(*roc_curve(labels == c, p[:, c])[:2])
        precision, recall, _ = precision_recall_curve(labels == c, p[:, c])
        pr_axes.plot(recall, precision, drawstyle="steps-post")
    for axes, corner in ((roc_axes, "lower right"), (pr_axes, "lower left")):
        legend(axes, [task.classes[c] for c in shown], corner)
    roc_axes.plot([0, 1], [0, 1], color="0.8", linewidth=1, linestyle="-", zorder=0)
    yield "roc", "ROC curve" + ("." if task.outputs == 2 else ", each class against the rest."), roc
    yield "precision-recall", "Precision against recall.", pr


def legend(axes: Axes, names: list[str], corner: Any = "best", handles: Any = None) -> None:
    columns = 1 + len(names) // 11
    axes.legend(handles or axes.lines, names, loc=corner, ncols=columns, fontsize=8 if columns == 1 else 5)


def _confusion(task: Classification, labels: np.ndarray, predicted: np.ndarray) -> Figure:
    counts = confusion_matrix(labels, predicted, labels=range(task.outputs))
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = max(3.2, 1.5 + 0.3 * task.outputs)
    figure, axes = new_axes(side + 0.1, side, xlabel="Predicted", ylabel="Label")
    axes.pcolormesh(np.arange(task.outputs), np.arange(task.outputs), shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    crowded = sum(map(len, task.classes)) > 24
    axes.set_xticks(range(task.outputs), task.classes, rotation=45 * crowded, ha="right" if crowded else "center")
    axes.set_yticks(range(task.outputs), task.classes)
    for (row, column), count in np.ndenumerate(counts):
        if count or task.outputs < 8:
            axes.text(
                column,
                row,
                str(count),
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.55 else "black",
            )
    return figure


def _reliability(task: Classification, labels: np.ndarray, p: np.ndarray) -> Figure:
    confidence, outcome = confidence_and_outcome(labels, p)
    what = task.classes[1] if task.outputs == 2 else "the likeliest class"
    figure, axes = new_axes(xlabel=f"Probability of {what}", ylabel="How often it was so", xlim=SHARE, ylim=SHARE)
    observed, stated = calibration_curve(
        outcome, confidence, n_bins=int(np.clip(len(p) // 20, 3, 10)), strategy="quantile"
    )
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
    axes.plot(stated, observed, marker="o", markersize=4, color=COLOURS[0])
    return figure


def _kaplan_meier(task: Task, table: pd.DataFrame) -> Figure:
    figure, axes = new_axes(4.6, xlabel=task.label, ylabel="Share without an event", ylim=SHARE)
    for (name, group), colour in zip(table.groupby("risk_group"), COLOURS[1::-1], strict=False):
        curve = ecdf(
            CensoredData.right_censored(group["label"].to_numpy(float), group["event"].to_numpy(float) == 0)
        ).sf
        band, times = curve.confidence_interval(), np.r_[0, curve.quantiles]
        axes.step(times, np.r_[1, curve.probabilities], where="post", color=colour, label=f"{name} risk ({len(group)})")
        axes.fill_between(
            curve.quantiles,
            band.low.probabilities,
            band.high.probabilities,
            step="post",
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
    axes.legend()
    return figure


def forest(axes: Axes, names: list[str], figures: list[dict[str, Any]], reference: float) -> None:
    """One row for each figure: its value and its interval."""
    for row, figure in enumerate(figures):
        if figure["value"] is not None:
            axes.plot([figure["low"], figure["high"]], [row, row], color=COLOURS[0], linestyle="-")
            axes.plot(figure["value"], row, "o", color=COLOURS[0], markersize=4)
    axes.axvline(reference, color="0.75", linewidth=1, zorder=0)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)


def audit_figure(task: Task, summary: dict[str, Any]) -> Figure:
    rows = {"this model": summary["pooled"][task.headline]} | {
        name: own[task.headline] for name, own in summary["audit"].items()
    }
    figure, axes = new_axes(
        5.2, 0.8 + 0.3 * len(rows), xlabel=f"{METRIC_NAMES[task.headline]} (the grey line is chance)"
    )
    forest(axes, list(rows), list(rows.values()), task.chance)
    return figure
