"""Every claim that slidemix makes about a result. The console, the report, the workbook and a notebook all show these
same findings, so they cannot disagree. The model card shows those that a package may hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from slidemix.bags.scales import ODD_SCALE, odd_scale_caution
from slidemix.core.text import how_many
from slidemix.evaluation.results import LabelSummary
from slidemix.reporting import checks
from slidemix.reporting.blocks import Cell, Finding, Interval, Table
from slidemix.reporting.calibration import calibration_finding
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.instance_types import carrier_findings, type_findings
from slidemix.reporting.sections.changes import change_findings
from slidemix.reporting.sections.learning_curve import learning_curve_findings
from slidemix.reporting.sections.months import month_findings
from slidemix.reporting.subgroup_findings import subgroup_findings
from slidemix.reporting.tasks import task_reports
from slidemix.reporting.tasks.base import TaskReport
from slidemix.runs.seen import UNKNOWN_PATIENTS

NO_SIGNAL = "no signal"  # the topic of the answer that comes before the counts
USES_GAPS = (
    "An earlier slidemix trained this model, and let it use whether a patient has a source or a clinical value. If "
    "such a test was ordered because of the suspected outcome, its figures are too high. Train again."
)


def findings_of(report: Report) -> list[Finding]:
    """Return every finding, each saying whose it is. Those on external cohorts come first."""
    summaries = report.cohort.metrics.targets
    found = [f for part in task_reports(report) for f in label_findings(part, summaries.get(part.task.label))]
    at_chance = {finding.label for finding in found if finding.topic == checks.CHANCE and finding.outcome == "failed"}
    # The evidence by type is that of the first label.
    could_be_guessing = any(task.label in at_chance for task in report.cohort.metadata.tasks[:1])
    found += subgroup_findings(report)
    found += change_findings(report)
    found += type_findings(report)
    found += [] if could_be_guessing else carrier_findings(report)
    found += learning_curve_findings(report)
    found += month_findings(report)
    giveaways = (text for summary in summaries.values() if summary.inputs for text in summary.inputs.giveaways)
    found += [
        Finding("giveaway", text, is_caution=True, check="shortcuts", outcome="failed")
        for text in dict.fromkeys(giveaways)
    ]
    found += [Finding("absent cohort", text, is_caution=True) for text in report.absent]
    for cohort in report.cohorts:
        title = "" if cohort is report.cohort else cohort.title
        found += [replace(finding, cohort=title) for finding in _cohort_findings(report, cohort)]
    found = checks.without_empty_passes(found)
    places = {cohort.title: place for place, cohort in enumerate(report.external_first)}
    found.sort(key=lambda finding: (places[finding.cohort or report.cohort.title], finding.topic != NO_SIGNAL))
    found = [replace(f, text=(whose := _whose(report, f)) + f.text, opening=whose) for f in found]
    return [*found, *checks.not_made(found, _why_unchecked(report))]


def label_findings(part: TaskReport, summary: LabelSummary | None) -> Iterator[Finding]:
    """Yield the findings that follow from one label's figures alone. Without a summary, no case was scored."""
    yield from part.findings(summary)
    if summary:
        yield checks.against_chance(part, summary)
        if summary.folds_differ:
            yield Finding("folds", f"The folds differ in “{part.name}”, so {part.evening}.", part.task.label)
        yield from checks.against_rivals(part, summary)
        yield from checks.shortcuts(part, summary)
        yield from checks.gains(part, summary)


