"""The learning curve, and the size of an external test."""

import shutil
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation import sample_size
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.findings import findings_of
from slidemix.reporting.sections.learning_curve import learning_curve
from slidemix.tasks.classification import Classification
from slidemix.training import learning_curve as curves

from generated import feature_cohort, study_of_features
from quick import without_reports

PROBE = {"model": "linear-probe", "folds": 2, "seeds": 1, "learning_curve": True}


@pytest.fixture(autouse=True, scope="module")
def quick():
    with pytest.MonkeyPatch.context() as patch, without_reports():
        patch.setattr(sample_size, "SIZES", (20, 40, 80, 160, 320))
        patch.setattr(sample_size, "MAX_SETS", 4)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`size` is the sum of 60 features, which takes about as many patients to learn. `noise` cannot be learnt."""
    home, rng = tmp_path_factory.mktemp("curve"), np.random.default_rng(0)
    ids, x = pd.Index([f"P{i}" for i in range(140)], name="patient"), rng.normal(size=(140, 60))
    pd.DataFrame(x, ids).add_prefix("f").to_csv(home / "vectors.csv")
    table = pd.DataFrame({"patient": ids, "size": x.sum(1).round(3), "noise": rng.permutation(140) % 2})
    options = PROBE | {"label": ["size", "noise"], "task": ["regression", "classification"], "out": home / "run"}

    def train(**more):
        return slidemix.train(home / "vectors.csv", table, **options | more)

    return SimpleNamespace(run=train(), train=train)


def test_the_curve_rises_for_a_planted_answer_and_not_for_noise(trained):
    curve = pd.read_csv(trained.run.path / "learning_curve.csv").set_index(["label", "share"])
    pooled = trained.run.metrics["targets"]["size"]["pooled"]["r2"]
    assert curve.loc[("size", 1), ["patients", "value", "low"]].tolist() == pytest.approx(
        [70, pooled["value"], pooled["low"]]
    )
    assert curve.loc["size"].index.tolist() == [0.25, 0.5, 0.75, 1]  # an eighth is too few
    assert curve.loc[("size", 0.5), "gain"] == pytest.approx(pooled["value"] - curve.loc[("size", 0.5), "value"])
    report = Report(ReportedCohort.load(trained.run.path))
    verdicts = {found.label: found.verdict for found in findings_of(report) if found.topic == "learning curve"}
    assert verdicts == {"size": "still rising", "noise": "no measurable gain"}
    plot = next(block for block in learning_curve(report) if hasattr(block, "draw"))
    assert plot.draw().axes[0].lines[0].get_ydata().tolist() == pytest.approx(curve.loc["size", "value"].tolist())


def test_it_resumes_and_goes_with_its_run(trained, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(trained.run.path, tmp_path / "run")
    path = out / "learning_curve.csv"
    whole = path.read_text()
    path.unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(curves, "_held_out", lambda *_: 1 / 0)
        trained.train(out=out)
    capsys.readouterr()
    trained.train(out=out)
    assert "Training 0 models; 6 are done" in capsys.readouterr().err
    assert path.read_text() == whole and not (out / curves.UNFINISHED).exists()
    trained.train(out=out, learning_curve=False, label="noise", task="classification", overwrite=True)
    assert not path.exists()


@pytest.mark.parametrize("options", [{"folds": 2}, {"split_column": "side", "folds": 3}])
def test_shares_are_nested_and_stratified_and_keep_patients_whole(tmp_path, options):
    table = feature_cohort(tmp_path / "f", 48, slides=2).assign(side=["train"] * 80 + ["test"] * 16)
    study = study_of_features(tmp_path / "f", table, tmp_path, label="diagnosis", unit="slide", seeds=2, **options)
    by_share = [*curves.smaller_folds(study.cases, study.tasks, study.folds).values(), study.folds]
    for smaller, larger in pairwise(by_share):
        for fold, other in zip(smaller, larger, strict=True):
            assert set(fold.pool) < set(other.pool) and fold.test == other.test
            for rows in (fold.pool, *(member.validation for member in fold.members)):
                assert set(rows) <= set(fold.pool) and len(rows) == 2 * len({study.cases[row].patient for row in rows})
            assert study.targets[fold.pool, 0, 0].mean() == pytest.approx(0.5, abs=0.07)
    assert len(by_share) >= 3


def test_a_small_cohort_and_other_commands_refuse_it(tmp_path):
    table = feature_cohort(tmp_path / "f", 16)
    assert "too small" in slidemix.check(tmp_path / "f", table, label="diagnosis", **PROBE).refusals[0]
    for command in (slidemix.tune, slidemix.compare):
        with pytest.raises(SlidemixError, match="would not use learning_curve"):
            command(tmp_path / "f", table, label="diagnosis", out=tmp_path / "out", **PROBE)


def test_the_size_of_a_test_is_close_to_hanley_and_mcneils():
    labels, auroc = np.arange(2000) % 2, 0.8
    p = expit(np.random.default_rng(0).normal(size=2000) + labels * np.sqrt(2) * norm.ppf(auroc))
    table = pd.DataFrame({"id": range(2000), "group": range(2000), "repeat": 0, "fold": np.arange(2000) % 5})
    table = table.assign(label=np.array(["a", "b"])[labels], predicted="a", p_a=1 - p, p_b=p)
    needed = sample_size.patients_for_widths(Classification(label="y", classes=["a", "b"]), table)
    variance_by_patients = 2 * (auroc / (2 - auroc) + 2 * auroc**2 / (1 + auroc) - 2 * auroc**2)
    assert needed[0.15] == pytest.approx(variance_by_patients * (2 * 1.96 / 0.15) ** 2, rel=0.25)
    assert needed[0.05] is None
