"""What each release wrote, from generated slides and cells with a random encoder, still opens and predicts the same."""

import shutil
from pathlib import Path

import h5py
import pandas as pd
import pytest
import torch

import slidemix
from slidemix.core.files import read_json
from slidemix.io.features.reading import read_header, read_picture
from slidemix.runs.migrations.records import migrate_record
from slidemix.runs.record import Record
from slidemix.runs.reviews import Reviews
from slidemix.runs.run import SavedRun

from generated import read_features
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")


def predictions_in(path):
    """Read predictions without the columns that say when they were made, and from which file."""
    return pd.read_csv(path).drop(columns=["predicted_at", "model"], errors="ignore")


@pytest.fixture(params=sorted(path.name for path in (Path(__file__).parent / "formats").iterdir()))
def written(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "formats" / request.param, tmp_path / "written")


@pytest.mark.parametrize("name", ["run", "tuned"])
def test_a_run_predicts_the_same_and_writes_its_report(written, name):
    run = slidemix.load(written / name)
    new = slidemix.predict(run, written / "run" / "features", out=written / "new", pages=False)
    now, then = pd.read_csv(new.path / "predictions.csv"), predictions_in(written / f"{name}-predicts.csv")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)
    with without_reports():  # a case's page takes long to draw, so one stands for all
        one = slidemix.predict(run, written / "run" / "features" / "s0-1.h5", out=written / "one")
    assert (one.path / "case-pages" / "s0-1.html").exists()
    assert len(run.predictions) == run.metrics["targets"]["diagnosis"]["cases"] == len(then)
    assert "each predicted by models that never saw" in slidemix.report(run).read_text()


@pytest.mark.parametrize("name", ["run", "tuned"])
def test_its_package_predicts_the_same(written, name):
    """Format 1 had no packages, so there one is made now."""
    package = written / f"{name}.slidemix"
    package = package if package.exists() else slidemix.package(written / name, out=package)
    new = slidemix.predict(package, written / "run" / "features", out=written / "new", pages=False)
    now, then = pd.read_csv(new.path / "predictions.csv"), predictions_in(written / f"{name}-predicts.csv")
    pd.testing.assert_frame_equal(now[then.columns], then.assign(in_training=False), atol=1e-4)


def test_a_slide_is_embedded_as_it_was_and_explained_again(written):
    run, stored = written / "run", written / "run" / "features" / "s0-1.h5"
    before = pd.read_csv(run / "explanations" / "s0-1" / "instances.csv")
    slidemix.explain(run, stored, out=written / "explained")
    after = pd.read_csv(written / "explained" / "explanations" / "s0-1" / "instances.csv")
    pd.testing.assert_frame_equal(after[before.columns], before, atol=1e-4)
    stored.rename(written / "stored.h5")
    slidemix.predict(run, written / "s0-1.tiff", out=written / "new", weights=written / "encoder", precision="float32")
    again = read_features(written / "new" / "features" / "s0-1.h5")
    assert again == pytest.approx(read_features(written / "stored.h5"), abs=1e-4)


@pytest.mark.parametrize("version", ["2", "3"])
@pytest.mark.parametrize("given", ["s0-1.tiff", "tokens.h5"])
def test_an_encoders_tuned_tokens_predict_the_same(given, version, tmp_path):
    kept, options = Path(__file__).parent / "formats" / version, {"precision": "float32", "pages": False}
    options |= {"weights": kept / "encoder"} if given.endswith(".tiff") else {}
    new = slidemix.predict(kept / "tokens.slidemix", kept / given, out=tmp_path, **options)
    assert new.predictions["p_pos"][0] == pytest.approx(pd.read_csv(kept / "tokens-predicts.csv")["p_pos"][0], abs=1e-5)


def test_feature_files_open_whole(written):
    slide, cells = read_header(written / "run" / "features" / "s0-1.h5"), read_header(written / "cells.h5")
    assert (slide.spec.encoder, slide.spec.mpp, slide.geometry.tile) == ("generated/tiny", 0.5, (64, 64))
    assert slide.coords[-1].tolist() == [192, 128]
    assert read_picture(written / "run" / "features" / "s0-1.h5", "thumbnail").size == (256, 192)
    assert cells.names == [f"{i}.png" for i in range(8)] and read_features(written / "cells.h5").shape == (8, 16)


def test_a_newer_feature_file_is_refused_with_advice(written):
    with h5py.File(written / "cells.h5", "a") as file:
        file.attrs["slidemix_format"] = 99
    assert "Upgrade slidemix" in str(slidemix.check(written / "cells.h5"))


def test_a_clinical_number_of_format_2_gets_its_usual_range_from_the_runs_cases():
    content = read_json(Path(__file__).parent / "formats" / "2" / "run" / "run.json")
    ages = range(40, 80)
    content["cases"] = [content["cases"][0] | {"patient": str(age), "cells": {"age": str(age)}} for age in ages]
    content["blueprint"]["clinical"] = [{"name": "age", "kind": "number", "mean": 60.0, "spread": 12.0}]
    usual = Record.model_validate(migrate_record(content)).spec.clinical[0].usual
    assert not usual.excludes(40) and not usual.excludes(79) and usual.excludes(60 * 365)


def test_a_full_gpu_is_not_taken_for_a_damaged_model(written):
    full = pytest.raises(slidemix.SlidemixError, match=r"GPU cannot take the model.* out of memory$")
    with full, SavedRun.load(written / "run").reading(written):
        raise torch.OutOfMemoryError("CUDA out of memory\nwith advice for programmers")


@pytest.mark.parametrize("model", ["typed", "typed.slidemix"])
def test_a_model_of_smears_finds_and_types_the_same_cells(model, tmp_path):
    kept = Path(__file__).parent / "formats" / "3"
    options = {"layout": "one-case", "pages": False, "precision": "float32", "weights": kept / "encoder"}
    slidemix.predict(kept / model, kept / "new-smear", out=tmp_path, **options)
    for name in ("predictions.csv", "cells.csv", "differential.csv"):
        now, then = (predictions_in(folder / name) for folder in (tmp_path, kept / "arrivals"))
        pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_reviews_and_a_log_of_predictions_open_whole(tmp_path):
    kept = shutil.copytree(Path(__file__).parent / "formats" / "3", tmp_path / "kept")
    reviews = Reviews(kept / "typed")
    [disputed] = reviews.disagreements().values()
    assert [(review.reviewer, review.verdict, review.note) for review in disputed] == [
        ("first", "agree", "the first note"),
        ("second", "disagree", "the second note"),
    ]
    assert reviews.case_labels() == {"P01": {"diagnosis": "normal"}}
    then = pd.read_csv(kept / "arrivals" / "predictions.csv")
    slidemix.predict(kept / "typed", kept / "typed/features/P00.h5", out=kept / "arrivals", pages=False)
    now = pd.read_csv(kept / "arrivals" / "predictions.csv").set_index("id")
    assert set(now.index) == {"P00", "new-smear"}
    pd.testing.assert_frame_equal(now.loc[["new-smear"], then.columns[1:]], then.set_index("id"))