def further_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Return those that are neither an answer nor part of a check."""
    return [finding for finding in findings if not (finding.is_answer or finding.check)]


def in_words(findings: Sequence[Finding]) -> list[str]:
    """Return the findings as lines of plain text: the answers, each check with its verdict, and then the rest."""
    verdicts = [
        " ".join(
            [f"{result.check.capitalize()}: {result.verdict}.", *(f.text for each in result.paragraphs for f in each)]
        )
        for result in checks.results_of(findings)
    ]
    return [*(f.text for f in findings if f.is_answer), *verdicts, *(f.text for f in further_findings(findings))]


def findings_table(findings: Sequence[Finding]) -> Table:
    """Return the findings as a sheet of the workbook."""
    rows: list[list[Cell]] = [
        [
            *(f.label, f.topic, f.verdict, Interval(f.figure) if f.figure else "", f.patients or "", f.text),
            *("the answer" if f.is_answer else f.check or "", f.outcome or "", f.cohort),
        ]
        for f in findings
    ]
    header = ["Label", "Topic", "Verdict", "Figure", "Patients", "In words", "Check", "Outcome", "External cohort"]
    return Table("Findings", "The findings of the report's first screen.", header, rows)


def _whose(report: Report, finding: Finding) -> str:
    """Return the words before a finding that name its cohort and its label, where there are several."""
    is_listed = finding.is_answer or finding.check
    is_own = is_listed and report.others and finding.topic != "giveaway"
    label = report.variables.name(finding.label) if is_listed and len(report.cohort.metadata.tasks) > 1 else ""
    names = [finding.cohort or (report.cohort.title if is_own else ""), "" if f"“{label}”" in finding.text else label]
    return f"{', '.join(filter(None, names))}: " if any(names) else ""


def _why_unchecked(report: Report) -> str:
    if not report.cohort.metadata.tasks:
        return "This check is made of a label of the patients, and the model only gives types."
    if not any(cohort.targets for cohort in report.cohorts):
        return "No new case has a label."
    return "These results do not allow it."


def _cohort_findings(report: Report, cohort: ReportedCohort) -> Iterator[Finding]:
    """Yield a cohort's answers, how it stands to chance and to the training cohort, and its cautions."""
    for part in task_reports(report):
        if not (summary := cohort.metrics.targets.get(part.task.label)):
            yield from part.calls() if cohort is report.cohort else ()
            continue
        chance = checks.against_chance(part, summary)
        if chance.outcome == "failed":
            text = "The model does not measurably beat chance, so these counts could come from guessing."
            yield Finding(NO_SIGNAL, text, part.task.label, chance.verdict, is_answer=True)
        yield from part.counted_answer(cohort, summary)
        yield calibration_finding(part, summary)
        yield from [] if cohort is report.cohort else [chance]
    yield from checks.shift(report, cohort)
    yield from (Finding(topic, text, is_caution=True) for topic, text in _cohort_cautions(cohort))


def _cohort_cautions(cohort: ReportedCohort) -> Iterator[tuple[str, str]]:
    """Yield the topic and the text of each caution that holds whatever the label."""
    yield from (("drawings", text) for text in cohort.metrics.cautions)
    if cohort.metadata.unknown_patients and cohort.targets:
        yield "patients", UNKNOWN_PATIENTS
    record = cohort.record
    if record and not record.columns["patient"] and all([case.patient] == case.files for case in record.cases):
        text = (
            "The table has no patient column, so each file counts as its own patient. If some share a patient, these "
            "figures are too high."
        )
        yield "patients", text
    for how, count in cohort.known_cases.items():
        yield "patients", f"All figures leave out {how_many(count, 'case')} that the model was {how} on."
    if failed := (cohort.inputs["status"] == "failed").sum():
        yield "inputs", f"The results leave out {how_many(failed, 'input')} that failed. inputs.csv says why."
    if odd := cohort.inputs["reason"].str.contains(ODD_SCALE, regex=False).sum():
        yield "scale", odd_scale_caution(f"{how_many(odd, 'file')}, marked in inputs.csv,")
    if cohort.metadata.may_use_gaps:
        yield "version", USES_GAPS
    if cohort.is_outdated and cohort.targets:
        text = (
            "An earlier slidemix wrote this folder. The report works its figures out afresh from the saved "
            "predictions, so they can differ from those in metrics.json."
        )
        if not cohort.knows_patients and cohort.metadata.settings["unit"] == "slide":
            text += " The folder does not say which slides share a patient, so score the cohort again with `predict`."
        yield "version", text
