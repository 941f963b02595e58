"""Whole studies of noise and of a planted signal. benchmarks/headlines.py runs hundreds of each."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.tasks.class_curves import ClassCurves

from known_answers import SCENARIOS, SURVIVAL, claims, classes, outcomes, simulate, train, write_cohort
from quick import without_reports
from textbook import auroc_within_folds

pytestmark = pytest.mark.usefixtures("no_figures")
SITES, SOURCE = "held-out sites of 15 to 85% prevalence", "a source ordered mostly for positives"
MEASURED = "a clinical value measured mostly in positives"


def test_on_noise_every_protocol_is_at_chance():
    found = pd.concat({name: simulate(name, range(2 * i, 2 * i + 2)) for i, name in enumerate(SCENARIOS)})
    errors = (found["value"] - found["chance"]) / (found["high"] - found["low"]) * 3.92  # in standard errors
    assert found["chance"].between(found["low"], found["high"]).sum() >= len(found) - 2
    assert abs(errors.mean()) < 0.5
    verdicts = found.filter(regex="better|gain|P <").to_numpy(float)
    assert np.nanmean(verdicts) <= 0.05


@pytest.mark.parametrize("name", [SITES, "7 positives in 83", "survival, held-out sites"])
def test_a_planted_signal_is_found_whatever_the_folds_hold(name, tmp_path):
    found = claims(train(SCENARIOS[name], tmp_path, 0, signal=2.5))
    best = 0.72 if "survival" in name else norm.cdf(2.5 / 2**0.5)
    assert found["better than chance"] and found["value"] == pytest.approx(best, abs=0.08)


@pytest.fixture(scope="module")
def ordered(tmp_path_factory):
    """The runs on noise with a test that mostly positives get, by scenario. Tests change only copies of them."""
    return {name: train(SCENARIOS[name], tmp_path_factory.mktemp("ordered"), 0) for name in (SOURCE, MEASURED)}


def copy_of(run, folder):
    return slidemix.load(shutil.copytree(run.path, folder / "run"))


@pytest.mark.parametrize(("name", "pattern"), [(SOURCE, "having stain"), (MEASURED, "having marker")])
def test_having_an_input_moves_no_prediction_and_the_audit_names_it(name, pattern, ordered, tmp_path):
    run = copy_of(ordered[name], tmp_path)
    assert f"merely {pattern} predicts" in slidemix.report(run).read_text()
    assert run.metrics["targets"]["outcome"]["audit"][pattern]["auroc"]["value"] == pytest.approx(0.9, abs=0.06)

    rng = np.random.default_rng(1)
    new = write_cohort(tmp_path / "new", rng, classes(200, 200), 0, "N").drop(columns="outcome")
    has, given = np.arange(400) % 2 == 0, {}
    if name == SOURCE:
        np.savez(tmp_path / "new" / "stain.npz", **{id: rng.normal(size=16) for id in new["patient"][has]})
        given = {"source": {"stain": tmp_path / "new" / "stain.npz"}}
    new["marker"] = np.where(has, rng.normal(80, 10, 400).round(1), np.nan)
    features = tmp_path / "new" / "features.npz"
    with without_reports():
        p = slidemix.predict(run, features, table=new, out=tmp_path / "out", pages=False, **given).predictions["p_pos"]
    assert p[has].mean() == pytest.approx(p[~has].mean(), abs=0.015)


@pytest.mark.parametrize("lacking", [0, 60])
def test_a_case_without_a_strong_source_is_calibrated_or_flagged(lacking, tmp_path):
    rng = np.random.default_rng(0)
    table = write_cohort(tmp_path, rng, classes(160, 40), 0)
    stain = rng.normal(size=(200, 1, 16))
    stain[table["outcome"] == "pos", :, 0] += 3
    source = {"stain": dict(zip(table["patient"][lacking:], stain[lacking:], strict=True))}
    with without_reports():
        run = slidemix.train(tmp_path / "features.npz", table, label="outcome", source=source, out=tmp_path / "run")
    new = slidemix.Predictor(run).predict({f"N{i}": rng.normal(size=(1, 16)) for i in range(60)})
    if lacking:
        assert "doubts" not in new
        assert new["p_pos"].mean() == pytest.approx(0.2, abs=0.08)
    else:
        assert new["unfamiliar"].all()
        assert new["doubts"].str.contains("it lacks stain").all()
        np.savez(tmp_path / "new.npz", first=rng.normal(size=16), other=rng.normal(size=16))
        explained = slidemix.explain(run, tmp_path / "new.npz", out=tmp_path / "explained").path
        said = json.loads((explained / "explanations" / "other" / "explanation.json").read_text())["prediction"]
        assert said["unfamiliar"] and "it lacks stain" in said["doubts"]


@pytest.mark.parametrize("labels", [["outcome"], ["outcome", "other"]])
def test_a_strong_source_that_is_missing_at_random_leaves_those_without_it_at_the_prevalence(labels, tmp_path):
    rng = np.random.default_rng(1)
    table = write_cohort(tmp_path, rng, classes(160, 40), 0)
    has, stain = rng.random(200) < 0.7, rng.normal(size=(200, 1, 16))
    stain[table["outcome"] == "pos", :, 0] += 3
    table["other"] = np.where(rng.random(200) < 0.1, None, rng.choice(["x", "y"], 200))
    options = {"source": {"stain": dict(zip(table["patient"][has], stain[has], strict=True))}, "seeds": 3, "folds": 3}
    with without_reports():
        run = slidemix.train(tmp_path / "features.npz", table, label=labels, out=tmp_path / "run", **options)
    new = slidemix.Predictor(run).predict({f"N{i}": rng.normal(size=(1, 16)) for i in range(60)})
    assert new.filter(like="p_pos").to_numpy().mean() == pytest.approx(0.2, abs=0.04)


def test_clinical_data_are_refused_by_a_model_that_takes_none(features, tmp_path):
    ages = pd.DataFrame({"patient": ["P00"], "age": [60]})
    with pytest.raises(slidemix.SlidemixError, match="takes no clinical columns"):
        slidemix.predict(features.run, features.input, clinical_table=ages, out=tmp_path / "out")


def test_a_recalibration_ranks_as_the_model_did(tmp_path):
    calibrated = train(SCENARIOS["calibrate on 12 patients"], tmp_path, 3, signal=1)
    summary, before = calibrated.metrics["targets"]["outcome"], calibrated.table("predictions_before.csv")
    expected = roc_auc_score(before["label"], before["p_pos"])
    assert summary["pooled"]["auroc"]["value"] == pytest.approx(expected) == summary["before"]["auroc"]["value"]
    assert np.trapezoid(*drawn_roc(calibrated)[::-1]) == pytest.approx(expected)


def drawn_roc(results):
    report = Report(ReportedCohort.load(results.path))
    [(task, summary)] = report.cohort.targets
    return next(ClassCurves(report, task).of_cohort(summary)).draw().axes[0].lines[0].get_data()


def test_clinical_data_are_not_counted_for_the_images(tmp_path):
    rng = np.random.default_rng(0)
    table = write_cohort(tmp_path, rng, outcomes("survival", 200), 0)
    table["age"] = (70 - 5 * np.log(table["outcome"]) + rng.normal(0, 5, 200)).round()
    options = SURVIVAL | {"clinical": "age", "covariates": "age", "seeds": 2}
    run = slidemix.train(tmp_path / "features.npz", table, label="outcome", out=tmp_path / "run", **options)
    summary, page = run.metrics["targets"]["outcome"], (run.path / "report.html").read_text()
    assert (
        summary["pooled"]["c_index"]["low"] > 0.6
        and abs(summary["audit"]["linear probe"]["model_lead"]["value"]) < 0.05
    )
    assert "is not measurably different from a linear model" in page and "The risk is not adjusted for age" in page
    assert summary["audit"]["linear probe"]["c_index"] == summary["stack"]["linear-probe"]["c_index"]


def test_where_given_splits_overlap_each_prediction_is_ranked_in_its_own_fold(tmp_path):
    rng = np.random.default_rng(0)
    table = write_cohort(tmp_path, rng, classes(30, 30), 1.5)
    (tmp_path / "splits").mkdir()
    for split in range(6):
        train_ids, test_ids = np.split(rng.permutation(table["patient"]), [40])
        sides = pd.DataFrame({"train": pd.Series(train_ids), "val": pd.Series(dtype=str), "test": pd.Series(test_ids)})
        sides.to_csv(tmp_path / "splits" / f"splits_{split}.csv")
    options = {"splits": tmp_path / "splits", "seeds": 1}
    run = slidemix.train(tmp_path / "features.npz", table, label="outcome", out=tmp_path / "run", **options)
    expected = auroc_within_folds(run.table("fold_predictions.csv"), "pos")
    assert run.metrics["targets"]["outcome"]["pooled"]["auroc"]["value"] == pytest.approx(expected)
    assert np.trapezoid(*drawn_roc(run)[::-1]) == pytest.approx(expected, abs=1e-6)


def test_the_report_of_an_earlier_run_has_todays_figures(ordered, tmp_path):
    run = copy_of(ordered[SOURCE], tmp_path)
    today, earlier = run.metrics["targets"]["outcome"], run.metrics
    del earlier["targets"]["outcome"]["methods_version"]
    earlier["targets"]["outcome"]["pooled"]["auroc"]["value"] = 0.18
    (run.path / "metrics.json").write_text(json.dumps(earlier))
    again = ReportedCohort.load(run.path).metrics.targets["outcome"].as_dict()
    assert again.keys() == today.keys() and again["pooled"]["auroc"] == pytest.approx(today["pooled"]["auroc"])


def test_a_model_that_could_use_gaps_is_said_to(ordered, tmp_path):
    run = copy_of(ordered[MEASURED], tmp_path)
    assert "Train again" not in slidemix.report(run).read_text()
    record = json.loads((run.path / "run.json").read_text())
    del record["ignores_gaps"]
    (run.path / "run.json").write_text(json.dumps(record))
    assert "let it use whether a patient has a source or a clinical value" in slidemix.report(run).read_text()


def test_the_first_screen_says_how_many_cases_an_auroc_rests_on(tmp_path):
    table = write_cohort(tmp_path, np.random.default_rng(0), classes(30, 30), 2).sort_values("outcome")
    table["fold"] = np.repeat(list("ABCDE"), [14, 14, 4, 14, 14])
    options = {"label": "outcome", "fold_column": "fold", "model": "linear-probe", "seeds": 1}
    run = slidemix.train(tmp_path / "features.npz", table, out=tmp_path / "run", **options)
    assert "it rests on 4 of the 60 cases (outcome: neg (2) and pos (2))" in (run.path / "report.html").read_text()
