"""Subgroups: their tests against textbook ones, their verdicts on known answers, and what the report says of them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix.core.errors import SlidemixError
from slidemix.evaluation.covariates import levels
from slidemix.evaluation.cut_points import read_cut_points, refuse_unfit_cuts
from slidemix.evaluation.results import UNDEFINED, Breakdown, Estimate, Fall
from slidemix.evaluation.subgroups import subgroup_views
from slidemix.evaluation.summary import summarise
from slidemix.reporting.blocks import Plot
from slidemix.reporting.cohorts import Report
from slidemix.reporting.config import ReportConfig
from slidemix.reporting.findings import findings_of
from slidemix.reporting.sections.subgroups import subgroups
from slidemix.reporting.subgroup_findings import subgroup_findings
from slidemix.reporting.tasks import task_reports
from slidemix.reporting.tasks.classification import ClassificationReport
from slidemix.tasks.classification import Classification
from slidemix.tasks.task import Calibration

from known_subgroups import STUDIES, cohort, simulate_subgroups, verdicts
from quick import without_reports
from simulated import as_targets, table_of

TASK = Classification(label="y", classes=["a", "b"], positive="b")


def breakdowns(table, task=TASK, **covariates):
    views = subgroup_views(task, table, pd.DataFrame(covariates, table["id"], dtype=object), {})
    return {each.variable: each for each in views["breakdowns"]}


def predictions(labels, p):
    return table_of(TASK, as_targets(labels), np.c_[1 - p, p], Calibration(prior=[0.5, 0.5], plausible_from=[0.1] * 2))


@pytest.mark.parametrize(("found", "missed"), [((3, 40), (8, 14)), ((10, 20), (10, 9)), ((12, 20), (0, 10))])
def test_two_sensitivities_are_compared_as_by_fishers_exact_test(found, missed):
    counts = [*found, *missed, 10, 10]
    table = predictions(np.repeat([1, 1, 1, 1, 0, 0], counts), np.repeat([0.9, 0.9, 0.1, 0.1, 0.2, 0.2], counts))
    test = breakdowns(table, subtype=np.repeat(list("xyxyxy"), counts))["subtype"].tests["sensitivity"]
    exact = 2 * min(fisher_exact([found, missed], side).pvalue for side in ("less", "greater"))
    assert test.p == pytest.approx(exact, rel=0.3)


def test_the_figures_are_scikit_learns_and_p_is_multiplied_by_the_number_of_tests():
    rng = np.random.default_rng(0)
    labels, site, sex = (
        rng.integers(2, size=200),
        rng.choice(["A", "B"], 200, p=[0.7, 0.3]),
        rng.choice(["f", "m"], 200),
    )
    p = 1 / (1 + np.exp(-rng.normal(size=200) - 2 * (labels - 0.5) * (site == "A")))
    found = breakdowns(predictions(labels, p).assign(site=site), sex=sex, hospital=site)
    assert list(found) == ["sex", "site"]  # the hospital is the site, which is tested once
    each = [roc_auc_score(labels[site == name], p[site == name]) for name in "AB"]
    assert [level.figure.value for level in found["site"].levels] == pytest.approx(each)
    assert found["site"].fall.within.value == pytest.approx(np.average(each, weights=np.unique_counts(site).counts))
    assert found["site"].fall.overall.value == pytest.approx(roc_auc_score(labels, p))
    test = found["site"].tests["auroc"]
    assert test.p_corrected == pytest.approx(4 * test.p) and test.p_corrected < 0.05


def test_false_alarms_are_rare_where_the_model_works_alike_for_everyone():
    """benchmarks/headlines.py has every study, with more cohorts."""
    found = pd.concat(simulate_subgroups(name, range(2)) for name in ("two classes", "noise", "survival"))
    assert found["single tests"].mean() <= 0.05
    assert not found[["a subgroup fails", "the figure falls"]].any(axis=None)


@pytest.mark.parametrize("name", ["two classes", "a measurement", "survival"])
def test_a_planted_failure_and_a_planted_site_effect_are_found(name):
    assert verdicts(STUDIES[name], 0, "subgroup")["subtype b fails"]
    assert verdicts(STUDIES[name], 0, "site")["falls within sites"]


def test_small_sites_share_a_row_and_are_not_tested():
    task, table, _ = cohort(STUDIES["survival"], 0)
    sizes = table["site"].value_counts()
    *large, joined = breakdowns(table, task)["site"].levels
    assert {level.name: level.patients for level in large} == sizes[sizes >= 10].to_dict()
    assert set(joined.joins) == set(sizes.index[sizes < 10]) and not joined.is_tested


def test_a_cut_point_belongs_to_the_level_below_it():
    cuts = read_cut_points(["Age=70,50,size=2.5"], ["age", "size"])
    assert cuts == {"age": [50, 70], "size": [2.5]}
    found = levels(pd.Series([50, 50.5, 70, 71, np.nan]), cuts["age"]).tolist()
    assert found == ["at most 50", *["above 50, at most 70"] * 2, "above 70", ""]


@pytest.mark.parametrize(
    ("given", "said"),
    [("age", "not a column with numbers"), ("age=50,old", "not a column with numbers"), ("size=2", "not a covariate")],
)
def test_cut_points_that_cannot_be_read_are_refused(given, said):
    with pytest.raises(SlidemixError, match=said):
        read_cut_points([given], ["age"])


@pytest.mark.parametrize(("values", "said"), [(["I", "II"], "holds categories"), ([14_000.0, 30_000.0], "nobody")])
def test_cut_points_that_do_not_fit_the_column_are_refused(values, said):
    with pytest.raises(SlidemixError, match=said):
        refuse_unfit_cuts("age", [50], pd.Series(values), must_divide=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The slides of subtype b tell the opposite of the outcome, and the site tells both the slides and the outcome."""
    folder, rng, n = tmp_path_factory.mktemp("subgroups"), np.random.default_rng(0), 360
    cause, is_b, site = rng.normal(size=n), np.arange(n) % 4 == 0, rng.integers(2, size=n)
    time = rng.exponential(np.exp(-1.5 * cause - 3 * site))
    vectors = np.c_[np.where(is_b, -cause, cause), site, rng.normal(size=(n, 8))] + 0.1 * rng.normal(size=(n, 10))
    table = pd.DataFrame({"slide": [f"s{i}" for i in range(n)], "months": time.clip(0.001, 3), "died": 1 * (time < 3)})
    table = table.assign(subtype=np.where(is_b, "b", "a"), site=np.where(site, "North", "South"))
    table = table.assign(age=rng.integers(30, 80, n) + 10 * (table.index >= 240))
    ours, theirs = folder / "ours.npz", folder / "theirs.npz"
    for path, rows in ((ours, slice(240)), (theirs, slice(240, n))):
        np.savez(path, **dict(zip(table["slide"][rows], vectors[rows], strict=True)))
    options = {"label": "months", "event": "died", "task": "survival", "model": "linear-probe", "folds": 2}
    with without_reports():
        run = slidemix.train(ours, table[:240], out=folder / "run", covariates="subtype,age", **options)
        other = slidemix.predict(run, theirs, table=table[240:], out=folder / "Elsewhere", pages=False)

    def reported(**options):
        report = Report.of(run.path, ReportConfig(with_=[other.path], **options))
        blocks = [inner for block in subgroups(*task_reports(report)) for inner in getattr(block, "blocks", [block])]
        return report, {block.name: block for block in blocks if isinstance(block, Plot)}

    return SimpleNamespace(table=table, run=run, reported=reported)


