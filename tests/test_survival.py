"""Survival statistics against torchsurv, SciPy and statsmodels, and from a table to a report."""

import numpy as np
import pandas as pd
import pytest
import torch
from blank_figures import blank_figures
from scipy import stats
from scipy.optimize import minimize
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight
from torchsurv.loss.cox import neg_partial_log_likelihood
from torchsurv.metrics.auc import Auc
from torchsurv.metrics.brier_score import BrierScore
from torchsurv.stats.ipcw import get_ipcw

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.curves import kaplan_meier
from slidemix.evaluation.hazards import survival_analysis
from slidemix.tasks.config import TaskConfig
from slidemix.tasks.survival import Survival
from slidemix.tasks.survival_curves import fit_curve, survival_at

from generated import write_bag
from quick import without_reports
from simulated import as_targets, survivors, table_of

TASK = Survival(label="months", event="died")


def followed(rng, log_hazard, shape=1.0):
    time, until = rng.exponential(np.exp(-log_hazard)) ** (1 / shape), rng.exponential(2, len(log_hazard))
    return np.minimum(time, until), time < until


def analysed(risk, time, event, **covariates):
    ids = [str(i) for i in range(len(risk))]
    group = np.where(risk > np.median(risk), "high", "low")
    table = pd.DataFrame({"id": ids, "patient": ids, "label": time, "event": event, "risk": risk, "risk_group": group})
    typed = {
        name: pd.Series(column, ids, float if column.dtype == float else object) for name, column in covariates.items()
    }
    analysis = survival_analysis(table, pd.DataFrame(typed, index=ids)).as_dict()
    return analysis, {(term["variable"], term["term"]): term for term in analysis["hazard_ratios"]}


def torchsurv_cox(x, time, event):
    """Hazard ratios with their limits, a row for each column of x."""
    x, time, event = torch.tensor(x - x.mean(0)), torch.tensor(time), torch.tensor(event)

    def loss(slopes):
        return neg_partial_log_likelihood(x @ slopes, event, time, ties_method="efron", reduction="sum")

    def with_gradient(slopes):
        return [gradient.numpy() for gradient in torch.autograd.functional.vjp(loss, torch.tensor(slopes))]

    slopes = minimize(with_gradient, np.zeros(x.shape[1]), jac=True, tol=1e-4).x
    errors = torch.autograd.functional.hessian(loss, torch.tensor(slopes)).inverse().diag().sqrt().numpy()
    return np.exp(slopes[:, None] + errors[:, None] * [0, -1.959964, 1.959964])


@pytest.mark.filterwarnings("ignore:Ties in")
def test_hazard_ratios_and_the_log_rank_test_equal_other_libraries_with_ties_and_gaps():
    rng = np.random.default_rng(0)
    age, sex = rng.normal(60, 10, 150), rng.choice(["f", "m"], 150, p=[0.3, 0.7])
    risk = 0.5 + 0.1 * (rng.normal(size=150) + (age - 60) / 10)
    time, event = followed(rng, 0.06 * (age - 60) + 3 * (risk - 0.5))
    time, age[:10] = np.ceil(time * 4), np.nan
    analysis, ratios = analysed(risk, time, event, age=age, sex=sex)
    score, terms = (
        risk / risk.std(ddof=1),
        [("Risk score", "per standard deviation"), ("age", "per unit"), ("sex", "f")],
    )
    for model, x, rows in (
        ("alone", np.c_[score], slice(None)),
        ("adjusted", np.c_[score, age, sex == "f"], slice(10, None)),
    ):
        ours = [[ratios[term][model][key] for key in ("value", "low", "high")] for term in terms[: x.shape[1]]]
        assert np.array(ours) == pytest.approx(torchsurv_cox(x[rows], time[rows], event[rows]), rel=2e-3)
    assert analysis["adjusted_patients"] == 140 and ratios["sex", "f"]["reference"] == "m"
    high = risk > np.median(risk)
    theirs = stats.logrank(
        *(stats.CensoredData.right_censored(time[members], ~event[members]) for members in (high, ~high))
    )
    assert analysis["log_rank"] == pytest.approx({"chi2": theirs.statistic**2, "df": 1, "p": theirs.pvalue})


