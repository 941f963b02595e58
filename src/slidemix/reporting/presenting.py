"""What follows training: the pictures that the report shows, and the report."""

from pathlib import Path

from slidemix.execution.hardware import Hardware
from slidemix.explanations.cases import cohort_cases
from slidemix.explanations.explainer import Explainer
from slidemix.reporting.report import write_report
from slidemix.reporting.sections.cases import confident_errors
from slidemix.runs.run import SavedRun
from slidemix.settings import Settings


def present(run: SavedRun, settings: Settings, pictures: dict[str, Path], *, explain_everyone: bool = False) -> None:
    """Explain the most confident errors, or every case, and write the report."""
    predictions = run.predictions
    errors = {name for task in run.tasks for name in confident_errors(task, run.tasks.view(task, predictions))["id"]}
    rows = [row for row, case in enumerate(run.record.cases) if explain_everyone or case.id in errors]
    explainer = Explainer(run, Hardware.choose(settings.machine), pictures, settings.embedding.images.slide_mpp)
    explainer.write(cohort_cases(run, rows), run.path, overwrite=settings.overwrite)
    write_report(run.path)
