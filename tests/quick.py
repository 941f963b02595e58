"""Ways for a test to do no more work than its subject needs."""

from contextlib import contextmanager
from unittest.mock import patch

from slidemix.settings.commands import resolve
from slidemix.settings.unused import unused_by_model


@contextmanager
def without_reports():
    """Meanwhile, no command writes a report, and training explains no case: neither its errors nor, in `run`, all."""
    with (
        patch("slidemix.reporting.report._write", lambda report: report.cohort.results.path / "report.html"),
        patch("slidemix.workflows.presenting._explain_and_report"),
    ):
        yield


def for_model(options):
    """Return those of the options that their model reads, since it refuses the others."""
    unused = unused_by_model(resolve(options))
    return {name: value for name, value in options.items() if name not in unused}


def shape_for(model, **shape):
    """Return those of the keywords of `build_model` that this model reads."""
    return {name: value for name, value in for_model(shape | {"model": model}).items() if name != "model"}
