"""Predicting and training from a program: bags by id, as arrays or paths."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import slidemix
from slidemix import SlidemixError
from slidemix.encoders import encoder

from generated import feature_cohort, read_features
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

FAST = {"label": "diagnosis", "model": "linear-probe", "fold_column": "fold", "workers": 1}


def arrays_in(folder):
    return {path.stem: read_features(path) for path in sorted(folder.glob("*.h5"))}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(scope="module")
def predictor(features):
    return slidemix.Predictor(features.run)


def test_arrays_and_paths_give_the_rows_that_predict_writes(features, predictor, tmp_path, temporary, no_reports):
    table = feature_cohort(new := tmp_path / "new", 6, slides=2, seed=1, prefix="N")
    shutil.copy(features.input / "P03-0.h5", new / "copy.h5")
    written = slidemix.predict(features.run, new, pages=False, out=tmp_path / "out").predictions
    assert written.query("in_training")["id"].tolist() == ["copy"]
    arrays = arrays_in(new)
    tensors = {name: torch.tensor(bag, dtype=torch.float64, requires_grad=True) for name, bag in arrays.items()}
    for bags in (arrays, tensors, {name: new / f"{name}.h5" for name in reversed(arrays)}, new):
        assert_frame_equal(predictor.predict(bags), written)
    joined = slidemix.predict(features.run, new, table=table, pages=False, out=tmp_path / "joined").predictions
    assert_frame_equal(predictor.predict(arrays, table), joined)
    assert len(joined) == 6 and not list(temporary.iterdir())


def test_ids_are_kept_exactly(predictor):
    rng, ids = np.random.default_rng(0), ["007", "a/../b", "NA", "x.svs", ".hidden", 7, "é"]
    predicted = predictor.predict({name: rng.normal(size=(9, 8)) for name in ids})
    assert set(predicted["id"]) == set(map(str, ids))


GOOD = np.random.default_rng(1).normal(size=(9, 8))


@pytest.mark.parametrize(
    ("bags", "message"),
    [
        ({}, "empty"),
        (GOOD, "given as ndarray"),
        ([GOOD], "given as list"),
        ({"a": GOOD[:, :5]}, "width 5 against 8"),
        ({"a": GOOD, "b": GOOD * np.nan}, "b: it holds NaN"),
        ({"a": GOOD[:0]}, "empty bag"),
        ({"a": np.ones((2, 3, 8))}, "not instances × width"),
        ({"a": None}, "no array of numbers"),
        ({"a": [[1, 2], [3]]}, "no array of numbers"),
        ({"a": "missing.h5"}, "does not exist"),
        ({"a": GOOD, "A": GOOD + 1}, "too alike"),
        ({"": GOOD}, "cannot be a bag's id"),
        ({"=cmd()": GOOD}, "formula"),
    ],
)
def test_bad_bags_are_refused(predictor, temporary, bags, message):
    with pytest.raises(SlidemixError, match=message):
        predictor.predict(bags)
    assert not list(temporary.iterdir())


def test_a_setting_is_used_or_refused(features, predictor):
    for options, message in [({"device": "cpu"}, "Give it to Predictor"), ({"pages": True}, "pages")]:
        with pytest.raises(SlidemixError, match=message):
            predictor.predict({"a": GOOD}, **options)
    with pytest.raises(SlidemixError, match="clinical"):
        predictor.predict({"a": GOOD}, clinical={"a": {"age": 3}})
    with pytest.raises(SlidemixError, match="survival"):
        slidemix.Predictor(features.run, horizon=5)
    with pytest.raises(SlidemixError, match="should be one bag"):
        predictor.predict({"a": features.input})


def test_the_models_are_read_once(features, predictor, tmp_path):
    shutil.copytree(features.run.path, tmp_path / "run")
    loaded = slidemix.Predictor(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert_frame_equal(loaded.predict({"a": GOOD}), predictor.predict({"a": GOOD}))


def test_images_are_embedded_by_an_encoder_that_is_loaded_once(cells, tmp_path, temporary, monkeypatch, no_reports):
    folders = sorted(path for path in cells.input.iterdir() if path.is_dir())[:2]
    bags = {f"new-{number}": folder for number, folder in enumerate(folders)}
    for name, folder in bags.items():
        shutil.copytree(folder, tmp_path / "new" / name)
    written = slidemix.predict(cells.run, tmp_path / "new", pages=False, out=tmp_path / "out").predictions
    loads, load = [], encoder.load_network
    monkeypatch.setattr(encoder, "load_network", lambda *arguments: loads.append(1) or load(*arguments))
    predictor = slidemix.Predictor(cells.run)
    for _ in range(2):
        assert_frame_equal(predictor.predict(bags), written)
    assert len(loads) == 1 and not list(temporary.glob("slidemix-*"))
    with pytest.raises(SlidemixError, match="plainer"):
        predictor.predict({"../up": folders[0]})


def test_clinical_values_and_further_sources_are_taken(tmp_path):
    def cohort(name, patients, seed):
        table = feature_cohort(tmp_path / name, patients, seed=seed, prefix=name)
        feature_cohort(tmp_path / f"{name}-stain", patients, seed=seed + 10, prefix=name)
        table["age"] = np.random.default_rng(seed).normal(60, 8, patients).round()
        return table, arrays_in(tmp_path / name), arrays_in(tmp_path / f"{name}-stain")

    table, main, stain = cohort("P", 30, 0)
    with without_reports():
        run = slidemix.train(main, table, source={"CD8": stain}, clinical="age", out=tmp_path / "run", **FAST)
    table, main, stain = cohort("N", 4, 1)
    table.loc[0, "age"] = 640
    ages = table[["patient", "age"]]
    given = {"source": {"CD8": tmp_path / "N-stain"}, "clinical_table": ages}
    written = slidemix.predict(run, tmp_path / "N", out=tmp_path / "out", **given).predictions
    predictor, values = slidemix.Predictor(run), ages.set_index("patient").to_dict("index")
    assert_frame_equal(predictor.predict(main, source={"CD8": stain}, clinical=values), written)
    assert "age of 640" in written["doubts"][0]
    assert set(predictor.predict(main, clinical=values)["lacks"][1:]) == {"CD8"}
    with pytest.raises(SlidemixError, match="needs the clinical columns"):
        predictor.predict(main)


def test_a_run_from_arrays_is_the_run_from_files_and_stays_usable(tmp_path, temporary):
    table = feature_cohort(tmp_path / "files", 90)
    arrays = arrays_in(tmp_path / "files")
    with without_reports():
        from_files = slidemix.train(tmp_path / "files", table, out=tmp_path / "a", **FAST)
    assert_frame_equal(slidemix.train(arrays, table, out=tmp_path / "b", **FAST).predictions, from_files.predictions)
    moved = (tmp_path / "b").rename(tmp_path / "moved")

    saved, changed = sorted((moved / "arrays").rglob("*")), arrays | {"P00": GOOD}
    with pytest.raises(SlidemixError, match="overwrite"):
        slidemix.train(changed, table, out=moved, **FAST)
    assert sorted((moved / "arrays").rglob("*")) == saved
    assert_frame_equal(slidemix.load(moved).instances("P00"), from_files.instances("P00"))
    slidemix.explain(moved)
    slidemix.report(moved)
    packaged = slidemix.Predictor(slidemix.package(moved, out=tmp_path / "model.slidemix"))
    assert packaged.predict({"a": GOOD})["p_pos"][0] == pytest.approx(
        slidemix.Predictor(from_files).predict({"a": GOOD})["p_pos"][0], abs=1e-3
    )
    assert not list(temporary.glob("slidemix-*"))

    with without_reports():
        assert len(slidemix.train(changed, table, out=moved, overwrite=True, **FAST).instances("P00")) == len(GOOD)
    assert len(list((moved / "arrays").iterdir())) == 1
    with pytest.raises(SlidemixError, match="NaN"):
        slidemix.train(arrays | {"P00": GOOD * np.nan}, table, out=tmp_path / "refused", **FAST)
    assert not (tmp_path / "refused").exists()


def test_a_run_in_a_parent_folder_keeps_its_arrays_and_can_move(tmp_path, monkeypatch, no_reports):
    table = feature_cohort(tmp_path / "files")
    arrays = arrays_in(tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")
    slidemix.train(arrays, table, out="../run", **FAST)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(slidemix.load(moved).instances("P00")) == len(arrays["P00"])


def test_training_again_removes_only_the_arrays_that_it_saved(tmp_path, no_reports):
    table = feature_cohort(tmp_path / "files")
    arrays, run = arrays_in(tmp_path / "files"), tmp_path / "run"
    slidemix.train(arrays, table, out=run, **FAST)
    [saved] = (run / "arrays").iterdir()
    backup = shutil.copytree(saved, run / "arrays" / "backup")
    np.save(saved / "features" / "mine.npy", GOOD)
    slidemix.train(arrays | {"P00": GOOD}, table, out=run, overwrite=True, **FAST)
    assert [path.name for path in saved.rglob("*.*")] == ["mine.npy"]
    assert len(list(backup.rglob("*.npy"))) == len(arrays)


def test_other_commands_refuse_a_source_of_arrays_in_plain_words(features):
    with pytest.raises(SlidemixError, match="'CD8' is given as dict"):
        slidemix.check(features.input, features.table, label="diagnosis", source={"CD8": {"P00": GOOD}})


@pytest.mark.parametrize("model", ["1/run", "2/run.slidemix", "2/tokens.slidemix"])
def test_a_slide_is_predicted_as_the_release_that_wrote_the_model_did(model):
    path = Path(__file__).parent / "formats" / model
    predictor = slidemix.Predictor(path, weights=path.with_name("encoder"), precision="float32")
    then = pd.read_csv(path.with_name(f"{path.stem}-predicts.csv"))
    expected = then.set_index("id")["p_pos"]["s0-1"] if len(then) > 1 else then["p_pos"][0]
    assert predictor.predict({"new": path.with_name("s0-1.tiff")})["p_pos"][0] == pytest.approx(expected, abs=1e-4)
