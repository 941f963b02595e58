"""Feature sets crossed with models and labels, on the same patients and folds."""

import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix import SlidemixError
from slidemix.bags import inspection
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.evaluation.comparison import AVERAGE, compare_predictions
from slidemix.settings.commands import resolve
from slidemix.study.plan import plan_on_features
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.training.comparing.inputs import features_and_table
from slidemix.training.comparing.pairing import in_shared_folds, paired_studies

from generated import feature_cohort, study_of_features, write_bag

PROBE = {"model": "linear-probe", "folds": 2, "seeds": 1}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """The set `blind` is noise of another width and lacks three patients; `sharp` holds the signal and lacks one."""
    home, rng, reads = tmp_path_factory.mktemp("sets"), np.random.default_rng(0), Counter()
    table = feature_cohort(home / "sharp", 44, signal=12)
    table["noise"] = rng.permutation(table["diagnosis"])
    for name in table["slide"][3:]:
        write_bag(home / "blind" / f"{name}.h5", rng.normal(size=(5, 6)))
    (home / "sharp" / "P43.h5").unlink()
    sets, read = {name: home / name for name in ("blind", "sharp")}, inspection.read_file
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspection, "read_file", lambda path: (reads.update([path]), read(path))[1])
        result = slidemix.compare(table, features=sets, label=["diagnosis", "noise"], out=home / "out", **PROBE)
    rows = result[result["headline"]].set_index(["task", "features"])
    return SimpleNamespace(home=home, table=table, sets=sets, rows=rows, reads=reads)


def test_feature_sets_get_the_same_patients_and_folds_from_one_read(compared):
    blind, sharp = (slidemix.load(compared.home / f"out/runs/diagnosis/{name}/linear-probe") for name in compared.sets)
    assert [case.id for case in blind.record.cases] == [f"P{i:02}" for i in range(3, 43)]
    assert blind.record.cases == sharp.record.cases and blind.record.folds == sharp.record.folds
    assert "another feature set" in sharp.inputs.set_index("id").loc["P00", "reason"]
    assert len(compared.reads) == 80 and set(compared.reads.values()) == {1}
    blind_auroc, sharp_auroc = (
        np.mean([roc_auc_score(fold["label"], fold["p_pos"]) for _, fold in run.predictions.groupby("fold")])
        for run in (blind, sharp)
    )
    row = compared.rows.loc["diagnosis", "sharp"]
    assert row["difference"] == pytest.approx(sharp_auroc - blind_auroc) and row["patients"] == 40


def test_the_planted_set_wins_and_noise_does_not(compared):
    verdicts = compared.rows.xs("sharp", level="features")["verdict"]
    assert (verdicts["diagnosis"], verdicts["noise"]) == ("better", "no measurable difference")
    ranks = [rankdata(-compared.rows.loc[task, "mean"]) for task in ("diagnosis", "noise")]
    assert compared.rows.loc[AVERAGE, "rank"].tolist() == pytest.approx(np.mean(ranks, axis=0))
    assert "Mean rank" in (compared.home / "out/comparison.html").read_text()


def test_the_command_line_resumes_it(compared, cli):
    compared.table.to_csv(table := compared.home / "t.csv", index=False)
    flags = [part for name, path in compared.sets.items() for part in ("--features", f"{name}={path}")]
    flags += [part for name, value in PROBE.items() for part in (f"--{name}", value)]
    status, said = cli("compare", table, *flags, "--label", "diagnosis", "--out", compared.home / "out")
    assert status == 0 and "blind lacks 3 of 44 patients" in said and "Training" not in said
    assert "Name one with --out" in cli("compare", table, *flags, "--label", "diagnosis")[1]


def test_shared_slides_count_and_shared_content_links_patients_in_every_set(tmp_path):
    table = feature_cohort(tmp_path / "a", 12, slides=2)
    feature_cohort(tmp_path / "b", 12, slides=2, seed=1)
    (tmp_path / "b/P00-1.h5").unlink()
    shutil.copy(tmp_path / "b/P02-0.h5", tmp_path / "b/P04-0.h5")
    config = resolve({"label": "diagnosis", "folds": 2}).study
    plans = {name: plan_on_features(tmp_path / name, table, config, tmp_path / "out") for name in "ab"}
    a, b = paired_studies(plans, config, WorkingSetWriter(tmp_path)).values()
    assert a.cases[0].files == ["P00-0"] and a.cases[4].group == "P02" and a.folds == b.folds
    assert all((2 in fold.test) == (4 in fold.test) for fold in a.folds)


