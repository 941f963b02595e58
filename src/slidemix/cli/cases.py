"""The commands that use a run on cases."""

from pathlib import Path
from typing import Annotated, Any

import typer

import slidemix
from slidemix.cli import printing
from slidemix.cli.app import INPUT_HELP, Input, Model, NewTable, Out, app
from slidemix.cli.options import with_options


@app.command()
@with_options
def predict(run: Model, input: Input, out: Out, table: NewTable = None, **options: Any) -> None:
    """Diagnose new cases, and score them if --table has labels."""
    results = slidemix.predict(run, input, out=out, table=table, **options)
    printing.cases(results)
    if (pages := results.path / "case-pages").exists():
        printing.line(f"A page for each case: {pages}")
    printing.finish_with_report(results)


@app.command()
@with_options
def explain(
    run: Model,
    input: Annotated[Path | None, typer.Argument(help=f"{INPUT_HELP} Default: the run's own cohort.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder to write to. Default: the run.")] = None,
    table: NewTable = None,
    **options: Any,
) -> None:
    """Write scores, heatmaps, galleries and GeoJSON for each case."""
    printing.finish(
        slidemix.explain(run, input, out=out, table=table, **options),
        f"Explanations: {(out or run).absolute() / 'explanations'}",
    )