def test_the_first_screen_names_the_failing_subgroup_and_the_fall_within_sites_in_each_cohort(study):
    failed = [finding for finding in findings_of(study.reported()[0]) if finding.outcome == "failed"]
    for title, patients in (("", 60), ("Elsewhere", 30)):
        [subgroup] = [f for f in failed if (f.cohort, f.check) == (title, "subgroups")]
        assert "does worse where subtype is b: C-index is 0." in subgroup.text and subgroup.patients == patients
        [fall] = [f for f in failed if (f.cohort, f.topic) == (title, "within sites")]
        assert fall.check == "shortcuts" and "C-index falls from" in fall.text and fall.figure.high < 0


@pytest.mark.parametrize(("within", "outcome"), [(0.79, "passed"), (0.68, "unclear")])
def test_a_wide_gap_within_sites_is_no_pass_even_if_it_could_be_chance(study, within, outcome):
    report = Report.of(study.run.path)
    overall, change = (Estimate(value=x, low=x - 0.15, high=x + 0.15) for x in (0.8, within - 0.8))
    fall = Fall(overall=overall, within=UNDEFINED.replace(value=within), change=change, p_corrected=0.2)
    targets = report.cohort.metrics.targets
    sites = Breakdown(variable="site", is_site=True, levels=[], tests={}, fall=fall)
    targets["months"] = targets["months"].replace(breakdowns=[sites])
    assert [f.outcome for f in subgroup_findings(report) if f.topic == "within sites"] == [outcome]


@pytest.mark.parametrize(("rare", "outcomes"), [(0, ["passed"]), (6, ["passed", "unclear"])])
def test_a_pass_does_not_cover_a_level_that_is_too_small_to_be_tested(study, rare, outcomes):
    task, table, _ = cohort(STUDIES["survival"], 0)
    found = breakdowns(table.assign(site=""), task, stage=np.where(table.index < rare, "IV", ["I", "II"] * 150))
    report = Report.of(study.run.path)
    targets = report.cohort.metrics.targets
    targets["months"] = targets["months"].replace(breakdowns=list(found.values()))
    findings = list(subgroup_findings(report))
    assert [finding.outcome for finding in findings] == outcomes
    assert ("where stage is IV" in findings[-1].text) == bool(rare)