def test_labels_share_folds_only_where_those_are_even(tmp_path):
    ids, features = [f"P{i}" for i in range(160)], tmp_path / "vectors.csv"
    pd.DataFrame(np.random.default_rng(1).normal(size=(160, 8)), pd.Index(ids, name="slide")).add_prefix("f").to_csv(
        features
    )
    table = pd.DataFrame({"slide": ids, "diagnosis": np.arange(160) % 2})
    first = study_of_features(features, table, tmp_path, label="diagnosis", folds=2, seeds=1)
    even = np.random.default_rng(0).permutation(160) % 2
    labels = {
        "even": even,
        "follows_the_folds": np.isin(range(160), first.folds[0].test[:50] + first.folds[1].test[:20]).astype(int),
        "rare": (np.arange(160) < 8).astype(int),
        "with_a_gap": ["", *even[1:]],
    }
    table = pd.DataFrame({"slide": ids, **labels})
    for label in labels:
        study = study_of_features(features, table, tmp_path, label=label, folds=2, seeds=1)
        shared = in_shared_folds({"": study}, [first], resolve({}).study)
        assert bool(shared) == (label == "even")
        assert not shared or shared[""].inner_folds(shared[""].folds[1]) == first.inner_folds(first.folds[1])


@pytest.mark.usefixtures("no_reports")
def test_a_run_in_another_labels_folds_can_be_tuned(tmp_path, monkeypatch):
    table = feature_cohort(tmp_path / "f", 24)
    table["later"] = np.random.default_rng(1).permutation(24) % 2
    shared = {"table": table, "folds": 2, "seeds": 1, "epochs": 1}
    monkeypatch.setattr("slidemix.training.comparing.pairing._are_even", lambda study, strata: True)
    arms = {"model": ["linear-probe", "abmil"], "width": 16}
    slidemix.compare(tmp_path / "f", label=["diagnosis", "later"], out=tmp_path / "c", **arms, **shared)
    first, base = (slidemix.load(tmp_path / f"c/runs/{label}/abmil") for label in ("diagnosis", "later"))
    tuned = slidemix.tune(tmp_path / "f", label="later", base=base.path, out=tmp_path / "tuned", **shared)
    assert first.record.folds[0].test == base.record.folds[0].test == tuned.record.folds[0].test


def test_ranks_stand_where_figures_cannot_be_averaged():
    truth = pd.DataFrame({"group": list("abcdefghijkl"), "label": range(1, 13), "event": 1, "repeat": 0, "fold": "0"})
    sizes = {name: truth.assign(predicted=truth["label"] + miss) for name, miss in {"a": 5, "b": 1, "c": -1}.items()}
    risks = {name: truth.assign(risk=sign * truth["label"]) for name, sign in {"a": 1, "b": -1, "c": 0}.items()}
    tasks = {"size": Regression(label="size"), "months": Survival(label="months", event="event")}
    result = compare_predictions(tasks, {"size": sizes, "months": risks}, "mae")
    average = result[result["task"] == AVERAGE]
    assert average["rank"].tolist() == [3, 1.25, 1.75] and average["mean"].isna().all()


def test_features_are_named_or_bare(tmp_path):
    (odd := tmp_path / "mpp=0.5").mkdir()
    assert features_and_table(["f", "t.csv"], [], None) == ({"": "f"}, "t.csv")
    assert features_and_table([], [str(odd)], "t.csv") == ({"": odd}, "t.csv")
    assert list(features_and_table(["t.csv"], ["x/uni", "conch=y"], None)[0]) == ["uni", "conch"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["a=x", "A=y"]}, "Two feature sets are called"),
        ({"features": ["a=x", "b=x"]}, "the same path"),
        ({"features": ["a=", "b=x"]}, "not NAME=PATH"),
        ({"features": {"a": np.zeros(3)}}, "as a path"),
        ({"features": "a=x"}, "two or more different models"),
        ({"features": ["a=x", "b=y"], "table": "u.csv"}, "Give one TABLE"),
        ({"features": ["a=x", "b=y"], "cohort": [{"features": "z", "table": "u.csv", "label": "k"}]}, "same feature"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.compare("t.csv", label="diagnosis", out=tmp_path / "out", **options)


def test_sets_of_different_cohorts_are_refused(compared, tmp_path):
    table = pd.concat([compared.table, feature_cohort(tmp_path / "other", 8, prefix="Q")])
    sets = {"a": compared.sets["sharp"], "b": tmp_path / "other"}
    with pytest.raises(SlidemixError, match="No patient is in all"):
        slidemix.compare(table, features=sets, label="diagnosis", out=tmp_path / "out", **PROBE)
