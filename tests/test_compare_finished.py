"""Finished runs and scored folders, compared on the patients that they share."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.comparison import compare_predictions
from slidemix.tasks.regression import Regression

from generated import feature_cohort
from quick import without_reports

PROBE = {"model": "linear-probe", "seeds": 1, "folds": 2, "label": "diagnosis"}
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """`sharp` is a run on a planted signal. `blind` is one on noise, of fewer patients and in other folds."""
    home = tmp_path_factory.mktemp("done")
    table = feature_cohort(home / "signal", 48, signal=12)
    feature_cohort(home / "noise", 48, signal=0, seed=1)
    new = feature_cohort(home / "new", 24, signal=12, seed=2, prefix="N")
    shutil.copy(home / "signal/P47.h5", home / "new")
    with without_reports():
        sharp = slidemix.train(home / "signal", table, out=home / "sharp", **PROBE)
        blind = slidemix.train(home / "noise", table[:40], out=home / "blind", **PROBE | {"folds": 3, "repeats": 2})
        options = {"table": pd.concat([new, table[47:]]), "pages": False}
        scored = [slidemix.predict(run, home / "new", out=run.path / "new", **options) for run in (blind, sharp)]
    return SimpleNamespace(home=home, sharp=sharp, blind=blind, scored=scored)


def edited(run, folder, name, *changes):
    """Return a copy of a run, with pieces of text replaced in the files that match `name`."""
    shutil.copytree(run.path, folder)
    for path in folder.glob(name):
        for old, new in changes:
            path.write_text(path.read_text().replace(old, new))
    return folder


def test_runs_in_different_folds_are_paired_by_patient(done, cli, tmp_path):
    row = slidemix.compare(done.blind, done.sharp).query("headline").set_index("model")
    assert row.loc["blind", "mean"] == pytest.approx(
        done.blind.metrics["targets"]["diagnosis"]["pooled"]["auroc"]["value"]
    )
    assert row.loc["sharp", ["verdict", "patients", "rank"]].tolist() == ["better", 40, 1]
    status, said = cli("compare", done.blind.path, done.sharp.path, "--out", tmp_path)
    assert status == 0 and "the 40 cases that all have, of 40 in blind, 48 in sharp" in said and "Training" not in said
    assert "Nothing was trained" in (tmp_path / "comparison.html").read_text()
    with pytest.raises(SlidemixError, match="--overwrite"):
        slidemix.compare(*done.scored, out=tmp_path)


def test_a_patient_whom_one_model_trained_on_is_left_out_for_all(done):
    rows = slidemix.compare(*done.scored).query("headline")
    tables = [folder.predictions.query("id != 'P47'") for folder in done.scored]
    assert rows["model"].tolist() == ["blind/new", "sharp/new"] and rows["patients"].tolist() == [24, 24]
    assert rows["mean"].tolist() == pytest.approx([roc_auc_score(t["label"], t["p_pos"]) for t in tables])
    with pytest.raises(SlidemixError, match="those whom a model was trained on do not count"):
        slidemix.compare(done.sharp, done.scored[1])


def test_another_name_or_unit_for_the_same_question_is_taken(done, tmp_path):
    changes = ('"diagnosis"', '"subtype"'), ('"unit": "patient"', '"unit": "slide"')
    renamed = edited(done.sharp, tmp_path / "renamed", "*.json", *changes)
    assert slidemix.compare(done.sharp, renamed, done.blind).query("headline")["verdict"].tolist() == [
        "baseline",
        "identical predictions",
        "worse",
    ]


def test_it_says_when_the_results_differ_in_their_positive_class(done, tmp_path, cli):
    turned = edited(done.sharp, tmp_path / "turned", "run.json", ('"positive": "pos"', '"positive": "neg"'))
    assert "baseline's, “neg”" in cli("compare", turned, done.sharp.path)[1]
    assert "positive class" not in cli("compare", done.blind.path, done.sharp.path)[1]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("baseline_predictions.csv", [(",0,neg,", ",0,pos,")], "different values of 'diagnosis'"),
        ("run.json", [('"neg"', '"benign"')], "answer different questions"),
        ("*.[cj]s*", [('"unit": "patient"', '"unit": "slide"'), ("P02,P02,P02", "P02,P00,P00")], "same --unit"),
    ],
)
def test_results_that_answer_another_question_are_refused(done, tmp_path, name, changes, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.compare(done.sharp, edited(done.sharp, tmp_path / "other", name, *changes))


def test_refusals(done):
    for inputs, options, message in [
        ([done.sharp], {}, "two or more different runs"),
        ([done.sharp, done.sharp.path], {}, "two or more different runs"),
        ([done.sharp, done.home / "absent"], {}, "not a finished run"),
        ([done.sharp, done.blind], {"folds": 3}, "folds would have no effect"),
        ([done.sharp, done.blind], {"metric": "c_index"}, "no metric of these results 'c_index'"),
        ([done.sharp, done.blind], {"label": "grade"}, "no shared label 'grade'"),
    ]:
        with pytest.raises(SlidemixError, match=message):
            slidemix.compare(*inputs, **options)


def test_runs_of_earlier_formats_are_compared():
    assert set(slidemix.compare(FORMATS / "1/run", FORMATS / "1/tuned")["task"]) == {"diagnosis"}


def test_equally_good_models_in_different_folds_seldom_differ():
    rng, task, verdicts = np.random.default_rng(0), Regression(label="y"), []
    for _ in range(20):
        truth = pd.DataFrame({"group": range(60), "label": rng.normal(size=60), "repeat": 0})
        tables = {
            folds: truth.assign(predicted=truth["label"] + rng.normal(size=60), fold=rng.permutation(60) % folds)
            for folds in (2, 3)
        }
        verdicts.append(compare_predictions({"y": task}, {"y": tables}, None, pooled=True).query("headline").iloc[1])
    assert sum(row["verdict"] != "no measurable difference" for row in verdicts) <= 1
