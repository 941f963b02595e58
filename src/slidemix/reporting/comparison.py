"""comparison.html, from comparison.csv's rows."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from slidemix.plotting import drawing
from slidemix.reporting.performance_figures import forest
from slidemix.reporting.style import METRIC_NAMES, embedded_svg, write_page

PANELS_ACROSS = 3


def write_comparison(folder: Path, table: pd.DataFrame, device: str) -> None:
    shown = table[table["headline"]].astype(object).replace({np.nan: None})
    tasks = {task: rows.to_dict("records") for task, rows in shown.groupby("task", sort=False)}
    arms = list(dict.fromkeys(shown["model"]))
    with drawing():
        across = min(PANELS_ACROSS, len(tasks))
        down = -(-len(tasks) // across)
        figure = Figure((2.5 + 2.7 * across, down * (1.1 + 0.28 * len(arms))), layout="constrained")
        panels = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
        for axes, (task, rows) in zip(panels, tasks.items(), strict=False):
            forest(
                axes, arms, [{"value": row["difference"], "low": row["low"], "high": row["high"]} for row in rows], 0
            )
            axes.set(title=task, xlabel=f"Δ {METRIC_NAMES.get(rows[0]['metric'], 'mean')}")
            axes.locator_params(axis="x", nbins=4)
        for spare in panels[len(tasks) :]:
            spare.set_axis_off()
        plot = embedded_svg(figure, folder / "comparison.svg")
    write_page(folder / "comparison.html", "comparison.html", arms=arms, tasks=tasks, plot=plot, device=device)
