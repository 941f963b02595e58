"""Sampling, storage, default tiles, the stop before a long job, and the overlap of reading with computing."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import huggingface_hub
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import slidemix
from slidemix import SlidemixError
from slidemix.encoders.hub import find_spec
from slidemix.extending import ENCODERS
from slidemix.extraction.estimates import Workload
from slidemix.extraction.sampling import spread
from slidemix.io.features.reading import read_file, read_header
from slidemix.io.features.spec import FeatureSpec
from slidemix.io.features.writing import write_features

from generated import read_features, slide_cohort, tissue, write_pyramid

pytestmark = pytest.mark.usefixtures("no_figures")


@given(st.sets(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1), st.integers(1, 60))
def test_a_sample_has_as_many_different_tiles_as_were_asked_for(places, most):
    rows = spread(256 * np.array(sorted(places)), most)
    assert len(set(rows)) == min(most, len(places)) and list(rows) == sorted(rows)


def test_a_sample_covers_the_tissue_in_proportion():
    large, small = (np.argwhere(np.ones(shape)) for shape in ((60, 60), (20, 20)))
    coords = np.r_[large, small + 200]
    chosen = coords[spread(coords, 100)]
    assert (chosen[:, 0] >= 200).sum() == pytest.approx(10, abs=1)
    assert cdist(coords, chosen).min(1).max() < 8  # a square lattice of 100 leaves 4.5, and a random sample about 13


def test_max_tiles_embeds_some_of_the_same_tiles(slides, cells, tmp_path, tiny):
    slidemix.embed(slides.input / "s0-1.tiff", out=tmp_path / "some", tile_px=64, max_tiles=5, **tiny)
    some, whole = tmp_path / "some" / "s0-1.h5", slides.run.path / "features" / "s0-1.h5"
    rows = [read_header(whole).coords.tolist().index(xy) for xy in read_header(some).coords.tolist()]
    assert len(rows) == 5 and read_features(some) == pytest.approx(read_features(whole)[rows], abs=0.02)
    assert read_header(some).geometry.dropped["sampling"] == 7
    with pytest.raises(SlidemixError, match="max_tiles 5 against none"):
        slidemix.predict(slides.run, some, out=tmp_path / "mixed")
    slidemix.embed(cells.input / "Patient 0", out=tmp_path / "cells", max_tiles=2, **tiny)
    assert read_header(tmp_path / "cells" / "Patient 0.h5").names == ["2.png", "6.png"]


def test_a_run_states_its_sample_and_stain_and_predict_reuses_them(tmp_path, tiny):
    options = {"tile_px": 64, "max_tiles": 5, "stain": "reinhard"} | tiny
    table = slide_cohort(tmp_path / "slides", 8)
    slidemix.embed(tmp_path / "slides", out=tmp_path / "features", **options)
    quick = {"seeds": 1, "label": "diagnosis", "model": "linear-probe", "folds": 2}
    run = slidemix.train(tmp_path / "features", table, out=tmp_path / "run", **quick)
    report = (run.path / "report.html").read_text()
    assert "at most 5 tiles" in report and "Reinhard" in report
    write_pyramid(tmp_path / "new.tiff", tissue(192, 256, seed=99), 0.5)
    slidemix.predict(run, tmp_path / "new.tiff", out=tmp_path / "new")
    header = read_header(tmp_path / "new" / "features" / "new.h5")
    assert (header.instances, header.spec.stain) == (5, "reinhard")


@pytest.mark.parametrize(
    ("scale", "exact", "dtype"), [(1, False, "f2"), (1, True, "f4"), (1e5, False, "f4"), (1e-7, False, "f4")]
)
def test_float16_is_stored_only_while_it_loses_nothing(tmp_path, scale, exact, dtype):
    features = np.random.default_rng(0).normal(size=(80, 16)).astype(np.float32)
    features[40:] *= scale
    with write_features(tmp_path / "a.h5", FeatureSpec(width=16, encoder="e"), exact=exact) as writer:
        writer.append(features[:40])
        writer.append(features[40:])
    with h5py.File(tmp_path / "a.h5") as file:
        stored, encoder = file["features"][:], file["features"].attrs["encoder"]
    ours = read_file(tmp_path / "a.h5")[1]
    assert (stored.dtype, ours.dtype, encoder) == (np.float32, dtype, "e") and np.array_equal(ours, stored)
    assert (np.linalg.norm(stored - features, axis=1) <= 5e-4 * np.linalg.norm(features, axis=1)).all()


def test_tiles_default_to_the_encoders_own_and_a_stored_run_keeps_its_own(tmp_path, tiny):
    ENCODERS["ours"] = row = replace(find_spec(tiny["encoder"], tiny["weights"]), tile_px=32, mpp=1.0)
    write_pyramid(tmp_path / "a.tiff", tissue(128, 192), 0.5)
    for i, (options, expected) in enumerate([({}, (32, 1)), ({"tile_px": 16}, (16, 1)), ({"mpp": 0.5}, (32, 0.5))]):
        slidemix.embed(tmp_path / "a.tiff", out=tmp_path / str(i), encoder="ours", weights=tiny["weights"], **options)
        spec = read_header(tmp_path / str(i) / "a.h5").spec
        assert (spec.tile_px, spec.mpp) == expected
    assert (ENCODERS["midnight"].tile_px, ENCODERS["uni"].tile_px, ENCODERS["gpfm"].mpp) == (224, 256, 0.25)

    old = shutil.copytree(Path(__file__).parent / "formats" / "1", tmp_path / "old")
    ENCODERS["generated/tiny"] = row
    slidemix.predict(old / "run", tmp_path / "a.tiff", out=tmp_path / "new", weights=old / "encoder")
    spec = read_header(tmp_path / "new" / "features" / "a.h5").spec
    assert (spec.tile_px, spec.mpp, spec.icc_profile) == (64, 0.5, "ignored")


@pytest.mark.parametrize("failing", [{"tile_px": 4096}, {"mpp": 0.1}])
def test_overwriting_with_a_setting_that_fails_keeps_the_features(tmp_path, tiny, failing):
    write_pyramid(tmp_path / "in" / "a.tiff", tissue(128, 192), 0.5)
    options = {"out": tmp_path / "out", "tile_px": 64} | tiny
    slidemix.embed(tmp_path / "in", **options)
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    with pytest.raises(SlidemixError, match="No input could be embedded"):
        slidemix.embed(tmp_path / "in", overwrite=True, **(options | failing))
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()} == before


def test_days_of_work_with_the_default_encoder_stop_before_the_download(tmp_path, monkeypatch):
    def download(repository, *_, **__):
        raise RuntimeError("reached the download")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", download)
    monkeypatch.setattr(Workload, "_gflops_per_second", 0.3)  # 2,000 s a tile
    write_pyramid(tmp_path / "a.tiff", tissue(9 * 224, 10 * 224), 0.5, levels=(1, 4))
    options = {"out": tmp_path / "out", "device": "cpu"}
    with pytest.raises(SlidemixError, match="about 2 days") as refused:
        slidemix.embed(tmp_path / "a.tiff", **options)
    assert "--encoder resnet18: 14 min; 47 MB" in str(refused.value)
    assert "--encoder midnight --max-tiles 20: 11.1 hours" in str(refused.value)
    assert not (tmp_path / "out").exists()
    assert slidemix.check(tmp_path / "a.tiff", device="cpu").refusals == [str(refused.value)]
    for chosen in ({"encoder": "midnight"}, {"max_tiles": 20}):
        with pytest.raises(SlidemixError, match=r"midnight failed \(reached the download"):
            slidemix.embed(tmp_path / "a.tiff", **options, **chosen)
