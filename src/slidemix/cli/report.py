"""The command that writes a report."""

import slidemix
from slidemix.cli import printing
from slidemix.cli.app import Run, app


@app.command()
def report(run: Run) -> None:
    """Write report.html again."""
    printing.line(f"Report: {slidemix.report(run)}")
