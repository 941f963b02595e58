"""A feature folder that grows batch by batch, and its files in other tools' hands."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix.bags.inspection import inspect
from slidemix.extraction.embedder import Embedder
from slidemix.io.discovery import FoundInput
from slidemix.io.features.reading import read_file
from slidemix.io.features.spec import FeatureSpec
from slidemix.io.features.writing import write_features

from generated import cell_cohort, read_features, tissue, write_pyramid

pytestmark = pytest.mark.usefixtures("no_reports")

PROBE = {"label": "diagnosis", "model": "linear-probe", "seeds": 1, "folds": 2}
TABLE = pd.DataFrame({"slide": [f"s{i}" for i in range(16)], "diagnosis": ["neg", "pos"] * 8})


@pytest.fixture
def load_disk(tmp_path):
    """Empty the disk, and put the slides of these numbers on it."""

    def load(numbers, seed=0):
        shutil.rmtree(tmp_path / "disk", ignore_errors=True)
        for i in numbers:
            write_pyramid(tmp_path / "disk" / f"s{i}.tiff", tissue(64, 128, seed=seed + i), 0.5)
        return tmp_path / "disk"

    return load


@pytest.fixture
def embed(tmp_path, tiny):
    return lambda slides, **options: slidemix.embed(slides, out=tmp_path / "out", **{"tile_px": 64} | tiny | options)


@pytest.fixture
def embedded(monkeypatch):
    """The ids of the slides that go through the encoder."""
    ids, write = [], Embedder._write
    monkeypatch.setattr(Embedder, "_write", lambda it, job, *rest: ids.append(job.input.id) or write(it, job, *rest))
    return ids


def held(folder):
    return {path.stem for path in folder.glob("*.h5")}


def test_batches_add_up_and_no_slide_is_embedded_twice(load_disk, embed, embedded, tmp_path):
    for batch in (range(8), range(8, 16), range(4, 12)):
        results = embed(load_disk(batch))
    assert sorted(embedded) == sorted(TABLE["slide"])
    assert results.inputs["reason"].str.contains("are kept").sum() == 8
    shutil.rmtree(tmp_path / "disk")
    run = slidemix.train(tmp_path / "out", TABLE, out=tmp_path / "run", **PROBE)
    assert set(run.predictions["id"]) == set(TABLE["slide"])


def test_a_run_uses_only_the_slides_that_it_is_given(load_disk, tiny, tmp_path):
    options = {"tile_px": 64, **tiny}
    slidemix.embed(load_disk(range(4)), out=tmp_path / "run" / "features", **options)
    run = slidemix.run(load_disk(range(4, 12)), TABLE, out=tmp_path / "run", **options, **PROBE)
    assert set(run.predictions["id"]) == set(TABLE["slide"][4:12])
    assert held(tmp_path / "run" / "features") == set(TABLE["slide"][:12])


def test_a_link_whose_slide_has_left_keeps_its_features(load_disk, embed, tmp_path):
    (links := tmp_path / "links").mkdir()
    for i in range(2):
        (links / f"s{i}.tiff").symlink_to(load_disk([i]) / f"s{i}.tiff")
        embed(links)
    assert held(tmp_path / "out") == {"s0", "s1"}


def test_features_that_were_set_aside_come_back_with_their_slide(load_disk, embed, embedded, tmp_path):
    seen = []
    for seed in (0, 50, 0, 50):  # two slides take turns under one name
        embed(load_disk([0], seed))
        seen.append(read_features(tmp_path / "out" / "s0.h5").tobytes())
    assert embedded == ["s0", "s0"] and seen[0] == seen[2] != seen[1] == seen[3]
    (load_disk([0, 1], 50) / "s0.tiff").write_text("half copied")
    embed(tmp_path / "disk")
    assert held(tmp_path / "out") == {"s1"}
    embed(load_disk([0], 50))
    assert held(tmp_path / "out") == {"s0", "s1"} and embedded.count("s0") == 2


def test_other_settings_are_not_mixed_with_an_earlier_batch(load_disk, embed, tmp_path, capsys):
    embed(load_disk([0]))
    with pytest.raises(slidemix.SlidemixError, match="not given now"):
        embed(load_disk([1]), tile_px=32)
    embed(tmp_path / "disk", tile_px=32, overwrite=True)
    assert held(tmp_path / "out") == {"s1"} and "are set aside" in capsys.readouterr().err


def test_overwrite_embeds_again_what_an_earlier_version_has_read(tiny, embedded, tmp_path):
    cell_cohort(tmp_path / "cells", 2)
    options = {"out": tmp_path / "out", **tiny}
    slidemix.embed(tmp_path / "cells", **options)
    with h5py.File(tmp_path / "out" / "Patient 1.h5", "r+") as file:
        origin = json.loads(file.attrs["origin"])
        del origin["decoding"]
        file.attrs["origin"] = json.dumps(origin)
    for overwrite, again in [(False, []), (True, ["Patient 1"]), (True, [])]:
        embedded.clear()
        slidemix.embed(tmp_path / "cells", overwrite=overwrite, **options)
        assert embedded == again


def test_a_runs_features_follow_a_changed_slide_only_with_its_results(load_disk, tiny, tmp_path):
    options = {"out": tmp_path / "run", "tile_px": 64, **tiny, **PROBE}
    slidemix.run(load_disk(range(8)), TABLE, **options)
    before = read_features(path := tmp_path / "run" / "features" / "s3.h5")
    write_pyramid(tmp_path / "disk" / "s3.tiff", tissue(64, 128, (90, 40, 140)), 0.5)
    with pytest.raises(slidemix.SlidemixError, match="has changed"):
        slidemix.run(tmp_path / "disk", TABLE, **options)
    assert np.array_equal(read_features(path), before)
    run = slidemix.run(tmp_path / "disk", TABLE, overwrite=True, **options)
    slidemix.embed(tmp_path / "disk" / "s3.tiff", out=tmp_path / "fresh", tile_px=64, **tiny)
    assert np.allclose(read_features(path), read_features(tmp_path / "fresh" / "s3.h5"), atol=1e-2)
    assert not np.allclose(read_features(path), before, atol=1e-2)
    trained = slidemix.train(path.parent, TABLE, out=tmp_path / "trained", **PROBE)
    pd.testing.assert_frame_equal(trained.predictions, run.predictions)


def test_features_can_be_copied_with_h5py(tmp_path):
    features = np.random.default_rng(0).normal(size=(2500, 16)).astype(np.float32)
    with write_features(tmp_path / "a.h5", FeatureSpec(width=16, encoder="e"), exact=False) as writer:
        writer.append(features)
    with h5py.File(tmp_path / "a.h5") as file, h5py.File(tmp_path / "copy.h5", "w") as copy:
        file.copy("features", copy)
    (tmp_path / "a.h5").unlink()
    with h5py.File(tmp_path / "copy.h5") as copy:
        assert copy["features"].dtype == np.float32 and np.array_equal(copy["features"], features.astype(np.float16))
    assert np.array_equal(read_file(tmp_path / "copy.h5")[1], features.astype(np.float16))


def test_a_file_with_a_virtual_dataset_has_the_values_and_digest_of_a_new_one(tmp_path):
    stored = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float16)
    with h5py.File(old := tmp_path / "old.h5", "w") as file:  # as version 0.2.0 wrote it
        file["features_float16"], layout = stored, h5py.VirtualLayout(stored.shape, np.float32)
        layout[...] = h5py.VirtualSource(".", "features_float16", stored.shape)
        file.create_virtual_dataset("features", layout, fillvalue=np.nan)
        file.attrs.update(width=16, encoder="e", slidemix_format=2)
    with write_features(tmp_path / "a.h5", FeatureSpec(width=16, encoder="e"), exact=False) as writer:
        writer.append(stored.astype(np.float32))
    assert read_file(old)[1].tobytes() == read_file(tmp_path / "a.h5")[1].tobytes() == stored.tobytes()
    assert len({inspect(FoundInput.of("a", path)).file.digest for path in (old, tmp_path / "a.h5")}) == 1
