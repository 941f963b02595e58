"""Figures over several folds, on predictions that are written down here, beside their textbook forms."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm, zscore
from sklearn.metrics import r2_score
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

from slidemix.evaluation.bootstrap import Bootstrap, estimate, split_by
from slidemix.evaluation.curves import mean_roc
from slidemix.evaluation.hazards import NOT_ESTIMABLE, survival_analysis
from slidemix.evaluation.summary import summarise
from slidemix.reporting.tasks.survival import proportionality_verdict
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.tasks.task import Calibration

from simulated import as_targets, table_of
from textbook import auroc_within_folds

TASK = Classification(label="y", classes=["a", "b"], positive="b")
SURVIVAL = Survival(label="t", event="e")
NO_COVARIATES = pd.DataFrame()


def classified(labels, logits, folds):
    p = expit(logits)
    return table_of(TASK, as_targets(labels), np.c_[1 - p, p], Calibration(prior=[0.5, 0.5])).assign(fold=folds)


def survived(time, event, risk, folds):
    table = table_of(SURVIVAL, as_targets(time, event), risk[:, None], Calibration(prior=[]))
    return table.assign(fold=folds, patient=table["id"])


def observed(task, table):
    return {name: values[0] for name, values in task.metrics(table, np.ones((1, len(table)))).items()}


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_auroc_and_its_curve_count_pairs_within_folds(seed, count):
    rng = np.random.default_rng(seed)
    labels, folds = np.r_[0, 1, rng.integers(2, size=30)], np.r_[0, 0, rng.integers(count, size=30)]
    table = classified(labels, rng.integers(4, size=32), folds)
    expected = auroc_within_folds(table, "b")
    x, y = mean_roc([(labels == 1, TASK.scores(table)[1])])
    assert [observed(TASK, table)["auroc"], np.trapezoid(y, x)] == pytest.approx([expected] * 2, abs=1e-6)


@pytest.mark.parametrize("signal", [0, 0.66])
def test_what_each_folds_models_lean_towards_moves_no_figure_of_rank(signal):
    rng, folds = np.random.default_rng(0), np.arange(4000) % 4
    labels = rng.random(4000) < np.array([0.15, 0.38, 0.62, 0.85])[folds]
    evidence = signal * labels + rng.normal(size=4000)

    def summary(lean, patients):
        table = classified(labels, evidence - lean * folds, folds).assign(site="A")
        return summarise(TASK, table[:patients], None, NO_COVARIATES).as_dict()

    pooled = summary(lean=2, patients=4000)["pooled"]
    assert pooled["auroc"]["value"] == pytest.approx(norm.cdf(signal / 2**0.5), abs=0.02)
    assert signal or pooled["average_precision"]["value"] == pytest.approx(0.5, abs=0.02)
    plain, leaning = (summary(lean, patients=200) for lean in (0, 2))  # these are equal in a cohort of any size
    assert leaning["pooled"]["auroc"] == pytest.approx(plain["pooled"]["auroc"])
    assert leaning["within_site"] == pytest.approx(plain["within_site"])


def test_folds_of_one_class_each_give_no_auroc():
    labels = np.arange(20) % 2
    assert np.isnan(observed(TASK, classified(labels, -labels, labels))["auroc"])


def test_the_c_index_counts_pairs_within_folds():
    rng = np.random.default_rng(0)
    time, event, risk = rng.integers(9, size=40), rng.random(40) < 0.7, rng.integers(1, 6, 40) / 6
    folds = rng.choice(3, 40, p=[0.6, 0.3, 0.1])
    pairs = [
        ((1 + np.sign(risk[i] - risk[j])) / 2, 1 / (folds == folds[i]).sum())
        for i, j in permutations(range(40), 2)
        if folds[i] == folds[j] and event[i] and (time[j] > time[i] or (time[j] == time[i] and not event[j]))
    ]
    agreements, weights = zip(*pairs, strict=True)
    found = observed(SURVIVAL, survived(time, event, risk, folds))["c_index"]
    assert found == pytest.approx(np.average(agreements, weights=weights))


def test_where_folds_differ_r2_is_taken_within_them():
    rng, folds, task = np.random.default_rng(0), np.arange(200) % 4, Regression(label="y")
    cause, noise = rng.normal(size=(2, 200))
    true = 3.0 * folds + cause + noise
    others = np.array([true[folds != fold].mean() for fold in folds])

    def figures(predicted, folds):
        table = table_of(task, as_targets(true), predicted[:, None], Calibration(prior=[0, 1]))
        return observed(task, task.evened(table.assign(fold=folds)))

    def within(values):
        return values - pd.Series(values).groupby(folds).transform("mean")

    assert figures(others, folds)["r2"] == pytest.approx(0, abs=1e-9)
    assert np.isnan(figures(others, folds)["correlation"])
    assert figures(others + cause, folds)["r2"] == pytest.approx(r2_score(within(true), within(cause)))
    stratified = true.argsort().argsort() % 5
    assert figures(true - noise, stratified)["r2"] == pytest.approx(r2_score(true, true - noise))


def test_where_folds_differ_calls_that_follow_only_the_fold_are_at_chance_and_perfect_ones_are_perfect():
    rng, folds = np.random.default_rng(0), np.arange(2000) % 4
    labels = rng.random(2000) < np.array([0.15, 0.38, 0.62, 0.85])[folds]
    by_fold, perfect = (
        summarise(TASK, classified(labels, logits, folds), None, NO_COVARIATES)
        for logits in (1.5 - folds + rng.normal(0, 0.1, 2000), 12.0 * labels - 6 - 0.3 * folds)
    )
    assert by_fold.folds_differ and by_fold.pooled["balanced_accuracy"].value == pytest.approx(0.5)
    assert by_fold.pooled["average_precision"].value == pytest.approx(labels.mean(), abs=0.03)
    assert [perfect.pooled[name].value for name in ("average_precision", "sensitivity")] == pytest.approx([1, 1])


def test_where_folds_differ_each_risk_group_has_the_same_share_of_each():
    rng, folds = np.random.default_rng(0), np.arange(400) % 4
    table = survived(rng.exponential(np.exp(-1.0 * folds)), np.ones(400), expit(rng.normal(size=400) + folds), folds)
    assert set(pd.crosstab(folds, SURVIVAL.evened(table)["risk_group"]).to_numpy().ravel()) == {50}


def test_only_patients_who_train_each_others_models_widen_an_interval():
    rng, labels = np.random.default_rng(0), np.arange(1000) % 2
    table = classified(labels, rng.normal(size=1000), "test")

    def width(tables):
        found = estimate(Bootstrap(table["group"]).headline(TASK, tables)).as_dict()
        return found["high"] - found["low"]

    crossed = table.assign(fold=np.arange(1000) % 5)
    assert width([table]) == pytest.approx(3.92 * (1 / 3000) ** 0.5, rel=0.08)  # Mann and Whitney's variance
    assert width([table.assign(fold=fold) for fold in "abc"]) == pytest.approx(width([table]), rel=0.05)
    assert [width([crossed]), width(split_by(crossed, "fold"))] == pytest.approx(
        [2**0.5 * width([table])] * 2, rel=0.08
    )


def test_hazards_are_compared_within_folds_as_statsmodels_does_with_strata():
    rng, folds = np.random.default_rng(0), np.arange(400) % 4
    time, event = rng.exponential(np.exp(-1.0 * folds)), rng.random(400) < 0.8
    table = survived(time, event, expit(rng.normal(size=400) - 0.6 * folds + 1), folds)
    analysis = survival_analysis(table, pd.DataFrame(index=table["id"])).as_dict()
    standard = table.groupby("fold")["risk"].transform(zscore)
    fit = PHReg(time, standard / standard.std(), event, strata=folds, ties="efron").fit()
    ratio = analysis["hazard_ratios"][0]["alone"]
    assert np.log([ratio["value"], ratio["high"]]) == pytest.approx(
        fit.params[0] + np.array([0, 1.96 * 2**0.5]) * fit.bse[0], abs=1e-4
    )
    statistic, _ = survdiff(time, event, table["risk_group"] == "high", strata=folds)
    assert analysis["log_rank"]["chi2"] == pytest.approx(statistic / 2)
    assert min(ratio["p"], analysis["log_rank"]["p"]) > 0.05 > 1e-6 > survdiff(time, event, table["risk"] > 0.5)[1]


def test_one_patient_has_no_hazard_ratio():
    table = survived(np.array([3.0]), np.ones(1), np.array([0.4]), "test")
    assert (
        survival_analysis(table, pd.DataFrame(index=table["id"])).as_dict()["hazard_ratios"][0]["alone"]["value"]
        is None
    )


def graded_cohort():
    """Only one of three subtypes is graded, and 30 patients' ages are not known."""
    rng = np.random.default_rng(0)
    subtype, grade, age = rng.choice(list("xyz"), 900), rng.choice(["G1", "G2"], 900), rng.normal(60, 9, 900)
    cause = rng.normal(size=900)
    hazard = np.exp(0.5 * cause + 0.8 * (subtype == "x") * (grade == "G2"))
    table = survived(rng.exponential(1 / hazard), np.ones(900), expit(cause / 10), "test")
    columns = {"subtype": subtype.astype(object), "grade": np.where(subtype == "x", grade, None), "age": age}
    covariates = pd.DataFrame(columns, index=table["id"]).astype({"subtype": object, "grade": object})
    covariates.iloc[:30, 2] = np.nan
    return table, covariates


