from pathlib import Path
from typing import Unpack

from slidemix.api.keywords import CalibrateOptions
from slidemix.api.results import Predictions, Run, opened
from slidemix.api.signatures import with_settings
from slidemix.inference.new_cases import load_new_cases
from slidemix.inference.predictor import RunPredictor
from slidemix.inference.recalibration import calibration_targets, recalibrate
from slidemix.io.output import claim
from slidemix.io.tables.table import TableLike
from slidemix.reporting.choices import inherit_names
from slidemix.reporting.model_card import package_with_card
from slidemix.reporting.report import write_report
from slidemix.runs.hiding import refuse_unhidden
from slidemix.runs.record import RECALIBRATED
from slidemix.settings.commands import resolve_for_run
from slidemix.settings.unused import unused_by_tasks


@with_settings
def calibrate(
    model: str | Path | Run | Predictions,
    input: str | Path,
    table: TableLike,
    *,
    out: str | Path,
    **options: Unpack[CalibrateOptions],
) -> Predictions:
    """Refit a model's probabilities, threshold and prediction sets on labelled local patients, without training.

    `out` then serves as the model. Its predictions and figures are cross-validated, and
    `.metrics_table("before")` gives those of the model as it came.
    """
    as_given = opened(model)
    as_given.refuse_without_label()
    settings = resolve_for_run(options, as_given.record.settings)
    settings.refuse(unused_by_tasks(as_given.tasks))
    run, config = calibration_targets(as_given, settings, options, Path(out))
    if not run.unpacked:  # the result is a package, which may not give a training patient away
        refuse_unhidden(run)
    predictor = RunPredictor(run, settings.machine)
    with claim(out, "calibration", overwrite=settings.overwrite) as folder:
        new = load_new_cases(predictor, input, table, settings, folder.path / "features", folder, fitted_on=True)
        package_with_card(recalibrate(predictor, new, settings, config, folder), folder.work / RECALIBRATED)
        folder.commit()
        inherit_names(folder.path, run.path)
        write_report(folder.path)
    return Predictions(folder.path, run.tasks)
