"""Figures of how the models learned, and of what their experts do."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slidemix.plotting import ATTENTION_MAP, COLOURS
from slidemix.reporting.performance_figures import Drawn, legend, new_axes
from slidemix.reporting.style import METRIC_NAMES, with_interval
from slidemix.runs.run import SavedRun
from slidemix.tasks.classification import Classification


def training_figures(run: SavedRun, analysis: dict[str, Any]) -> Iterator[Drawn]:
    if (run.path / "history.csv").exists():
        caption = "Every model's loss. Dots mark the epochs that were kept."
        yield "learning-curves", caption, _learning_curves(run.table("history.csv"))
    groups = _groups(run)
    if (run.path / "routing.csv").exists():
        # Experts of different models are unrelated, so one model is shown and none are averaged.
        member = run.record.folds[0].members[0].name
        tested, by_epoch = (
            run.table(name).query("member == @member", local_dict={"member": member})
            for name in ("routing.csv", "routing_by_epoch.csv")
        )
        yield (
            "routing",
            f"The expert weights that model {member} gives each of its test cases.",
            _routing(tested, groups),
        )
        yield (
            "routing-by-epoch",
            f"Mean expert weights of model {member} on its validation cases.",
            _routing_course(by_epoch),
        )
    if agreement := analysis.get("agreement"):
        spread = f"{np.mean(agreement['divergences']):.2f} ± {np.std(agreement['divergences']):.2f}"
        yield (
            "expert-agreement",
            f"How a case's two heaviest experts differ, in each fold's first model. Divergence: {spread} (mean ± sd).",
            _agreement(agreement),
        )
    if (spaces := analysis.get("spaces")) and all(space["map"] for space in spaces):
        probe = " The probe is linear, on the embeddings, averaged over all folds." if len(spaces) > 1 else ""
        yield (
            "embeddings",
            "t-SNE of the first model's embeddings of its test cases." + probe,
            _spaces(run, spaces, groups),
        )


def _groups(run: SavedRun) -> pd.Series:
    """Each tested case's class, or for other tasks its half of the labels."""
    task = run.record.tasks[0]
    labels = run.predictions.set_index("id")[run.tasks.prefix(task) + "label"]
    if isinstance(task, Classification):
        return labels.astype(pd.CategoricalDtype([*task.classes, ""])).cat.rename_categories({"": "no label"})
    cut = labels.median()
    return labels.map(
        lambda x: "no label" if np.isnan(x) else f"{task.label} {'>' if x > cut else '≤'} {cut:.3g}"
    ).astype("category")


def _learning_curves(history: pd.DataFrame) -> Figure:
    figure, axes = new_axes(5.0, xlabel="Epoch", ylabel="Loss")
    for _, own in history.groupby("member"):
        for column, colour in (("training_loss", COLOURS[0]), ("validation_loss", COLOURS[1])):
            axes.plot(own["epoch"], own[column], color=colour, linestyle="-", alpha=0.5, linewidth=1)
    chosen = history[history["chosen"]]
    axes.scatter(chosen["epoch"], chosen["validation_loss"], color=COLOURS[1], s=12, zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes, ["training", "validation"], handles=axes.lines[:2])
    return figure


def _routing(routing: pd.DataFrame, groups: pd.Series) -> Figure:
    experts = list(routing.filter(like="expert_"))
    routing = routing.assign(group=groups[routing["id"]].array).sort_values(["group", *experts])
    sizes = routing.groupby("group").size()
    figure, axes = new_axes(5.0, max(3.2, 0.22 * len(sizes)), xlabel="Expert")
    mesh = axes.pcolormesh(routing[experts].to_numpy(), cmap=ATTENTION_MAP, vmin=0, vmax=1, rasterized=True)
    axes.hlines(sizes.cumsum().iloc[:-1], 0, len(experts), color="white", linewidth=2)
    axes.set_xticks(np.arange(len(experts)) + 0.5, map(str, range(len(experts))))
    axes.set_yticks(sizes.cumsum() - sizes / 2, sizes.index)
    axes.invert_yaxis()
    figure.colorbar(mesh, label="Weight")
    return figure


def _routing_course(by_epoch: pd.DataFrame) -> Figure:
    means = by_epoch.filter(regex="^(epoch|expert_)").groupby("epoch").mean()
    figure, axes = new_axes(5.0, xlabel="Epoch", ylabel="Mean weight", ylim=(-0.02, 1))
    axes.plot(means.index, means.to_numpy())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes, [f"expert {i}" for i in range(means.shape[1])])
    return figure


def _agreement(agreement: dict[str, Any]) -> Figure:
    figure = Figure((5.0, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.hist(agreement["divergences"], bins=np.linspace(0, 1, 26))
    left.set(xlabel="Jensen–Shannon divergence", ylabel="Cases")
    right.errorbar(
        agreement["fractions"],
        agreement["overlap_mean"],
        agreement["overlap_sd"],
        marker="o",
        markersize=3,
        elinewidth=0.8,
    )
    right.set(xlabel="Top fraction of instances", ylabel="Intersection over union", ylim=(0, 1.05))
    return figure


def _spaces(run: SavedRun, spaces: list[dict[str, Any]], groups: pd.Series) -> Figure:
    figure = Figure((5.0 if len(spaces) == 1 else 8.0, 3.2), layout="constrained")
    for axes, space in zip(figure.subplots(1, len(spaces), squeeze=False)[0], spaces, strict=True):
        points = pd.DataFrame(space["map"]).groupby(groups[space["ids"]].array)
        for i, (_, own) in enumerate(points):
            axes.plot(own[0], own[1], "o^sDvP"[i % 6], color=COLOURS[i % len(COLOURS)], markersize=4, alpha=0.8)
        probe = (
            f"\nprobe {METRIC_NAMES[run.record.tasks[0].headline]} {with_interval(space['probe'])}"
            if "probe" in space
            else ""
        )
        axes.set(title=space["title"] + probe, xticks=[], yticks=[])
        legend(axes, [str(name) for name, _ in points])
    return figure