def test_a_covariate_that_one_subtype_alone_has_leaves_the_others_in_the_adjusted_fit():
    analysis = survival_analysis(*graded_cohort()).as_dict()
    assert (analysis["adjusted_patients"], analysis["adjusted_for"]) == (870, ["subtype", "grade", "age"])
    assert analysis["inapplicable"] == [{"variable": "grade", "among": "subtype", "levels": ["y", "z"]}]
    logs = {row["variable"]: abs(np.log(row["adjusted"]["value"])) for row in analysis["hazard_ratios"]}
    assert [logs["Risk score"], logs["grade"]] == pytest.approx([0.5, 0.8], abs=0.2)


def test_the_risk_is_not_adjusted_for_the_models_own_inputs():
    table, covariates = (rows[:90] for rows in graded_cohort())
    analysis = survival_analysis(table, covariates, ["Age"]).as_dict()
    without = survival_analysis(table, covariates.drop(columns="age")).as_dict()
    assert (analysis["adjusted_for"], analysis["inputs_of_the_model"]) == (["subtype", "grade"], ["age"])
    assert analysis["hazard_ratios"][0] == without["hazard_ratios"][0] and analysis["adjusted_patients"] == 90
    assert without["hazard_ratios"][0]["adjusted"]["value"] is not None


def test_the_verdict_on_proportional_hazards_heeds_every_p_that_is_shown():
    alone, adjusted = ([NOT_ESTIMABLE.replace(proportional_p=p)] for p in (0.018, 0.4))
    [verdict] = proportionality_verdict(["age, per unit"], {"Alone": alone, "Adjusted": adjusted})
    assert "may not be proportional for “age, per unit”, alone (P = 0.018)" in verdict.text
