from pathlib import Path

from slidemix.reporting.report import write_report
from slidemix.runs.run import Run


def report(run: str | Path | Run) -> Path:
    """Write report.html again from a folder of `train`, `tune`, `run` or `predict`, and return its path."""
    return write_report(run.path if isinstance(run, Run) else Path(run).absolute())