def test_crossing_hazards_are_noticed_and_proportional_ones_are_not():
    rng, group = np.random.default_rng(0), np.arange(200) % 2 * 1.0
    crossing, proportional = followed(rng, 0 * group, shape=0.6 + 1.4 * group), followed(rng, group)
    p = [
        analysed(group, *outcomes)[1]["Risk group", "high"]["alone"]["proportional_p"]
        for outcomes in (crossing, proportional)
    ]
    assert p[0] < 0.001 and p[1] > 0.05


def test_what_cannot_be_estimated_is_marked_and_spoils_nothing_else():
    rng = np.random.default_rng(0)
    risk, grade = rng.random(120), rng.choice(["G1", "G2", "G3"], 120, p=[0.1, 0.6, 0.3])
    time, event = followed(rng, 2 * risk)
    event[grade == "G1"] = False
    analysis, ratios = analysed(risk, time, event, grade=grade, copy=grade, centre=(np.arange(120) % 12).astype(str))
    assert analysis["stratified_by"] == ["centre"]
    assert [ratios[term]["adjusted"]["value"] for term in (("grade", "G1"), ("copy", "G3"))] == [None, None]
    kept = grade != "G1"
    x = np.c_[risk / risk.std(ddof=1), grade == "G3"][kept]
    theirs = PHReg(time[kept], x, event[kept], strata=np.arange(120)[kept] % 12, ties="efron").fit()
    assert ratios["grade", "G3"]["adjusted"]["value"] == pytest.approx(np.exp(theirs.params[1]), rel=1e-4)
    for time, event in ((1 - risk, risk > 0.5), (risk, risk > 2)):  # a perfect ranking, and no event at all
        assert all(term["alone"]["value"] is None for term in analysed(risk, time, event)[1].values())


def test_figures_at_a_horizon_equal_torchsurvs_and_kaplan_meier_equals_statsmodels():
    task, cohort = survivors(1, horizon=0.7)
    table = cohort(np.random.default_rng(0), 150)
    ours = {name: values[0] for name, values in task.metrics(table, np.ones((1, 150))).items()}
    time, event, _ = task.arrays(table)
    t, e, at = torch.tensor(time).float(), torch.tensor(event), torch.tensor([0.7])
    survival = torch.tensor(table[["survival_at_0.7"]].to_numpy()).float()
    given = {"event": e, "time": t, "new_time": at, "weight": get_ipcw(e, t), "weight_new_time": get_ipcw(e, t, at)}
    assert ours["auroc_at_0.7"] == pytest.approx(Auc()(1 - survival, **given).item(), abs=1e-4)
    assert ours["brier_at_0.7"] == pytest.approx(BrierScore()(survival, **given).item(), abs=1e-4)
    theirs, (times, curve, _, _) = SurvfuncRight(time, event), kaplan_meier(time, event)
    assert curve[np.searchsorted(times, theirs.surv_times)] == pytest.approx(theirs.surv_prob)
    assert ours["observed_survival_at_0.7"] == pytest.approx(theirs.surv_prob[theirs.surv_times <= 0.7][-1])


def test_patients_censored_exactly_at_the_horizon_count_as_survivors():
    table = pd.DataFrame({"label": [1, 2, 2, 5, 5, 5], "event": [1, 1, 0, 1, 0, 0], "risk": 0.5, "survival_at_5": 0.5})
    task = Survival(label="months", event="died", horizons=[5])
    assert list(task.metrics(table.drop(columns="survival_at_5"), np.ones((1, 6)))) == ["c_index"]
    assert task.metrics(table, np.ones((1, 6)))["observed_survival_at_5"][0] == pytest.approx(5 / 6 * 4 / 5 * 2 / 3)


def test_probabilities_of_survival_are_those_of_a_cox_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    time, event = followed(rng, 0.7 * x)
    time, risk = np.ceil(12 * time), 1 - np.exp(-np.exp(x))
    curve, theirs = fit_curve(risk, time, event), PHReg(time, x, event).fit()
    assert curve.slope == pytest.approx(theirs.params[0], abs=0.005)
    assert np.abs(survival_at(curve, risk, 6) - np.exp(-0.5 * np.exp(0.7 * x))).mean() < 0.03


