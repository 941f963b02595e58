"""report.html, as a function of a run's or a prediction's folder."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from slidemix.evaluation.shift import shift_notice
from slidemix.explanations.explanation import current_explanations
from slidemix.files import read_json
from slidemix.ledger import rewriting
from slidemix.plotting import drawing
from slidemix.reporting import prose
from slidemix.reporting.performance_figures import Drawn, audit_figure, task_figures
from slidemix.reporting.sections import case_pictures, confident_errors, contact_sheet, patient_table
from slidemix.reporting.style import LEADING_METRICS, METRIC_NAMES, embedded_svg, write_page
from slidemix.reporting.training_figures import training_figures
from slidemix.runs.record import About
from slidemix.runs.results import SavedPredictions
from slidemix.runs.run import SavedRun
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.text import file_name

MOST_LISTED_INPUTS = 2000


def write_report(folder: Path) -> Path:
    results: SavedPredictions
    if (folder / "model.json").exists():
        about = About.model_validate(read_json(folder / "model.json"))
        results = SavedPredictions(folder, Tasks(about.tasks))
        features = [folder / "features" / f"{name}.h5" for name in results.inputs.query("status == 'used'")["id"]]
    else:
        results = run = SavedRun.load(folder)
        about, features = run.record, [file.path for file in run.record.files.values()]
    predictions, inputs, metrics = results.predictions, results.inputs, results.metrics or {"targets": {}}
    scored = _scored(predictions)

    with drawing(), rewriting(folder / "figures") as draft:
        shown = {
            name: {"caption": caption, "source": embedded_svg(figure, draft / f"{name}.svg"), "section": section}
            for section, figures in _sections(results)
            for name, caption, figure in figures
        }

    def figures_of(*section: str) -> list[dict[str, Any]]:
        return [own for own in shown.values() if own["section"] == section]

    explained = current_explanations(folder)
    targets = [
        _target(task, results.tasks.view(task, scored), metrics["targets"][task.label], explained)
        | {"figures": figures_of("task", task.label), "audit_figures": figures_of("audit", task.label)}
        for task in about.tasks
        if task.label in metrics["targets"]
    ]
    cautions = [caution for target in targets for caution in target["cautions"]]
    cautions += prose.run_cautions(about, predictions["unfamiliar"].mean())
    cautions += shift_notice(folder)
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
        protocol=prose.protocol(results.record) if isinstance(results, SavedRun) else None,
        patients=len({case.patient for case in results.record.cases}) if isinstance(results, SavedRun) else None,
        parameters=metrics.get("parameters"),
        targets=targets,
        cautions=cautions,
        statuses=inputs["status"].value_counts().to_dict(),
        noted=noted.head(MOST_LISTED_INPUTS).to_dict("records"),
        unlisted=max(0, len(noted) - MOST_LISTED_INPUTS),
        training=figures_of("training"),
        masks=contact_sheet(features) if about.features.kind == "slides" else [],
        table=patient_table(predictions),
        methods=prose.methods(about),
    )
    return folder / "report.html"


def _scored(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[~predictions["in_training"]] if "in_training" in predictions else predictions


def _sections(results: SavedPredictions) -> Iterator[tuple[tuple[str, ...], Iterable[Drawn]]]:
    scored, summaries = _scored(results.predictions), (results.metrics or {"targets": {}})["targets"]
    for task in (task for task in results.tasks if task.label in summaries):
        prefix, summary = f"{file_name(task.label)}-" if results.tasks.prefix(task) else "", summaries[task.label]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a survival band is undefined where its curve is 0 or 1
            figures = [
                (prefix + n, caption, f) for n, caption, f in task_figures(task, results.tasks.view(task, scored))
            ]
        yield ("task", task.label), figures
        if "audit" in summary:
            caption = "Pooled held-out figures, with 95% intervals."
            yield ("audit", task.label), [(f"{prefix}audit", caption, audit_figure(task, summary))]
    if isinstance(results, SavedRun):
        analysis = read_json(path) if (path := results.path / "analysis.json").exists() else {}
        yield ("training",), training_figures(results, analysis)


def all_figures(results: SavedPredictions) -> list[Drawn]:
    return [drawn for _, figures in _sections(results) for drawn in figures]


def _target(task: AnyTask, table: pd.DataFrame, summary: dict[str, Any], explained: dict[str, Path]) -> dict[str, Any]:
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
        "errors": [error | {"pictures": case_pictures(explained.get(error["id"]))} for error in errors],
    }
