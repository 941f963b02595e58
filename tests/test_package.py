"""A model as one file: it predicts as its run does, and holds nothing of any patient."""

import json
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load
from scipy.spatial.distance import cdist

import slidemix
from slidemix import SlidemixError
from slidemix.core.files import read_json
from slidemix.learners.config import TrainingConfig
from slidemix.runs.record import Record
from slidemix.runs.sharing import SHARED_FIELDS

from generated import QUICK, feature_cohort, read_features, slide_cohort
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The default model, on a cohort in which everything that must stay at home has the word secret in its name."""
    home = tmp_path_factory.mktemp("secret-home")
    table = feature_cohort(home / "secret-features", 24, prefix="secret-patient-")
    table = table.assign(
        site="secret-site-" + (table.index // 12).astype(str), fold="secret-" + table["fold"].astype(str)
    )
    table["ward"] = "secret-ward-" + (table.index % 3).astype(str)
    options = QUICK | {"label": "diagnosis", "fold_column": "fold", "covariates": "ward", "epochs": 2}
    run = slidemix.train(
        home / "secret-features", table, out=home / "secret-run", slides=home / "secret-features", **options
    )
    away = tmp_path_factory.mktemp("away")
    new = feature_cohort(away / "new", 12, seed=1, prefix="N")
    return run, slidemix.package(run, out=away / "model.slidemix"), away / "new", new


def entries(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_it_predicts_and_explains_as_its_run_does(sent, tmp_path):
    run, package, features, table = sent
    by_run, by_package = (
        slidemix.predict(model, features, table=table, out=tmp_path / f"p{i}", pages=False)
        for i, model in enumerate((run, package))
    )
    pd.testing.assert_frame_equal(by_package.predictions, by_run.predictions, atol=1e-5)
    pd.testing.assert_frame_equal(by_package.metrics_table(), by_run.metrics_table(), atol=1e-5)
    assert read_json(by_package.path / "shift.json") == pytest.approx(read_json(by_run.path / "shift.json"))
    warned = [
        "cannot recognise" in (results.path / "report.html").read_text().split("<h2")[0]
        for results in (by_run, by_package)
    ]
    assert warned == [False, True]
    explained = [
        slidemix.explain(model, features / "N01.h5", out=tmp_path / f"e{i}").path / "explanations/N01/instances.csv"
        for i, model in enumerate((run, package))
    ]
    # A package measures evidence from the whole cohort's mean, and a run from each model's.
    first, second = (pd.read_csv(path).filter(regex="evidence|attention") for path in explained)
    assert (first.corrwith(second) > 0.99).all()


def test_its_run_finds_the_training_patients_that_it_could_not(sent, tmp_path):
    run, package, features, table = sent
    run = shutil.copytree(run.path, tmp_path / "run")
    clean = slidemix.predict(package, features, table=table, out=tmp_path / "clean", pages=False)
    assert "cannot recognise" not in slidemix.report(run, with_=clean).read_text()
    mixed = shutil.copytree(features, tmp_path / "mixed")
    shutil.copy(sent[0].record.files["secret-patient-02"].path, mixed / "N02.h5")
    scored = slidemix.predict(package, mixed, table=table, out=tmp_path / "scored", pages=False)
    with pytest.raises(SlidemixError, match=r"1 of this run's training patients.*N02"):
        slidemix.report(run, with_=scored)


def test_it_holds_no_id_path_or_site_and_nothing_but_text_and_tensors(sent):
    run, package, *_ = sent
    files = entries(package)
    assert b"secret" in (run.path / "run.json").read_bytes()
    assert not any(b"secret" in content for content in files.values())
    assert {Path(name).suffix for name in files} == {".json", ".md", ".safetensors"}
    fingerprints = [text for file in run.record.files.values() for text in (file.digest, file.sketch)]
    assert not any(text.encode() in content for text in fingerprints for content in files.values())
    card, auroc = files["MODEL_CARD.md"].decode(), run.metrics["targets"]["diagnosis"]["pooled"]["auroc"]["value"]
    assert "cannot recognise its own training patients" in card and f"| AUROC | {auroc:.3f}" in card


def test_it_holds_no_patients_vector_and_no_row_for_each_patient(sent):
    run, package, *_ = sent
    bags = [read_features(file.path) for file in run.record.files.values()]
    vectors = np.concatenate([*bags, [bag.mean(0) for bag in bags]])
    for name, content in entries(package).items():
        for key, array in load(content).items() if name.endswith(".safetensors") else ():
            assert key.startswith("model.") or "familiarity" in name
            for axis in np.flatnonzero(np.array(array.shape) == 8):
                assert cdist(np.moveaxis(array, axis, -1).reshape(-1, 8), vectors).min() > 0.05, key


def test_each_field_of_a_run_is_known_to_be_shared_or_not():
    """A new field stays at home unless it is listed. If predictions depend on it, it must be."""
    rebuilt = {"format_version", "settings", "folds", "inherited", "unknown_patients", "calibrations", "recalibration"}
    rebuilt.add("merges_calibration_cases")
    rebuilt |= {"spec"}
    assert set(Record.model_fields) - {*SHARED_FIELDS} == {"encoder_weights", "cases", "files", *rebuilt}


def test_it_keeps_every_setting_of_training(sent):
    of_run, of_package = (
        TrainingConfig.from_flat(slidemix.load(path).record.settings) for path in (sent[0].path, sent[1])
    )
    assert of_package == of_run and of_run.patience == "auto"


def test_a_loaded_package_says_what_it_lacks(sent, tmp_path, cli):
    run, package, features, _ = sent
    loaded = slidemix.load(package)
    assert loaded.metrics_table().equals(run.metrics_table()) and "24 patients" in loaded._repr_html_()
    for asking in (
        lambda: loaded.predictions,
        lambda: loaded.plot("roc"),
        lambda: loaded.instances("P01"),
        loaded.embeddings,
        lambda: slidemix.report(package),
        lambda: slidemix.view(package),
        lambda: slidemix.explain(package),
        lambda: slidemix.explain(package, features),
        lambda: slidemix.explain(package, out=tmp_path / "e"),
    ):
        with pytest.raises(SlidemixError, match="package"):
            asking()
    assert cli("package", package, "--out", tmp_path / "again.zip")[0] == 0
    assert entries(tmp_path / "again.zip") == entries(package)
    assert len(slidemix.predict(tmp_path / "again.zip", features / "N00.h5", out=tmp_path / "p").predictions) == 1


def test_it_is_a_base_for_tuning(sent, tmp_path):
    run, package, features, table = sent
    options = QUICK | {"label": "diagnosis", "epochs": 1, "folds": 2}
    by_run, by_package = (
        slidemix.tune(features, table, base=base, out=tmp_path / str(i), **options)
        for i, base in enumerate((run.path, package))
    )
    pd.testing.assert_frame_equal(by_package.predictions, by_run.predictions, atol=5e-3)
    assert "cannot recognise" in (by_package.path / "report.html").read_text().split("<h2")[0]
    assert b"secret" not in b"".join(entries(slidemix.package(by_run, out=tmp_path / "tuned.slidemix")).values())


def test_further_sources_and_clinical_columns_travel_without_their_paths(tmp_path):
    table = feature_cohort(features := tmp_path / "f", 30).drop(columns="fold")
    stain = shutil.copytree(features, tmp_path / "secret-stain")
    table = table.assign(age=50 + 9 * (table.index % 2) + table.index)
    options = QUICK | {"label": "diagnosis", "clinical": "age", "source": {"CD8": stain}, "epochs": 1, "folds": 2}
    run = slidemix.train(features, table, out=tmp_path / "run", **options)
    package = slidemix.package(run, out=tmp_path / "model.slidemix")
    assert b"secret" not in b"".join(entries(package).values())
    given = {"table": table.drop(columns="diagnosis"), "source": {"CD8": stain}, "pages": False}
    by_run, by_package = (
        slidemix.predict(model, features, out=tmp_path / str(i), **given) for i, model in enumerate((run, package))
    )
    assert list(by_package.predictions["p_pos"]) == pytest.approx(list(by_run.predictions["p_pos"]), abs=1e-5)
    assert "CD8" in (by_package.path / "report.html").read_text()
    with without_reports():
        one = slidemix.predict(package, features, out=tmp_path / "one", **given | {"table": table[:1], "pages": True})
    page = (one.path / "case-pages" / "P00.html").read_text()
    assert f"pos {by_run.predictions['p_pos'][0]:.1%}" in page and "lacks" not in page


def test_slides_are_embedded_as_the_run_did_with_weights_from_elsewhere(slides, tiny, tmp_path):
    package = slidemix.package(slides.run, out=tmp_path / "model.slidemix")
    assert not any(str(tiny["weights"]).encode() in content for content in entries(package).values())
    slide_cohort(tmp_path / "new", 2, seed=1)
    by_run = slidemix.predict(slides.run, tmp_path / "new", out=tmp_path / "p")
    by_package = slidemix.predict(package, tmp_path / "new", out=tmp_path / "q", weights=tiny["weights"])
    pd.testing.assert_frame_equal(by_package.predictions, by_run.predictions)


def test_a_damaged_oversized_or_newer_package_is_refused(sent, tmp_path):
    whole, files = sent[1].read_bytes(), entries(sent[1])
    weights, record = "models/r0-f0-m0.safetensors", json.loads(files["package.json"])
    flipped = bytearray(whole)
    flipped[whole.index(files[weights]) + len(files[weights]) - 9] ^= 1
    for message, content in [
        ("damaged", whole[: len(whole) // 2]),
        ("damaged", bytes(flipped)),
        ("damaged", b""),
        ("damaged", {name: data for name, data in files.items() if name != weights}),
        ("damaged", files | {weights: files[weights][:99]}),
        ("damaged", files | {weights: files["models/r0-f0-familiarity.safetensors"]}),
        ("damaged", files | {"models/r0-f0-familiarity.safetensors": files[weights]}),
        ("damaged", files | {"package.json": "[]"}),
        ("damaged", files | {"package.json": json.dumps(record | {"fitted": []})}),
        ("damaged", files | {"metrics.json": "{"}),
        ("not a slidemix package", {"holiday.jpg": "sea"}),
        ("too large", files | {weights: bytes(60 * 2**20)}),
        ("newer slidemix", files | {"package.json": json.dumps(record | {"format_version": 99})}),
    ]:
        path = tmp_path / "bad.slidemix"
        path.write_bytes(content) if isinstance(content, bytes) else zipped(path, content)
        with pytest.raises(SlidemixError, match=message):
            slidemix.predict(path, sent[2] / "N00.h5", out=tmp_path / "p")
        assert not (tmp_path / "p").exists()


def test_a_package_that_was_zipped_again_with_clutter_opens_and_leaves_nothing_behind(sent, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    path = zipped(tmp_path / "m.slidemix", entries(sent[1]) | {"__MACOSX/._x": "", "../notes.txt": "mine"})
    assert slidemix.load(path).record.training_patients == 24
    assert {entry.name for entry in tmp_path.rglob("*")} == {"temporary", "m.slidemix"}


def test_packaging_replaces_nothing_unasked(sent, features, tmp_path):
    path = shutil.copy(sent[1], tmp_path / "model.slidemix")
    (tmp_path / "thesis.docx").write_text("mine")
    for out, message, options in [
        (path, "--overwrite", {}),
        (tmp_path, "is a folder", {}),
        (tmp_path / "thesis.docx", "not a package", {"overwrite": True}),
    ]:
        with pytest.raises(SlidemixError, match=message):
            slidemix.package(features.run, out=out, **options)
    assert slidemix.package(sent[0], out=path).read_bytes() == sent[1].read_bytes()
    assert slidemix.load(slidemix.package(features.run, out=path, overwrite=True)).record.training_patients == 36