def test_risk_groups_are_cut_on_training_patients_and_not_on_the_new_ones():
    rng = np.random.default_rng(0)
    targets, risk = as_targets(*followed(rng, np.zeros(301))), np.linspace(0.1, 0.5, 301)[:, None]
    calibration = TASK.calibrate(risk, targets, TASK.fit(targets), TaskConfig(risk_groups=4))
    groups = table_of(TASK, targets[:5], np.c_[[0.19, 0.21, 0.31, 0.41, 0.9]], calibration)["risk_group"]
    assert groups.tolist() == ["low", "intermediate 1", "intermediate 2", "high", "high"]


@pytest.fixture(scope="module")
@without_reports()
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("survival"), np.random.default_rng(0)
    x = rng.normal(size=90)
    time, event = followed(rng, 1.5 * x)
    table = pd.DataFrame({"slide": [f"s{i}" for i in range(90)], "months": (24 * time).round(1), "died": 1 * event})
    for i, name in enumerate(table["slide"]):
        write_bag(folder / ("internal" if i < 60 else "new") / f"{name}.h5", rng.normal(size=(5, 4)) + x[i])
    table = table.assign(age=rng.integers(40, 80, 90))
    options = {"label": "months", "event": "died", "task": "survival", "model": "linear-probe", "folds": 2}
    run = slidemix.train(folder / "internal", table, out=folder / "run", horizon=12, covariates="age", **options)
    return folder, table, options, run


@pytest.mark.figures
def test_a_survival_study_from_table_to_joint_report(study, cli):
    folder, table, _, run = study
    summary = run.metrics["targets"]["months"]
    assert summary["survival"]["hazard_ratios"][0]["adjusted"]["low"] > 1.5
    assert summary["pooled"]["auroc_at_12"]["low"] > 0.6
    table.to_csv(folder / "t.csv", index=False)
    options = ["--table", folder / "t.csv", "--horizon", "24", "--horizon", "6", "--risk-groups", "3"]
    with blank_figures():  # the joint report renders this cohort's figures too
        status, said = cli("predict", run.path, folder / "new", "--out", folder / "scored", *options)
    assert status == 0 and "AUROC at 2 years" in said and "adjusted for age" in said, said
    new = pd.read_csv(folder / "scored" / "predictions.csv").sort_values("risk")
    assert new["risk_group"].unique().tolist() == ["low", "intermediate", "high"]
    assert (new["survival_at_6"] > new["survival_at_24"]).all()
    assert new["risk"].corr(new["survival_at_6"], method="spearman") < -0.98
    slidemix.report(run, with_=folder / "scored")
    assert {"kaplan-meier.pdf", "kaplan-meier-scored.pdf", "hazard-ratios.pdf", "survival-calibration.pdf"} <= {
        path.name for path in (run.path / "figures").iterdir()
    }


def test_the_numbers_at_risk_and_the_censoring_marks_are_those_of_the_patients(study):
    run = study[3]
    curves, counts = run.plot("kaplan-meier").axes
    for text in counts.texts:
        time, row = text.get_position()
        of_group = run.predictions[run.predictions["risk_group"] == ["low", "high"][row]]
        assert int(text.get_text()) == (of_group["label"] >= time).sum()
    marked = {time for line in curves.lines if line.get_marker() == "|" for time in line.get_xdata()}
    assert len(counts.texts) >= 6 and marked == set(run.predictions.query("event == 0")["label"])


def test_a_horizon_beyond_follow_up_or_without_survival_is_refused(study, features, tmp_path):
    folder, table, options, run = study
    with pytest.raises(SlidemixError, match="--horizon 1825 lies beyond the follow-up"):
        slidemix.train(folder / "internal", table, out=tmp_path / "out", horizon=[12, 1825], **options)
    with pytest.raises(SlidemixError, match="--horizon 1825 lies beyond the follow-up"):
        slidemix.predict(run, folder / "new", out=tmp_path / "out", horizon=1825)
    with pytest.raises(SlidemixError, match="belong to a model of --task survival"):
        slidemix.predict(features.run, features.input, out=tmp_path / "out", risk_groups=3)
    assert not (tmp_path / "out").exists()
