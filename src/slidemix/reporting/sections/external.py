"""The cohorts of `--with`, in one table and on one plot with the report's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from slidemix.evaluation.bootstrap import Bootstrap
from slidemix.evaluation.summary import estimates
from slidemix.reporting import prose
from slidemix.reporting.blocks import Block, Cell, Heading, Interval, Plot, Table
from slidemix.reporting.cohorts import Cohort, Report, Summary
from slidemix.reporting.figures import classes as figures
from slidemix.reporting.figures.base import forest_figure
from slidemix.reporting.sections import classes, survival
from slidemix.reporting.sections.performance import NOT_COMPARABLE_NOTE, comparable, overall_metrics
from slidemix.reporting.style import LEADING_METRICS, METRIC_NAMES
from slidemix.tasks.classification import Classification
from slidemix.tasks.survival import Survival
from slidemix.tasks.targets import AnyTask

Scored = Sequence[tuple[Cohort, Summary]]


def external_cohorts(report: Report) -> Iterator[Block]:
    for task in report.cohort.about.tasks if report.others else ():
        scored = [(own, summary) for own in report.cohorts if (summary := own.metrics["targets"].get(task.label))]
        if not any(own is not report.cohort for own, _ in scored):
            continue
        yield Heading(f"All cohorts on {task.label}")
        yield _joint_table(report, task, scored)
        if isinstance(task, Classification):
            yield from _joint_curves(report, task, scored)
            continue
        metric = METRIC_NAMES[task.headline]
        values = {own.title: summary["pooled"][task.headline] for own, summary in scored}
        draw = partial(forest_figure, values, task.chance, metric)
        yield Plot(report.file(task, "cohorts"), f"{metric} in each cohort, with 95% intervals.", draw)
        for own, summary in scored:
            if isinstance(task, Survival) and own is not report.cohort:
                yield Heading(f"Survival in {own.title}", 3)
                yield from survival.curves_and_hazards(report, own, task, summary)


def _joint_table(report: Report, task: AnyTask, scored: Scored) -> Table:
    summaries = [summary for _, summary in scored]
    names = [name for summary in summaries for name in overall_metrics(task, summary)] + prose.sensitivities(task)
    rows: list[list[Cell]] = [
        [count.capitalize(), *(own[count] for own in summaries)] for count in ("patients", "cases")
    ]
    if isinstance(task, Classification):
        names += [f"coverage_{name}" for name in task.classes]
        counts = [cohort.scored(task)["label"].value_counts() for cohort, _ in scored]
        rows += [[f"Cases of {report.name(c)}", *(int(own.get(c, 0)) for own in counts)] for c in task.classes]
    for name in dict.fromkeys(names):
        cells = [
            comparable(task, name, s["pooled"][name], s["lacks"]) if name in s["pooled"] else "" for s in summaries
        ]
        rows.append([report.title(name), *cells])
    for key in ("alone", "adjusted") if isinstance(task, Survival) else ():
        # Hazard ratios that are adjusted for different things are not set side by side.
        analyses = [own["survival"] for own in summaries]
        adjusted_for = analyses[0]["adjusted_for"]
        if key == "alone" or adjusted_for:
            how = "" if key == "alone" else f", adjusted for {prose.listed(adjusted_for)}"
            cells = [
                Interval(own["hazard_ratios"][0][key], 2, missing="not estimable")
                if key == "alone" or set(own["adjusted_for"]) == set(adjusted_for)
                else ""
                for own in analyses
            ]
            rows.append([f"Hazard ratio per standard deviation of the cohort's risks{how}", *cells])
    rows.append(["Share out of distribution", *(float(own.scored(task)["unfamiliar"].mean()) for own, _ in scored)])
    if any(refits := [own.about.recalibration for own, _ in scored]):
        rows.append(["Patients on whom it was recalibrated", *(own.patients if own else "none" for own in refits)])
    caption = f"Performance on {task.label} in each cohort, with 95% intervals."
    if report.cohort.record:
        caption += " An internal case is predicted by the models that held it out, and an external one by all of them."
    caption += NOT_COMPARABLE_NOTE * any(own["lacks"] for own in summaries)
    return Table(report.file(task, "All cohorts"), caption, ["Metric", *(own.title for own, _ in scored)], rows)


def _joint_curves(report: Report, task: Classification, scored: Scored) -> Iterator[Block]:
    """Over the classes that all share. A cohort of one class has no curve."""
    scored = [(own, summary) for own, summary in scored if task.outputs - len(summary["lacks"]) > 1]
    lacking = sorted({name for _, summary in scored for name in summary["lacks"]})
    shared = [name for name in task.classes if name not in lacking]
    if not scored or len(shared) < 2:
        return
    tables = {own.title: (table := own.scored(task))[table["label"].isin(shared)] for own, _ in scored}
    pooled = {own.title: summary["pooled"] for own, summary in scored}
    over = ""
    if lacking:
        over = f" Only cases of {prose.listed(map(report.name, shared))} count, since not all cohorts have the others."
        pooled = {
            title: estimates(task.without(lacking), [own], Bootstrap(own["group"])) for title, own in tables.items()
        }
        names = [name for name in LEADING_METRICS if name in scored[0][1]["pooled"]]
        rows: list[list[Cell]] = [["Cases", *map(len, tables.values())]]
        rows += [[report.title(name), *(Interval(own[name]) for own in pooled.values())] for name in names]
        caption = f"Performance over the same classes in each cohort, with 95% intervals.{over}"
        yield Table(report.file(task, "Shared classes"), caption, ["Metric", *tables], rows)
    ranked = [task.classes[task.focus]] if task.outputs == 2 else shared
    rocs = {
        classes.with_figure(title, "AUROC", pooled[title]["auroc"]): classes.curves(task, own, ranked, ranked)
        for title, own in tables.items()
    }
    what = f"for {report.name(ranked[0])}" if task.outputs == 2 else "averaged over the classes, each against the rest"
    draw = partial(figures.roc_figure, rocs, bool(task.positive))
    yield Plot(report.file(task, "cohorts-roc"), f"Each cohort's ROC curve, {what}.{over}", draw)
    stated = [classes.stated_curve(task, own, title) for title, own in tables.items()]
    draw = partial(figures.reliability_figure, stated, classes.stated_class(report, task))
    yield Plot(report.file(task, "cohorts-reliability"), f"Each cohort's calibration, with 95% intervals.{over}", draw)
    if task.outputs == 2:
        for name in [task.positive] if task.positive else task.classes:
            yield from _of_one_class(report, task, name, tables, pooled)


def _of_one_class(
    report: Report, task: Classification, name: str, tables: dict[str, pd.DataFrame], pooled: dict[str, Summary]
) -> Iterator[Plot]:
    suffix, shown = "" if task.positive else f"-{task.classes.index(name) + 1}", report.name(name)
    plain = [classes.curves(task, own, [name], [title])[0] for title, own in tables.items()]
    titled = [
        replace(own, name=classes.with_figure(own.name, "AP", pooled[own.name][f"average_precision_{name}"]))
        for own in plain
    ]
    yield Plot(
        report.file(task, f"cohorts-precision-recall{suffix}"),
        f"Each cohort's precision against recall for {shown}. AP is the average precision.",
        partial(figures.precision_recall_figure, titled, f" for {shown}"),
    )
    yield Plot(
        report.file(task, f"cohorts-decision-curve{suffix}"),
        f"{classes.DECISION_CAPTION} They are for {shown}, in each cohort.",
        partial(figures.decision_figure, plain, f" for {shown}"),
    )
