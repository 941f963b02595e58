"""A package's model card. It is written from what the package holds, so it can give away nothing more."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slidemix.core.errors import SlidemixError
from slidemix.evaluation.results import LabelSummary, Metrics
from slidemix.reporting import prose
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.findings import USES_GAPS, findings_of, label_findings
from slidemix.reporting.sections.selection import training_restriction
from slidemix.reporting.style import render
from slidemix.reporting.tasks import task_reports
from slidemix.reporting.tasks.base import TaskReport
from slidemix.runs.hiding import refuse_unhidden
from slidemix.runs.package import is_package
from slidemix.runs.record import Record
from slidemix.runs.run import SavedRun
from slidemix.runs.sharing import is_checked, shared_metrics, shared_record, write_package
from slidemix.settings.commands import Settings

# The topics that put the figures in doubt, and name no patient.
SHARED_CAUTIONS = ("giveaway", "drawings", "scale", "patients", "original labels")


def package_with_card(run: SavedRun, path: Path, *, earlier_unsent: bool = False) -> None:
    """Write the model to `path` as a package, with its card."""
    metrics, record = _with_cautions(run), shared_record(run.record, Settings)
    refuse_unhidden(run, earlier_unsent=earlier_unsent)
    write_package(path, run, record, metrics, _card(run, record, metrics))


def card_html(run: SavedRun) -> str:
    """Return a package's card, for a notebook. Its text is escaped already."""
    return f"<pre>{_card(run, run.record, _with_cautions(run))}</pre>"


def _with_cautions(run: SavedRun) -> dict[str, Any]:
    """Return the package's metrics.json: the figures that the report quotes, and its cautions against them."""
    if run.unpacked:
        metrics, cautions = run.metrics, (run.metrics or {}).get("cautions", [])
    else:
        cohort = ReportedCohort.load(run.path)
        metrics = cohort.metrics.as_dict()
        cautions = [finding.text for finding in findings_of(Report(cohort)) if finding.topic in SHARED_CAUTIONS]
    if run.record.may_use_gaps and USES_GAPS not in cautions:
        cautions = [*cautions, USES_GAPS]
    return shared_metrics(metrics) | ({"cautions": cautions} if cautions else {})


def _card(run: SavedRun, record: Record, metrics: Mapping[str, Any]) -> str:
    report, figures = Report(ReportedCohort(run, record, "", [], [])), Metrics.model_validate(metrics)
    targets = [_target(part, figures.targets.get(part.task.label)) for part in task_reports(report)]
    model = prose.with_article(prose.model_name(record))
    return render(
        "card.md",
        record=record,
        model=model,
        targets=targets,
        restriction=training_restriction(record.settings),
        cautions=figures.cautions,
        checked=is_checked(run),
        has_curve=bool(run.tasks.survival),
    )


def _target(part: TaskReport, summary: LabelSummary | None) -> dict[str, Any]:
    """Return what the card says of one label."""
    names = [*part.leading_metrics(summary), "brier", "calibration_error", "coverage"] if summary else []
    findings = list(label_findings(part, summary))
    if part.report.cohort.metadata.recalibration:  # the figures are from before it, and say nothing of its threshold
        findings = [finding for finding in findings if not (finding.topic == "threshold" and finding.figure)]
    return {"task": part.task, "question": part.question(), "summary": summary, "metrics": names, "findings": findings}


def check_destination(path: Path, run: SavedRun, *, overwrite: bool) -> None:
    """Refuse a path at which something would be lost. Packaging the same model again is allowed."""
    if path.is_dir():
        raise SlidemixError(f"--out {path} is a folder. Name a file, such as {path / 'model.slidemix'}.")
    if path.exists() and not is_package(path):
        raise SlidemixError(f"{path} is not a package, and would be lost. Choose another --out.")
    if path.exists() and not overwrite and SavedRun.load(path).record.fingerprint != run.record.fingerprint:
        raise SlidemixError(f"{path} holds another model. Choose a new --out, or replace it with --overwrite.")
