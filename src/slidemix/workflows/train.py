from pathlib import Path
from typing import Any

from slidemix.cohort.tables import TableLike
from slidemix.reporting.report import write_report
from slidemix.reporting.sections import confident_errors
from slidemix.runs.folder import Folder, claim
from slidemix.runs.run import Run
from slidemix.workflows._analysing import analyse
from slidemix.workflows._assembling import assemble
from slidemix.workflows._explaining import cohort_subjects, explain_all
from slidemix.workflows._fitting import Experiment, fit
from slidemix.workflows._settings import resolve
from slidemix.workflows._study import study_of_features


def train(
    features: str | Path, table: TableLike, *, label: str | list[str] | None = None, out: str | Path, **options: Any
) -> Run:
    """Cross-validate a model on feature files, and write the run and its report to `out`."""
    settings = resolve(options | {"label": label})
    study = study_of_features(features, table, settings, Path(out))
    with claim(out, "run", overwrite=settings.overwrite) as folder:
        experiment = Experiment(study, settings, folder.path)
        return present(cross_validate(experiment, folder), experiment)


def cross_validate(experiment: Experiment, folder: Folder, control: Run | None = None) -> Run:
    folder.begin(experiment.stamp)
    fit(experiment.jobs, experiment.settings)
    return assemble(experiment, control)


def present(run: Run, experiment: Experiment, control: Run | None = None, *, explain_everyone: bool = False) -> Run:
    """Analyse the run, explain its most confident errors or all of its cases, and write the report."""
    analyse(run, experiment.study, experiment.settings, control)
    errors = {
        name for task in run.tasks for name in confident_errors(task, run.tasks.view(task, run.predictions))["id"]
    }
    rows = [row for row, case in enumerate(run.record.cases) if explain_everyone or case.id in errors]
    explain_all(run, cohort_subjects(run, rows), run.path, experiment.settings)
    write_report(run.path)
    return run
