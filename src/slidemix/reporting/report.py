"""report.html, as a function of a run's or a prediction's folder."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from slidemix.files import read_json
from slidemix.reporting import prose
from slidemix.reporting.performance_figures import Drawn, audit_figure, task_figures
from slidemix.reporting.sections import case_pictures, confident_errors, contact_sheet, patient_table
from slidemix.reporting.style import LEADING_METRICS, METRIC_NAMES, drawing, embedded_svg, write_page
from slidemix.reporting.training_figures import training_figures
from slidemix.runs.record import About
from slidemix.runs.results import Predictions
from slidemix.runs.run import Run
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.text import file_name

MOST_LISTED_INPUTS = 2000


def write_report(folder: Path) -> Path:
    results: Predictions
    if (folder / "model.json").exists():
        about = About.model_validate(read_json(folder / "model.json"))
        results, features = Predictions(folder, Tasks(about.tasks)), sorted(folder.glob("features/[!.]*.h5"))
    else:
        results = run = Run.load(folder)
        about, features = run.record, [part.path for part in run.record.parts.values()]
    predictions, inputs, metrics = results.predictions, results.inputs, results.metrics or {"targets": {}}
    scored = predictions[~predictions["in_training"]] if "in_training" in predictions else predictions

    with drawing(), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a survival band is undefined where its curve is 0 or 1
        targets = [
            _target(results, task, results.tasks.view(task, scored), metrics["targets"][task.label])
            for task in about.tasks
            if task.label in metrics["targets"]
        ]
        training = []
        if isinstance(results, Run):
            analysis = read_json(folder / "analysis.json") if (folder / "analysis.json").exists() else {}
            training = _embedded(training_figures(results, analysis), folder)

    cautions = [caution for target in targets for caution in target["cautions"]]
    cautions += prose.run_cautions(about, predictions["unfamiliar"].mean())
    if len(scored) < len(predictions):
        cautions.append(
            f"{len(predictions) - len(scored)} cases were in the training cohort. They are left out of all figures."
        )
    if len(results.failed):
        cautions.append(f"{len(results.failed)} inputs failed and are left out. They are listed under Inputs.")
    noted = inputs[inputs["reason"] != ""].sort_values("status", kind="stable")
    write_page(
        folder / "report.html",
        "report.html",
        about=about,
        model=prose.model_name(about),
        protocol=prose.protocol(results.record) if isinstance(results, Run) else None,
        patients=len({case.patient for case in results.record.cases}) if isinstance(results, Run) else None,
        parameters=metrics.get("parameters"),
        targets=targets,
        cautions=cautions,
        fates=inputs["status"].value_counts().to_dict(),
        noted=noted.head(MOST_LISTED_INPUTS).to_dict("records"),
        unlisted=max(0, len(noted) - MOST_LISTED_INPUTS),
        training=training,
        masks=contact_sheet(features) if about.features.kind == "slides" else [],
        table=patient_table(predictions),
        methods=prose.methods(about),
    )
    return folder / "report.html"


def _embedded(figures: Iterable[Drawn], folder: Path, prefix: str = "") -> list[dict[str, str]]:
    return [
        {"caption": caption, "source": embedded_svg(figure, folder / "figures" / f"{prefix}{name}.svg")}
        for name, caption, figure in figures
    ]


def _target(results: Predictions, task: AnyTask, table: pd.DataFrame, summary: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{file_name(task.label)}-" if results.tasks.prefix(task) else ""
    audit = (
        [("audit", "Pooled held-out figures, with 95% intervals.", audit_figure(task, summary))]
        if "audit" in summary
        else []
    )
    errors = confident_errors(task, table).to_dict("records")
    leading = [name for name in LEADING_METRICS if name in summary["pooled"]]
    return {
        "task": task,
        "summary": summary,
        "sentence": prose.target_sentence(task, table["label"].value_counts().to_dict()),
        "cautions": list(prose.cautions(task, summary)),
        "comparisons": list(prose.comparisons(task, summary)),
        "leading": leading,
        "per_part": leading + [name for name in ("brier", "calibration_error") if name in summary["pooled"]],
        "all": {name: METRIC_NAMES.get(name, f"F1 of {name[3:]}") for name in summary["pooled"]},
        "figures": _embedded(task_figures(task, table), results.path, prefix),
        "audit_figures": _embedded(audit, results.path, prefix),
        "errors": [error | {"pictures": case_pictures(results.path, error["id"])} for error in errors],
    }
