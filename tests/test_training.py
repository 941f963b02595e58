"""Whole runs: that they learn, and that they cannot fool us."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import slidemix
from slidemix.bags.bags import read_bag
from slidemix.bags.batch import BagBatch
from slidemix.learners.job import read_array
from slidemix.learners.neural.augmentation import BagAugmentation
from slidemix.learners.neural.trainer import WeightAverage
from slidemix.settings.commands import resolve

from generated import QUICK, feature_cohort, network, read_features, write_bag
from quick import for_model, without_reports
from textbook import auroc_within_folds

pytestmark = pytest.mark.usefixtures("no_figures")


def train(folder, table, out, **options):
    return slidemix.train(folder, table, out=out, **for_model({"label": "diagnosis"} | QUICK | options))


def figures(run, label="diagnosis"):
    return run.metrics["targets"][label]


def test_metrics_follow_from_predictions(features):
    table, reported = pd.read_csv(features.run.path / "predictions.csv"), figures(features.run)
    assert list(table) == ["id", "fold", "label", "predicted", "p_neg", "p_pos", "plausible", "unfamiliar"]
    assert list(table["id"]) == list(features.table["patient"].unique())
    per_fold = [roc_auc_score(fold["label"], fold["p_pos"]) for _, fold in table.groupby("fold")]
    assert [fold["metrics"]["auroc"]["value"] for fold in reported["folds"]] == pytest.approx(per_fold)
    assert reported["mean_over_folds"]["auroc"]["value"] == pytest.approx(np.mean(per_fold))
    assert reported["pooled"]["balanced_accuracy"]["value"] == pytest.approx(
        balanced_accuracy_score(table["label"], table["predicted"])
    )
    assert reported["pooled"]["auroc"]["value"] == pytest.approx(auroc_within_folds(table, "pos"))
    assert np.mean(per_fold) > 0.9


@pytest.mark.usefixtures("no_reports")
def test_flipping_a_test_folds_labels_changes_none_of_its_predictions(features, tmp_path):
    table = features.table.copy()
    table.loc[table["fold"] == 1, "diagnosis"] = table["diagnosis"].map({"neg": "pos", "pos": "neg"})
    table.loc[table["patient"].isin(["P02", "P03"]), "diagnosis"] = "pos"  # and its class shares
    before, after = (
        features.run.predictions,
        train(features.input, table, tmp_path, seeds=2, fold_column="fold").predictions,
    )
    tested = before["fold"] == "1"
    pd.testing.assert_frame_equal(
        before[tested].drop(columns="label"), after[tested].drop(columns="label"), check_exact=True
    )
    assert not np.allclose(before["p_pos"][~tested], after["p_pos"][~tested])


def test_scaling_and_checkpoints_come_from_training_and_validation_patients(features):
    run, history = features.run, features.run.table("history.csv")
    for fold in run.record.folds:
        for member in fold.members:
            expected = np.mean([read_bag(run.bag(row)).x.numpy().mean(0) for row in fold.train(member)], axis=0)
            assert network(run, member).centre.numpy() == pytest.approx(expected, abs=1e-6)
            epochs = history[history["member"] == member.name].set_index("epoch")
            assert epochs.index[epochs["chosen"]].item() == epochs["validation_loss"].loc[6:].idxmin()
            weights = read_array(run.path / "models" / f"{member.name}.safetensors", "validation_expert_weights")
            assert weights.shape == (len(epochs), len(member.validation), 4)


@pytest.mark.parametrize("unit", ["patient", "slide"])
def test_random_labels_score_at_chance_with_several_slides_per_patient(tmp_path, unit):
    """A patient's slides are near copies, so any leak between them would show as skill."""
    rng, rows = np.random.default_rng(0), []
    for patient, label in enumerate(rng.permutation(90) % 2):
        signature = 3 * rng.normal(size=48)
        for slide in range(3):
            write_bag(tmp_path / "f" / f"{patient}-{slide}.h5", signature + rng.normal(size=(3, 48)))
            rows.append({"slide": f"{patient}-{slide}", "case_id": f"c{patient}", "diagnosis": label})
    options = {"unit": unit, "model": "abmil", "width": 64}
    with without_reports():
        honest = train(tmp_path / "f", pd.DataFrame(rows), tmp_path / "run", **options)
    assert figures(honest)["pooled"]["auroc"]["value"] == pytest.approx(0.5, abs=0.15)
    if unit == "slide":
        leaky = train(tmp_path / "f", pd.DataFrame(rows).drop(columns="case_id"), tmp_path / "leaky", **options)
        assert figures(leaky)["pooled"]["auroc"]["value"] > 0.8
        assert "no patient column" in (leaky.path / "report.html").read_text()


