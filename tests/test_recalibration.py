"""`calibrate`, at a hospital whose scanner pushes every slide towards the positive class."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, recall_score

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.ensemble import FoldPrediction
from slidemix.evaluation.recalibration import Recalibration, fit_steps
from slidemix.tasks.classification import Classification
from slidemix.tasks.config import TaskConfig
from slidemix.tasks.targets import Tasks

from generated import write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

PROBE = {"model": "linear-probe", "seeds": 1, "folds": 2}


def hospital(folder, patients, offset, seed):
    """Feature 0 is 2 higher in positive patients, who are a third. It also shortens their time."""
    rng, rows = np.random.default_rng(seed), []
    for i in range(patients):
        x = rng.normal(size=(1, 3)) + np.array([2 * (i % 3 == 0), 0, 0])
        write_bag(folder / f"{folder.name}{i}.h5", x + np.array([offset, 0, 0]))
        time = rng.exponential(30 * np.exp(-x[0, 0]))
        rows.append([f"{folder.name}{i}", "neg" if i % 3 else "pos", min(time, 40), int(time < 40)])
    return folder, pd.DataFrame(rows, columns=["patient", "diagnosis", "months", "died"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    home, local = hospital(folder / "home", 90, 0, 0), hospital(folder / "local", 60, 2.5, 1)
    with without_reports():
        run = slidemix.train(*home, label="diagnosis", out=folder / "run", **PROBE)
    package = slidemix.package(run, out=folder / "model.slidemix")
    return run, package, home, local, slidemix.calibrate(package, *local, out=folder / "calibrated")


def brier(predictions):
    return brier_score_loss(predictions["label"] == "pos", predictions["p_pos"])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_true_probabilities_are_recovered_from_shifted_and_overconfident_ones(classes):
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.arange(1, classes + 1) / 2, 4000)
    labels = (true.cumsum(1) < rng.uniform(size=(len(true), 1))).sum(1)
    stated = true**1.5 * np.exp(-1.5 * np.arange(classes))
    tasks = Tasks([Classification(label="y", classes=list("abc"[:classes]))])
    prediction = FoldPrediction(range(len(true)), [stated / stated.sum(1, keepdims=True)], [], np.zeros(len(true)))
    steps = fit_steps(
        tasks, prediction, np.c_[labels, 0 * labels][:, None].astype(float), np.arange(4000), [TaskConfig()]
    )
    [refitted] = Recalibration(model="", patients=0, steps=steps).apply(tasks, prediction).estimates
    assert np.abs(refitted - true).mean() < 0.015


def test_the_figures_from_before_are_predicts_and_those_from_after_are_better(study, tmp_path):
    _, package, _, (features, table), calibrated = study
    before = slidemix.predict(package, features, table=table, out=tmp_path)
    assert calibrated.metrics_table("before").equals(before.metrics_table())
    assert brier(calibrated.predictions) < brier(before.predictions) / 2
    assert recall_score(*(calibrated.predictions[c] for c in ("label", "predicted")), pos_label="neg") > 0.7
    assert "Before and after" in (calibrated.path / "report.html").read_text()


@pytest.mark.usefixtures("no_reports")
def test_a_patients_own_label_does_not_reach_their_cross_validated_prediction(study, tmp_path, monkeypatch):
    _, package, _, (features, table), _ = study
    monkeypatch.setattr(
        "slidemix.inference.recalibration.stratified_group_split", lambda _, __, rows, *___: [rows[::2], rows[1::2]]
    )
    flipped = table.assign(diagnosis=["neg", *table["diagnosis"][1:]])
    first, second = (
        slidemix.calibrate(package, features, cohort, out=tmp_path / str(i)).predictions["p_pos"]
        for i, cohort in enumerate((table, flipped))
    )
    assert first[0] == second[0] and first[1] != second[1]


def test_the_folder_and_its_package_serve_as_the_model(study, tmp_path):
    run, package, _, (local, _), calibrated = study
    features, table = hospital(tmp_path / "later", 60, 2.5, 2)
    with without_reports():
        old, by_folder, by_file = (
            slidemix.predict(model, features, table=table, out=tmp_path / str(i), pages=False)
            for i, model in enumerate((package, calibrated.path, calibrated.path / "model.slidemix"))
        )
    assert by_folder.predictions.equals(by_file.predictions)
    assert brier(by_folder.predictions) < brier(old.predictions) / 2
    assert list(by_folder.predictions["p_pos"].rank()) == list(old.predictions["p_pos"].rank())
    slidemix.explain(calibrated.path, features / "later4.h5", out=tmp_path / "e")
    stated = json.loads((tmp_path / "e/explanations/later4/explanation.json").read_text())["prediction"]
    assert stated["p_pos"] == pytest.approx(by_folder.predictions["p_pos"][4])
    assert slidemix.predict(calibrated, local / "local3.h5", out=tmp_path / "seen").predictions["in_training"].item()
    assert b"local3" not in (calibrated.path / "model.slidemix").read_bytes()
    joint = slidemix.report(run, with_=[old, by_folder, calibrated]).read_text()
    assert "recalibrated on 60 other patients" in joint


def test_the_threshold_is_refitted_for_the_aim(study, tmp_path):
    _, package, _, local, _ = study
    strict = slidemix.calibrate(package, *local, out=tmp_path / "strict", sensitivity=0.95)
    assert strict.metrics["targets"]["diagnosis"]["pooled"]["sensitivity"]["value"] >= 0.9
    refitted = slidemix.predict(
        strict.path / "model.slidemix", local[0], table=local[1], out=tmp_path / "p"
    ).predictions
    assert set(refitted.query("label == 'pos'")["predicted"]) == {"pos"}


def test_too_few_or_known_patients_are_refused(study, tmp_path):
    run, package, home, (features, table), calibrated = study
    for message, model, cohort, options in [
        ("Only 6 patients", package, (features, table[:6]), {}),
        ("Only 0 patients", run, home, {}),
        (r"'pos' \(0\)", package, (features, table.query("diagnosis == 'neg'")), {}),
        ("--sensitivity 0.99 needs", package, (features, table), {"sensitivity": 0.99}),
        ("has settled epochs", package, (features, table), {"epochs": 3}),
    ]:
        with pytest.raises(SlidemixError, match=message):
            slidemix.calibrate(model, *cohort, out=tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()
    with pytest.raises(SlidemixError, match="its own model"):
        slidemix.calibrate(calibrated.path, features, table, out=calibrated.path, overwrite=True)


def test_a_patients_slides_count_once_towards_a_promise(study, tmp_path):
    """The 20 positive slides come from 10 patients, too few to promise 95%."""
    _, package, _, (features, table), _ = study
    paired = table.rename(columns={"patient": "slide"}).assign(patient=[f"L{i % 30}" for i in range(60)])
    options = {"unit": "slide", "out": tmp_path}
    with pytest.raises(SlidemixError, match="only 10"):
        slidemix.calibrate(package, features, paired, sensitivity=0.95, **options)
    calibrated = slidemix.calibrate(package, features, paired, **options)
    assert "Every prediction set now holds pos:" in (calibrated.path / "report.html").read_text()


def test_survival_probabilities_and_risk_groups_are_refitted(study, tmp_path, cli):
    _, _, home, (features, table), _ = study
    survival = {"label": "months", "event": "died", "task": "survival", "horizon": 10}
    run = slidemix.train(*home, out=tmp_path / "run", **survival, **PROBE)
    table.to_csv(tmp_path / "t.csv", index=False)
    status, said = cli("calibrate", run.path, features, tmp_path / "t.csv", "--out", tmp_path / "c")
    assert status == 0 and "Before" in said, said
    before, after = (pd.read_csv(tmp_path / "c" / f"{name}.csv") for name in ("predictions_before", "predictions"))
    observed = (table["months"] > 10).mean()
    assert after["survival_at_10"].mean() == pytest.approx(observed, abs=0.05) != before["survival_at_10"].mean()
    assert 0.4 < (after["risk_group"] == "high").mean() < 0.6 < (before["risk_group"] == "high").mean()
    assert (
        "survival_at_20"
        in slidemix.predict(tmp_path / "c", features / "local1.h5", out=tmp_path / "p", horizon=20).predictions
    )


def test_a_measurement_is_brought_back_onto_its_line(tmp_path):
    """The local scanner doubles feature 0 and adds 3 to it."""

    def cohort(name, gain, offset):
        x = np.random.default_rng(len(name)).normal(size=(40, 3))
        np.savez(
            tmp_path / f"{name}.npz", **{f"{name}{i}": bag * [gain, 1, 1] + [offset, 0, 0] for i, bag in enumerate(x)}
        )
        return tmp_path / f"{name}.npz", pd.DataFrame(
            {"id": [f"{name}{i}" for i in range(40)], "age": 60 + 9 * x[:, 0]}
        )

    run = slidemix.train(*cohort("home", 1, 0), label="age", task="regression", out=tmp_path / "run", **PROBE)
    calibrated = slidemix.calibrate(run, *cohort("local", 2, 3), out=tmp_path / "calibrated")
    assert calibrated.metrics["targets"]["age"]["before"]["mae"]["value"] > 15
    features, table = cohort("later on", 2, 3)
    later = slidemix.predict(calibrated.path / "model.slidemix", features, table=table, out=tmp_path / "p", pages=False)
    assert all(results.metrics["targets"]["age"]["pooled"]["mae"]["value"] < 1.5 for results in (calibrated, later))


def test_sensitivities_for_different_classes_are_never_set_side_by_side(study, tmp_path):
    run, _, _, local, _ = study
    other = slidemix.calibrate(run, *local, positive="neg", out=tmp_path / "other")
    with pytest.raises(SlidemixError, match="takes the other of neg, pos as positive"):
        slidemix.report(run, with_=other)
