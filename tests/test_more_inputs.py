"""Clinical columns and further sources as inputs of one model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix import SlidemixError
from slidemix.settings.commands import resolve
from slidemix.study.plan import plan_study

from generated import QUICK, slide_cohort, study_of_features, write_bag
from textbook import auroc_within_folds

pytestmark = pytest.mark.usefixtures("no_figures")

FAST = {"label": "y", "model": "linear-probe", "folds": 3, "seeds": 3, "fold_column": "fold", "workers": 1}


def cohort(folder, patients, seed, prefix="P"):
    """The image, the stain, age and smoking each tell a part of the label. Every fifth patient lacks the stain."""
    rng, y = np.random.default_rng(seed), np.arange(patients) % 2
    ids = [f"{prefix}{i:03}" for i in range(patients)]
    folder.mkdir(exist_ok=True)
    np.savez(
        folder / "he.npz", **{id: rng.normal(size=6) + np.eye(6)[0] * label for id, label in zip(ids, y, strict=True)}
    )
    for i in np.flatnonzero(np.arange(patients) % 5):
        write_bag(folder / "stain" / f"{ids[i]}.h5", rng.normal(size=(4, 3)) + np.eye(3)[1] * 0.7 * y[i])
    age = np.where(rng.random(patients) < 0.1, "NA", (60 + 10 * (y + rng.normal(size=patients))).round(2).astype(str))
    smoking = np.where(rng.random(patients) < 0.25 + 0.5 * y, "current", "never")
    return SimpleNamespace(
        he=folder / "he.npz",
        stain=folder / "stain",
        table=pd.DataFrame({"patient": ids, "y": y, "age": age, "fold": np.arange(patients) % 3}),
        second=pd.DataFrame({"who": ids, "smoking": smoking})[:0:-1],
    )


def train(data, out, table=None, second=None):
    inputs = {"clinical": "age,smoking", "clinical_table": data.second if second is None else second}
    table = data.table if table is None else table
    return slidemix.train(data.he, table, out=out, source={"CD8": data.stain}, **inputs, **FAST)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = cohort(folder := tmp_path_factory.mktemp("inputs"), 180, 0)
    data.run, data.new = train(data, folder / "run"), cohort(folder / "new", 40, 1, "N")
    return data


def test_all_together_beat_each_input_and_the_gains_are_paired(data):
    summary, every = data.run.metrics["targets"]["y"], data.run.table("baseline_predictions.csv")
    alone, model = summary["inputs"]["alone"], every[every["predictor"] == "model"]
    assert {name: of_input["patients"] for name, of_input in alone.items()} == {
        "clinical": 180,
        "he": 180,
        "CD8": 144,
        "images": 180,
    }
    for name, of_input in alone.items():
        theirs = every[every["predictor"] == f"alone: {name}"]
        figures = [auroc_within_folds(t, "1") for t in (theirs, model[model["id"].isin(theirs["id"])])]
        assert of_input["auroc"]["value"] == pytest.approx(figures[0], abs=1e-3) and figures[0] > 0.68
        assert (
            of_input["gain"]["value"] == pytest.approx(figures[1] - figures[0], abs=1e-3)
            and of_input["gain"]["low"] > 0
        )
    page = (data.run.path / "report.html").read_text()
    assert "Adding the images changes it by +" in page and "CD8 alone" in page and "gives" not in str(summary["inputs"])


@pytest.mark.usefixtures("no_reports")
def test_nothing_of_a_test_fold_reaches_its_models(data, tmp_path):
    table, second, tested = data.table.copy(), data.second.copy(), data.table["fold"] == 0
    table.loc[tested, "y"] = 1 - table.loc[tested, "y"]
    table.loc[3, "age"], second.loc[3, "smoking"] = "900", "cigars"
    before, after = data.run.predictions, train(data, tmp_path, table, second).predictions
    assert np.array_equal(*(predictions["p_1"][tested].drop(3) for predictions in (before, after)))


def test_no_model_holds_a_patients_value(data):
    ages = data.table["age"].replace("NA", np.nan).astype(np.float32).to_numpy(float)
    for path in (data.run.path / "models").glob("*-m*"):
        assert not any(np.isin(array, ages).any() for array in load_file(path).values())


def test_new_patients_are_predicted_and_explained_with_what_they_have(data, tmp_path):
    new = data.new
    given = {
        "table": new.table.rename(columns={"age": "years"}),
        "clinical_table": new.second,
        "clinical": "smoking,years",
    }
    full = slidemix.predict(data.run, new.he, out=tmp_path / "a", source=f"CD8={new.stain}", **given).predictions
    bare = slidemix.predict(data.run, new.he, out=tmp_path / "b", **given).predictions
    lacks = np.arange(40) % 5 == 0
    assert roc_auc_score(full["label"], full["p_1"]) > 0.8
    assert list(full["lacks"] == "CD8") == list(lacks) and set(bare["lacks"]) == {"CD8"}
    assert list(np.isclose(full["p_1"], bare["p_1"])) == list(lacks)

    np.savez(tmp_path / "one.npz", N001=np.load(new.he)["N001"])
    slidemix.explain(data.run, tmp_path / "one.npz", out=tmp_path / "c", source={"CD8": new.stain}, **given)
    folder = tmp_path / "c" / "explanations" / "N001"
    logit_contributions = (
        pd.read_csv(folder / "contributions.csv").fillna("").set_index(["input", "column"])["evidence_1"]
    )
    assert list(logit_contributions.index) == [("main", ""), ("CD8", ""), ("clinical", "age"), ("clinical", "smoking")]
    assert np.sign(logit_contributions["clinical", "age"]) == np.sign(float(new.table["age"][1]) - 65)
    tiles = pd.read_csv(folder / "source-CD8" / "instances.csv")
    assert len(tiles) == 4 and tiles["evidence_1"].sum() == pytest.approx(logit_contributions["CD8", ""], abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: {"table": None, "clinical_table": []}, "needs the clinical columns age, smoking"),
        (lambda new: {"clinical_table": []}, "no column 'smoking'"),
        (lambda new: {"clinical": "age"}, "one for each"),
        (lambda new: {"table": new.table.assign(age=22000)}, "in the unit"),
        (lambda new: {"table": new.table.assign(age="old")}, "not a number"),
        (lambda new: {"clinical_table": new.second.assign(smoking="ja")}, "the run knows current, never"),
        (lambda new: {"source": {"CD9": new.stain}}, "Did you mean 'CD8'"),
        (lambda new: {"source": {"CD8": new.he}}, "width 6 against 3"),
    ],
)
def test_new_inputs_that_mean_something_else_are_refused(data, tmp_path, change, message):
    given = {"table": data.new.table, "clinical_table": data.new.second} | change(data.new)
    with pytest.raises(SlidemixError, match=message):
        slidemix.predict(data.run, data.new.he, out=tmp_path / "out", **given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clinical": "age,Y"}, "'Y' is what the model must predict"),
        ({"clinical": "y", "label": "age", "task": "survival", "event": "y"}, "what the model must predict"),
        ({"clinical": "fold"}, "gives the folds"),
        ({"clinical": "agee"}, "Did you mean 'age'"),
        ({"clinical": "note"}, "differs for most patients"),
        ({"clinical": "size"}, "'big' in column 'size' is not a number"),
        ({"clinical_table": pd.DataFrame({"patient": ["P000", "P000"], "k": [1, 2]})}, "'2' in column 'k', but '1'"),
        ({"clinical_table": pd.DataFrame({"patient": ["Q1"], "k": [1]})}, "no one column names the patients"),
        ({"source": "features"}, "not NAME=PATH"),
        ({"source": ["a=x", "a=y"]}, "is taken"),
    ],
)
def test_refusals(data, options, message):
    table = data.table.assign(note=[f"seen on day {i}" for i in range(180)], size=["big", *range(179)])
    assert message in slidemix.check(data.he, table, **(FAST | options)).refusals[0]


def test_a_column_that_gives_the_label_away_is_called_out(data):
    y, noise = data.table["y"], np.random.default_rng(0).random(180)
    leaks = {"word": y.map({0: "b", 1: "a"}), "score": y + noise / 2, "known_if_ill": np.where(y, noise, np.nan)}
    fair = {"ward": np.arange(180) // 7, "weak": y + 3 * noise}
    second = data.table[["patient", "y"]].assign(**leaks, **fair)
    said = str(slidemix.check(data.he, data.table, clinical_table=second, **FAST))
    assert [name for name in second if f"{name!r} alone gives 'y' away" in said] == list(leaks)
    assert "weak (a number)" in said and "y (a" not in said


def test_sources_are_matched_by_file_patient_or_a_column_and_keep_copies_in_one_fold(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"slide": [f"s{i}" for i in range(24)], "patient": [f"P{i // 2}" for i in range(24)]})
    table = table.assign(y=np.arange(24) // 2 % 2, ihc=[f"k{i}" for i in range(24)])
    for name in ("slide", "patient", "ihc"):
        vectors = {id: rng.normal(size=5) for id in table[name]}
        np.savez(tmp_path / f"{name}.npz", **vectors | ({"P7": vectors["P1"]} if name == "patient" else {}))
    np.savez(tmp_path / "main.npz", **{id: rng.normal(size=4) for id in table["slide"]})
    options = {
        "label": "y",
        "folds": 3,
        "source": {name: tmp_path / f"{name}.npz" for name in ("slide", "patient", "ihc")},
    }
    study = study_of_features(tmp_path / "main.npz", table, tmp_path, **options)
    assert study.cases[1].sources == {
        "ihc": ["ihc/k2", "ihc/k3"],
        "patient": ["patient/P1"],
        "slide": ["slide/s2", "slide/s3"],
    }
    assert study.cases[7].group == "P1"
    study = study_of_features(tmp_path / "main.npz", table, tmp_path, unit="slide", **options)
    assert study.cases[3].sources == {"ihc": ["ihc/k3"], "patient": ["patient/P1"], "slide": ["slide/s3"]}

    np.savez(tmp_path / "ihc.npz", **{f"P{i}": rng.normal(size=5) for i in range(0, 12, 2)})
    with pytest.raises(SlidemixError, match="--source ihc cannot be learnt from"):
        study_of_features(tmp_path / "main.npz", table, tmp_path, **options)
    np.savez(tmp_path / "ihc.npz", other=np.ones(5))
    with pytest.raises(SlidemixError, match="--source ihc: none of other belongs"):
        plan_study(tmp_path / "main.npz", table, resolve(options).study)


def test_slides_as_a_source_from_the_command_line_with_survival_and_noise(tmp_path, tiny, cli):
    rng = np.random.default_rng(0)
    table = slide_cohort(tmp_path / "ihc", 12).assign(months=np.arange(1, 13), died=[1, 1, 1, 0] * 3)
    noise = pd.DataFrame(rng.normal(size=(12, 20))).add_prefix("n")
    table[["slide", "months", "died"]].to_csv(tmp_path / "t.csv", index=False)
    noise.assign(slide=table["slide"], stage=-table["months"]).to_csv(tmp_path / "c.csv", index=False)
    np.savez(tmp_path / "he.npz", **{name: rng.normal(size=4) for name in table["slide"]})
    settings = QUICK | {"epochs": 1, "folds": 2, "tile_px": 64, "clinical_table": str(tmp_path / "c.csv")} | tiny
    lines = [
        f"{name} = {value if isinstance(value, int | float) else repr(str(value))}" for name, value in settings.items()
    ]
    (tmp_path / "s.toml").write_text("\n".join(lines))
    source = ["--source", f"IHC={tmp_path / 'ihc'}"]
    survival = ["--label", "months", "--event", "died", "--task", "survival", "--config", tmp_path / "s.toml"]
    status, said = cli("run", tmp_path / "he.npz", tmp_path / "t.csv", *survival, *source, "--out", tmp_path / "run")
    assert status == 0, said
    run = slidemix.load(tmp_path / "run")
    assert run.metrics["targets"]["months"]["inputs"]["alone"]["clinical"]["c_index"]["value"] > 0.7
    assert (run.path / "explanations" / "s0-0" / "source-IHC" / "heatmap.png").exists()
    new = [run.path, tmp_path / "he.npz", *source, "--clinical-table", tmp_path / "c.csv", "--out", tmp_path / "new"]
    assert cli("predict", *new)[0] == 0
    assert pd.read_csv(tmp_path / "new" / "predictions.csv")["lacks"].isna().all()


def test_patients_without_the_main_input_are_named(data, tmp_path):
    np.savez(tmp_path / "he.npz", **dict(list(np.load(data.he).items())[2:]))
    checked = slidemix.check(tmp_path / "he.npz", data.table, source={"CD8": data.stain}, **FAST)
    assert "no file in the main input: P000, P001 (2 of" in str(checked)
