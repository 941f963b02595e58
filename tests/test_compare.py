from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.comparison import compare_predictions
from slidemix.settings.commands import given, resolve
from slidemix.tasks.regression import Regression
from slidemix.training.comparing.arms import arms_of
from slidemix.training.comparing.comparison import Comparison
from slidemix.training.config import ComparisonConfig

from generated import QUICK

pytestmark = pytest.mark.usefixtures("no_figures")

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.toml"))


def test_arms_share_folds_and_resume(features, tmp_path):
    table = features.table.assign(noise=np.random.default_rng(0).permutation(36).repeat(2) % 2)
    arms = [
        {"model": "abmil", "name": "twin", "patience": 7},
        {"model": "abmil", "name": "untrained", "learning_rate": 1e-9},
    ]
    options = QUICK | {"label": ["diagnosis", "noise"], "arm": arms, "out": tmp_path, "folds": 2}
    slidemix.compare(features.input, table, model=["abmil", "linear-probe"], **options)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    result = slidemix.compare(features.input, table, model=["abmil", "linear-probe", "tuned-abmil"], **options)
    assert written == {path: path.stat().st_mtime_ns for path in written} and not list(tmp_path.rglob("base of*"))

    rows = result[result["headline"]].set_index(["task", "model"])
    runs = {
        name: slidemix.load(tmp_path / "runs" / "diagnosis" / name) for name in ("abmil", "untrained", "tuned-abmil")
    }
    assert runs["abmil"].record.folds == runs["untrained"].record.folds == runs["tuned-abmil"].record.folds
    base, worse = (
        [roc_auc_score(f["label"], f["p_pos"]) for _, f in runs[name].predictions.groupby("fold")]
        for name in ("abmil", "untrained")
    )
    row = rows.loc["diagnosis", "untrained"]
    difference = np.mean(worse) - np.mean(base)
    assert row[["mean", "sd", "difference", "relative_percent"]].tolist() == pytest.approx(
        [np.mean(worse), np.std(worse, ddof=1), difference, 100 * difference / np.mean(base)]
    )
    assert row["verdict"] == "worse" and row["ms_per_bag"] > 0
    twin = rows.loc["noise", "twin"]
    assert twin["difference"] == 0 and twin["high"] - twin["low"] < 0.1  # only a paired interval is this narrow
    assert rows.loc[("diagnosis", "tuned-abmil"), "parameters"] == 8 + 1 + 65 * 2
    assert rows.loc[("average over tasks", "untrained"), "mean"] == pytest.approx(
        (row["mean"] + rows.loc[("noise", "untrained"), "mean"]) / 2
    )
    with pytest.raises(SlidemixError, match="--overwrite"):
        slidemix.compare(features.input, table, model=["abmil"], **(options | {"seed": 1}))


def test_a_grid_and_cohorts_from_a_file(features, tmp_path, quick_config, cli):
    features.table[:24].to_csv(tmp_path / "t.csv", index=False)
    cohort = (
        f"[[cohort]]\nname = 'one'\nfeatures = '{features.input}'\ntable = '{tmp_path / 't.csv'}'\nlabel = "
        "'diagnosis'\n"
    )
    quick_config.write_text(
        quick_config.read_text() + "[grid]\nmodel = ['head-only-abmil']\nembedding_width = [8, 16]\n" + cohort
    )
    status, said = cli("compare", "--config", quick_config, "--epochs", 1, "--folds", 2, "--out", tmp_path / "c")
    assert status == 0 and "head-only-abmil embedding_width=16" in said
    assert len(list(tmp_path.glob("c/runs/one/*/run.json"))) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ["abmil"]}, "two or more different models"),
        ({"model": ["abmil", "transmill"]}, "Did you mean 'transmil'"),
        ({"model": ["abmil", "tuned-max"]}, "no query to tune"),
        ({"model": ["abmil"], "arm": [{"seed": 3}]}, "all arms must share"),
        ({"model": ["abmil", "max"], "metric": "auc"}, "Did you mean 'auroc'"),
    ],
)
def test_refusals_come_before_any_training(features, tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.compare(features.input, features.table, label="diagnosis", out=tmp_path, **options)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_name_real_settings_and_models(path):
    comparison = Comparison.of({"": "features"}, "labels.csv", given({"config": path, "label": "diagnosis"}))
    arms, options = comparison.arms, comparison.options
    assert [resolve(options | arm.options).network.model for arm in arms] == [arm.options["model"] for arm in arms]


def test_a_tuned_arm_must_be_its_bases_model(features, tmp_path):
    options = {"label": "diagnosis", "fold_column": "fold", "base": features.run.path}
    with pytest.raises(SlidemixError, match="The base is moa-abmil, not transmil"):
        slidemix.compare(
            features.input, features.table, model=["tuned-moa-abmil", "tuned-transmil"], out=tmp_path, **options
        )
    with pytest.raises(SlidemixError, match="its own base"):
        slidemix.tune(features.input, features.table, out=features.run.path, **options)
    assert [arm.tuning for arm in arms_of(ComparisonConfig(grid={"tuning": ["frozen", "head-only"]}))] == [
        "frozen",
        "head-only",
    ]


def test_a_lower_error_is_better_on_average_too():
    truth = pd.DataFrame({"group": list("abcdefghijklmnop"), "label": range(16), "repeat": 0, "fold": "0"})
    tables = {"far": truth.assign(predicted=truth["label"] + 5), "near": truth.assign(predicted=truth["label"] + 1)}
    result = compare_predictions(dict.fromkeys("xy", Regression(label="y")), dict.fromkeys("xy", tables), "mae")
    assert result.query("headline and model == 'near'")["verdict"].tolist() == ["better"] * 3