@pytest.mark.usefixtures("no_reports")
def test_the_same_seed_gives_the_same_file_from_a_reordered_workbook(features, tmp_path):
    features.table[::-1].rename(columns=str.upper).to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    again = train(features.input, tmp_path / "t.xlsx", tmp_path / "again", seeds=2, fold_column="fold")
    assert (again.path / "predictions.csv").read_bytes() == (features.run.path / "predictions.csv").read_bytes()
    other = train(features.input, features.table, tmp_path / "other", seeds=2, fold_column="fold", seed=1)
    assert not np.allclose(other.predictions["p_pos"], again.predictions["p_pos"])


def test_awkward_ids_and_classes_are_unchanged_in_every_output(tmp_path):
    ids = ["007", "07", "7", "NA", "1e3", "null", "a,b", "x y", "é"]
    feature_cohort(tmp_path / "f", ids=ids, classes=("None", "01")).to_csv(tmp_path / "t.csv", index=False)
    run = train(tmp_path / "f", tmp_path / "t.csv", tmp_path / "run")
    for name in ("predictions.csv", "fold_predictions.csv", "routing.csv", "inputs.csv"):
        assert set(pd.read_csv(run.path / name, dtype=str, keep_default_na=False)["id"]) == set(ids)
    assert set(run.predictions["label"]) == {"None", "01"}


def test_a_fixed_test_set_gets_the_ensemble_and_each_folds_figure(features, tmp_path):
    table = features.table.assign(split=np.where(features.table["fold"] == 0, "test", "train"))
    run = train(features.input, table, tmp_path / "run", split_column="split", recipe="moa-paper")
    assert set(run.predictions["fold"]) == {"test"} and [fold["cases"] for fold in figures(run)["folds"]] == [12] * 3
    with without_reports():
        again = slidemix.predict(run, features.input, table=table, out=tmp_path / "p")
    assert again.predictions.query("~in_training")["p_pos"].to_numpy() == pytest.approx(
        run.predictions["p_pos"], abs=1e-5
    )
    assert again.metrics["targets"]["diagnosis"]["pooled"]["auroc"] == figures(run)["pooled"]["auroc"]


@pytest.mark.parametrize("shortcut", ["site", "bag size", "age"])
def test_shortcuts_are_called_out_on_the_first_screen(tmp_path, shortcut):
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    follows = {name: labels if name == shortcut else rng.permutation(labels) for name in ("site", "bag size", "age")}
    for i in range(48):
        write_bag(
            tmp_path / "f" / f"p{i}.h5",
            rng.normal(3 * follows["site"][i], size=(5 + 20 * follows["bag size"][i] + i % 3, 8)),
        )
    table = pd.DataFrame(
        {
            "patient": [f"p{i}" for i in range(48)],
            "diagnosis": labels,
            "site": follows["site"],
            "age": 40 + 30 * follows["age"] + rng.integers(20, size=48),
        }
    )
    run = train(tmp_path / "f", table, tmp_path / "run", model="mean", covariates="age")
    assert [name for name, entry in figures(run)["audit"].items() if entry["is_shortcut"]] == [f"{shortcut} alone"]
    shown = shortcut.replace("bag size", "the number of tiles or cells")
    assert f"Shortcut: {shown} alone" in (run.path / "report.html").read_text().partition("<h2>")[0]
    assert (figures(run)["within_site"]["value"] is None) == (shortcut == "site")
    assert len(figures(run)["subgroups"]["age"]) == len(figures(run)["sites"]) == 2


@pytest.mark.figures
def test_grades_measurements_and_survival_in_one_model_with_missing_labels(tmp_path):
    rng = np.random.default_rng(0)
    severity = rng.normal(size=75)
    for i, value in enumerate(severity):
        write_bag(tmp_path / "f" / f"p{i}.h5", rng.normal(2 * value, size=(6, 8)))
    table = pd.DataFrame(
        {
            "patient": [f"p{i}" for i in range(75)],
            "grade": [f"G{g + 1}" for g in np.digitize(severity, [-0.5, 0.5])],
            "size": [f"{50 + 10 * value:.1f}".replace(".", ",") for value in severity],
            "months": (30 * np.exp(-severity + 0.2 * rng.normal(size=75))).round(1),
            "status": rng.choice(["Dead", "alive"], 75, p=[0.7, 0.3]),
        }
    )
    table.loc[:9, "grade"], table.loc[5:14, "size"] = "", "n/a"
    options = {"label": ["grade", "size", "months"], "task": ["ordinal", "regression", "survival"], "event": "status"}
    run = train(tmp_path / "f", table, tmp_path / "run", model="clam-sb", **options)
    assert [figures(run, label)["cases"] for label in options["label"]] == [65, 65, 75]
    for label, metric in (("grade", "quadratic_kappa"), ("size", "r2"), ("months", "c_index")):
        assert figures(run, label)["pooled"][metric]["value"] > 0.7
    assert (run.path / "figures" / "months-kaplan-meier.svg").exists()
    new = slidemix.predict(run, tmp_path / "f", table=table, out=tmp_path / "p").predictions
    assert (
        np.corrcoef(new["size:predicted"], severity)[0, 1] > 0.9
        and np.corrcoef(new["months:risk"], severity)[0, 1] > 0.8
    )
    slidemix.explain(run, tmp_path / "f" / f"p{severity.argmax()}.h5", out=tmp_path / "e")
    scores = pd.read_csv(next((tmp_path / "e").glob("explanations/*/instances.csv")))
    assert (scores[["grade:evidence_G3", "size:evidence_size", "months:evidence_risk"]].sum() > 0).all()


