"""A result's figures and summary, for a notebook."""

from matplotlib.figure import Figure

from slidemix.errors import choose
from slidemix.plotting import drawing
from slidemix.reporting import prose
from slidemix.reporting.report import all_figures
from slidemix.reporting.style import LEADING_METRICS, render
from slidemix.runs.results import SavedPredictions


def named_figure(results: SavedPredictions, name: str) -> Figure:
    with drawing():
        return choose("figure", name, {name: figure for name, _, figure in all_figures(results)})


def summary_html(results: SavedPredictions) -> str:
    summaries = (results.metrics or {"targets": {}})["targets"]
    targets = [
        {
            "label": task.label,
            "cases": summary["cases"],
            "metrics": {name: summary["pooled"][name] for name in LEADING_METRICS if name in summary["pooled"]},
            "sentences": [*prose.comparisons(task, summary), *prose.cautions(task, summary)],
        }
        for task in results.tasks
        if (summary := summaries.get(task.label))
    ]
    return render("summary.html", path=results.path, cases=len(results.predictions), targets=targets)
