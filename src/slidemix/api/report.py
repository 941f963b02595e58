from pathlib import Path

from slidemix.api.results import Predictions
from slidemix.reporting.report import write_report


def report(run: str | Path | Predictions) -> Path:
    """Write report.html again from a folder of `train`, `tune`, `run` or `predict`, and return its path."""
    return write_report(run.path if isinstance(run, Predictions) else Path(run).absolute())