def test_tile_order_in_a_file_cannot_change_transmils_answer(features, tmp_path):
    run = train(features.input, features.table, tmp_path / "run", model="transmil", epochs=1, folds=2)
    bag, coords = read_features(features.input / "P01-0.h5")[:6], 256 * np.argwhere(np.ones((2, 3)))
    write_bag(tmp_path / "new" / "a.h5", bag, coords)
    write_bag(tmp_path / "new" / "b.h5", bag[::-1], coords[::-1])
    write_bag(tmp_path / "new" / "c.h5", bag[::-1], coords)
    with without_reports():
        a, b, c = slidemix.predict(run, tmp_path / "new", out=tmp_path / "p", pages=False).predictions["p_pos"]
    assert a == pytest.approx(b, abs=1e-7) and a != pytest.approx(c, abs=1e-6)


def test_an_order_dependent_model_is_refused_for_cells(cells, tmp_path):
    with pytest.raises(slidemix.SlidemixError, match="Use `transformer`"):
        train(cells.run.path / "features", cells.table, tmp_path, model="moa-abmil+transmil")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_learns_too(features, tmp_path, precision):
    assert (
        figures(train(features.input, features.table, tmp_path, precision=precision))["pooled"]["auroc"]["value"] > 0.85
    )


def test_feature_dropout_hides_scaled_features_from_whole_bags():
    bags = SimpleNamespace(sizes=[3, 5])
    augmentation = BagAugmentation.draw(bags, [0, 1], 2000, resolve({}).training, np.random.default_rng(0))
    gains, bags = augmentation.stacked_masks([0, 1]), [torch.randn(3, 2000), torch.randn(5, 2000)]
    assert float((gains == 0).float().mean()) == pytest.approx(0.4, abs=0.03)
    assert float(gains.mean()) == pytest.approx(1, abs=0.05)
    model = slidemix.build_model("abmil", 2000, 2, width=16).eval()
    model.adapt_to(torch.ones(2000), torch.full((2000,), 3.0), standardise=True)
    by_hand = [1 + (bag - 1) * gain for bag, gain in zip(bags, gains, strict=True)]
    torch.testing.assert_close(model(replace(BagBatch.pack(bags), dropout_mask=gains)).logits, model(by_hand).logits)


def test_one_decisive_tile_in_a_large_bag_is_found(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(60):
        bag = rng.normal(size=(400, 8)) + 0.3 * rng.normal(size=8)
        bag[rng.integers(400), :4] += 6 * (i % 2)
        write_bag(tmp_path / "f" / f"p{i}.h5", bag)
    table = pd.DataFrame({"patient": [f"p{i}" for i in range(60)], "diagnosis": np.arange(60) % 2})
    run = train(tmp_path / "f", table, tmp_path / "run", folds=2)
    assert run.record.settings["peaks"] is True and figures(run)["pooled"]["auroc"]["value"] > 0.95
    assert figures(run)["audit"]["linear probe"]["auroc"]["value"] < 0.75


def test_weight_average():
    weight = torch.zeros(1)
    average = WeightAverage([weight], reach_steps=2)
    for value in (4, 8, 10):
        weight.fill_(value)
        average.update()
    with average.in_place():
        assert weight.item() == 8
    assert weight.item() == 10


def test_a_small_cohort_keeps_no_epoch_before_it_has_seen_enough_bags(tmp_path):
    """With no signal, the validation loss is lowest at the start."""
    table = feature_cohort(tmp_path / "f", 20, signal=0)
    run = train(tmp_path / "f", table, tmp_path / "run", model="mean", folds=2, epochs=60, least_bags=80, least_steps=8)
    history = run.table("history.csv")
    assert history.query("chosen")["epoch"].min() == 10 > history["epoch"][history["validation_loss"].idxmin()]
