"""The command that writes a report."""

from typing import Any

import slidemix
from slidemix.cli import printing
from slidemix.cli.app import Run, app
from slidemix.cli.options import with_options


@app.command()
@with_options
def report(run: Run, **options: Any) -> None:
    """Write the report again, with external cohorts or display names."""
    path = slidemix.report(run, **options)
    printing.line(f"Figures: {path.parent / 'figures'}\nTables: {path.with_suffix('.xlsx')}\nReport: {path}")
