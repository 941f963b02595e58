"""What commands print when they are done."""

import sys
from typing import TYPE_CHECKING, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from slidemix.runs.results import Results, SavedPredictions

SOME_FAILED = 3
MOST_PRINTED_CASES = 20


def _console() -> Console:
    """In a pipe or a log, tables keep their rows whole."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)


def line(text: str) -> None:
    _console().print(text, soft_wrap=True)


def table(header: list[str], rows: Any) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    _console().print(grid)


def figures(results: "SavedPredictions") -> None:
    from slidemix.reporting import prose
    from slidemix.reporting.cohorts import Cohort, Report
    from slidemix.reporting.style import with_interval

    report = Report(Cohort.load(results.path))
    metrics = report.cohort.metrics
    for task in results.tasks:
        if summary := metrics["targets"].get(task.label):
            views = {"pooled": "Pooled (95% interval)", "mean_over_folds": "Mean over folds"}
            views = {key: title for key, title in views.items() if key in summary}
            names = prose.leading_metrics(task, summary)
            table(
                [task.label, *views.values()],
                ([report.title(n), *(with_interval(summary[v][n]) for v in views)] for n in names),
            )
            sentences = [*prose.findings(report, task, summary), *prose.cautions(report, task, summary)]
        else:
            sentences = list(prose.threshold(report, task, None))
        for sentence in sentences:
            line(sentence)
    if (parameters := metrics.get("parameters")) and parameters["trainable"] < parameters["total"]:
        line(f"Trainable parameters: {parameters['trainable']:,} of {parameters['total']:,}.")


def cases(results: "SavedPredictions") -> None:
    predictions = results.predictions
    if len(predictions) <= MOST_PRINTED_CASES:
        table(list(predictions), predictions.to_numpy().tolist())
    line(f"Predictions: {results.path / 'predictions.csv'}")


def before_and_after(results: "SavedPredictions") -> None:
    from slidemix.reporting.cohorts import Cohort, Report
    from slidemix.reporting.sections import recalibration

    report = Report(Cohort.load(results.path))
    for task, summary in report.cohort.targets:
        compared = recalibration.before_and_after(report, task, summary)
        table(list(compared.header), compared.rows)
        for sentence in recalibration.wide_sets(report, task):
            line(sentence)


def finish(results: "Results", where: str) -> None:
    line(where)
    if failed := len(results.failed):
        line(f"{failed} inputs failed: see {results.path / 'inputs.csv'}")
        raise typer.Exit(SOME_FAILED)


def finish_with_report(results: "SavedPredictions") -> None:
    figures(results)
    finish(results, f"Report: {results.path / 'report.html'}")