def test_an_external_cohort_is_cut_at_the_internal_median(study):
    internal, external = (each.metrics.targets["months"].subgroups["age"] for each in study.reported()[0].cohorts)
    median = study.table["age"][:240].median()
    assert internal[0].name == external[0].name == f"at most {median:g}"
    assert external[0].patients == (study.table["age"][240:] <= median).sum() < 55


def test_the_forest_plots_and_the_curves_hold_the_patients_between_the_chosen_cut_points(study):
    plots = study.reported(cut_points={"age": [50, 70]})[1]
    sizes = [pd.cut(ages, [0, 50, 70, 99]).value_counts() for ages in np.split(study.table["age"].to_numpy(), [240])]
    for name, counts in zip(("subgroups", "subgroups-Elsewhere"), sizes, strict=True):
        figure = plots[name].draw()
        texts = [text.get_text() for text in figure.texts]
        shown = [texts[texts.index(level) + 1] for level in ("at most 50", "above 50, at most 70", "above 70")]
        assert shown == list(map(str, counts))
        [cross] = [line for line in figure.axes[0].lines if line.get_marker() == "X"]
        [row] = [text for text in figure.texts if text.get_text() == "b"]
        height = figure.transFigure.inverted().transform(figure.axes[0].transData.transform(cross.get_xydata()))[0, 1]
        assert height == pytest.approx(row.get_position()[1])
    panels = plots["kaplan-meier-by-age"].draw().axes
    at_start = [sum(int(t.get_text()) for t in axes.texts if t.get_position()[0] == 0) for axes in panels[1::2]]
    assert at_start == sizes[0].tolist()


def reported_with(study, task, table, **covariates):
    """Return a report of these predictions, in place of the study's own."""
    table = table.assign(fold="0")
    report = Report.of(study.run.path)
    summary = summarise(task, table, None, pd.DataFrame(covariates, table["id"], dtype=object))
    cohort = SimpleNamespace(
        targets=[(task, summary)],
        metrics=SimpleNamespace(targets={task.label: summary}),
        metadata=report.cohort.metadata,
        scored=lambda _: table,
    )
    names = {"title": report.title, "name": str, "variables": report.variables, "file": lambda _, name: name}
    return SimpleNamespace(cohort=cohort, cohorts=[cohort], others=[], **names)


def test_a_class_that_is_missed_at_one_site_is_counted_and_drawn(study):
    task = Classification(label="y", classes=["a", "b", "c"])
    labels = np.r_[np.tile(np.repeat([0, 1, 2], [30, 12, 20]), 3), [0] * 15]
    site = np.repeat(list("ABCD"), [62, 62, 62, 15])
    p = 0.1 + 0.7 * np.eye(3)[np.where((site == "C") & (labels == 1), 2, labels)]
    table = table_of(task, as_targets(labels), p, Calibration(prior=[1 / 3] * 3, plausible_from=[0.1] * 3))
    report = reported_with(study, task, table.assign(site=site))
    assert any("site C: sensitivity for b is 0% in 12 patients" in f.text for f in subgroup_findings(report))
    [forest] = [block for block in subgroups(ClassificationReport(report, task)) if isinstance(block, Plot)]
    figure = forest.draw()
    assert {"Sensitivity for b (95% interval)", "one class only"} <= {text.get_text() for text in figure.texts}
    assert [line.get_xdata()[0] for line in figure.axes[1].lines if line.get_marker() == "X"] == [0]


@pytest.mark.parametrize(("mixed", "outcomes"), [(True, {"passed"}), (False, {"passed", "unclear"})])
def test_sites_that_each_hold_one_class_give_no_pass(study, mixed, outcomes):
    labels, rows = np.arange(120) % 2, np.arange(120)
    table = predictions(labels, 0.2 + 0.6 * labels).assign(site=(rows // 30 if mixed else rows % 4).astype(str))
    findings = subgroup_findings(reported_with(study, TASK, table))
    assert {finding.outcome for finding in findings if finding.check == "subgroups"} == outcomes


def test_a_sensitivity_of_too_few_positive_patients_is_drawn_hollow(study):
    labels = np.r_[np.arange(80) % 2, [1] * 4, [0] * 20]
    table = predictions(labels, 0.2 + 0.6 * labels).assign(site=np.repeat(list("ABC"), [40, 40, 24]))
    part = ClassificationReport(reported_with(study, TASK, table), TASK)
    [forest] = [block for block in subgroups(part) if isinstance(block, Plot)]
    faces = [[line.get_markerfacecolor() for line in axes.lines] for axes in forest.draw().axes]
    assert [each.count("white") for each in faces] == [0, 1]
