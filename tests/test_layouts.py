"""One case is not taken for many, nor many for one."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import slidemix
from slidemix import SlidemixError
from slidemix.io.discovery import discover_inputs
from slidemix.io.features.reading import read_file

from generated import cell

pytestmark = pytest.mark.usefixtures("no_figures", "no_reports")

X = np.random.default_rng(0).normal(size=(10, 8)).astype(np.float32)
TILES = pd.DataFrame(X).add_prefix("f")
PLACES = {"x": 256 * (np.arange(10) % 4) + 1000, "y": 256 * (np.arange(10) // 4) + 500}


def folders(root, names):
    for name in names:
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(2):
            cell(i).save(root / name / f"{i}.png")
    return root


def bags(root, **options):
    return {source.id: len(source.files) for source in discover_inputs(root, **{"layout": "auto"} | options).inputs}


@pytest.mark.parametrize(
    "names",
    [
        ["Lymphocyte", "Smudge cells", "Blast, no lineage spec"],
        ["01_Lymphozyten", "02_Monozyten"],
        ["BLA", "NGS"],
        ["01_NEU", "02_LYM"],
        ["1 normal", "2 abnormal"],
        ["40x", "100X"],
        ["smear 1", "smear 2"],
        ["class_0", "class_1"],
        [".", "1", "2"],
        ["AML/p1", "control/p2"],
        ["2023/p1", "2024/p2"],
        ["cells/p1", "cells/p2"],
    ],
    ids=str,
)
def test_folders_that_may_not_be_patients_are_refused_until_the_layout_is_given(tmp_path, names):
    root = folders(tmp_path / "new", names)
    with pytest.raises(SlidemixError, match=r"--layout one-case.*--layout many-cases.*--table"):
        bags(root)
    assert bags(root, layout="one-case") == bags(root, names={"New"}) == {"new": 2 * len(names)}
    assert set(bags(root, layout="many-cases")) == {name.split("/")[0] for name in names} - {"."}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["P01", "P02/neutrophils", "P02/Smudge cells", "P03/smear 2"], {"P01": 2, "P02": 4, "P03": 2}),
        (["lymphoma_1", "patient 2 smear", "007"], {"lymphoma_1": 2, "patient 2 smear": 2, "007": 2}),
        (["1_AML", "2_AML", "3_control"], {"1_AML": 2, "2_AML": 2, "3_control": 2}),
        (["1a", "2b"], {"1a": 2, "2b": 2}),
        (["."], {"new": 2}),
        (["Lymphocyte"], {"new": 2}),
        ([".", "other"], {"new": 4}),
        (["Smith"], {"Smith": 2}),
    ],
)
def test_plain_layouts_need_no_option(tmp_path, names, expected):
    assert bags(folders(tmp_path / "new", names)) == expected


ONE_SLIDE = {
    "index.csv": TILES.to_csv,
    "plain.csv": lambda path: TILES.to_csv(path, index=False),
    "bare.csv": lambda path: np.savetxt(path, X, delimiter=","),
    "numbers.csv": pd.DataFrame(X).to_csv,
    "from 1.tsv": lambda path: TILES.set_axis(range(1, 11)).to_csv(path, sep="\t", index_label=False),
    "filtered.csv": TILES.set_axis(range(5, 35, 3)).to_csv,
    "places.csv": lambda path: TILES.assign(**PLACES).to_csv(path, index=False),
    "tile_id.parquet": TILES.assign(tile_id=list("abcdefghij")).to_parquet,
    "names.csv": TILES.set_axis([f"tile_{i}" for i in range(10)]).to_csv,
    "grid.csv": TILES.set_axis([f"S1_{x}_{y}" for x, y in zip(*PLACES.values(), strict=True)]).to_csv,
    "rows and columns.csv": TILES.set_axis(list("abcdefghij")).assign(row=range(10), col=0).to_csv,
    "corners.csv": TILES.set_axis(list("abcdefghij")).assign(minx=PLACES["x"], miny=PLACES["y"]).to_csv,
    "grid names.csv": TILES.set_axis([f"S1_r{i // 4}_c{i % 4}" for i in range(10)]).to_csv,
    "qupath.csv": TILES.set_axis([f"S1 [x={512 * i},y=0,w=512,h=512].tif" for i in range(10)]).to_csv,
    "one slide.csv": TILES.assign(key=list("abcdefghij"), slide_id="S1").to_csv,
    "with coords.npz": lambda path: np.savez(path, features=X, coords=np.c_[PLACES["x"], PLACES["y"]]),
    "unnamed.npz": lambda path: np.savez(path, *X),
}


@pytest.mark.parametrize("name", ONE_SLIDE)
def test_a_table_of_one_slides_tiles_is_not_taken_for_patients(tmp_path, name):
    ONE_SLIDE[name](path := tmp_path / name)
    for names in ((), {"0", "1", "someone"}):
        with pytest.raises(SlidemixError, match="--layout one-case"):
            bags(path, names=names)
    for options in ({"layout": "one-case"}, {"layout": "auto", "names": {path.stem}}):
        [source] = discover_inputs(path, **options).inputs
        assert source.id == path.stem and np.array_equal(read_file(source.path)[1], X)


def test_numbered_patients_are_taken_on_a_heading_a_table_or_the_option(tmp_path):
    expected = dict.fromkeys(map(str, range(10)), 1)
    TILES.to_csv(path := tmp_path / "v.csv")
    assert bags(path, layout="many-cases") == bags(path, names=set(expected)) == expected
    TILES.to_csv(path, index_label="patient_id")
    assert bags(path) == expected


def test_the_tiles_of_several_slides_in_one_table_are_refused(tmp_path):
    TILES.assign(slide=["a", "b"] * 5, **PLACES).to_csv(tmp_path / "v.csv")
    with pytest.raises(SlidemixError, match="several cases"):
        bags(tmp_path / "v.csv", layout="one-case")


def save_groups(path):
    with h5py.File(path, "w") as file:
        file.update(LAYERS)


LAYERS = {f"layer_{i}_embed": X[i] for i in range(3)} | {"last_layer_embed": X[3]}
PER_LAYER = {
    "keys.npz": lambda path: np.savez(path, **LAYERS),
    "dictionaries.npz": lambda path: np.savez(path, a=LAYERS, b=LAYERS),
    "stacked.npz": lambda path: np.savez(path, ids=["a", "b"], vectors=X.reshape(2, 5, 8)),
    "each stacked.npz": lambda path: np.savez(path, a=X[:, None], b=X[:, None]),
    "nested.parquet": pd.DataFrame({"slide": ["a", "b"], "embedding": X.reshape(2, 5, 8).tolist()}).to_parquet,
    "columns.parquet": pd.DataFrame({"slide": list("abcdefghij"), "layer_0": list(X), "layer_1": list(X)}).to_parquet,
    "rows.csv": TILES.assign(slide=["a", "b"] * 5, layer=np.arange(10) // 2).to_csv,
    "keys.pt": lambda path: torch.save(LAYERS, path),
    "list.pt": lambda path: torch.save(list(torch.tensor(X)), path),
    "stacked.npy": lambda path: np.save(path, X[:, None]),
    "dictionary.npy": lambda path: np.save(path, LAYERS),
    "keys.h5": save_groups,
}


@pytest.mark.parametrize("name", PER_LAYER)
def test_vectors_stored_per_layer_are_refused_as_such(tmp_path, name):
    PER_LAYER[name](tmp_path / name)
    with pytest.raises(SlidemixError, match="for each layer"):
        read_file(discover_inputs(tmp_path / name, layout="auto").inputs[0].path)


def test_a_patient_gets_the_same_diagnosis_with_their_cells_sorted_by_type(cells, tmp_path):
    flat = folders(tmp_path / "flat" / "new", ["."])
    for i, name in enumerate(["Lymphocyte", "Smudge cells"]):
        (tmp_path / "new" / name).mkdir(parents=True)
        shutil.copy(flat / f"{i}.png", tmp_path / "new" / name)
    with pytest.raises(SlidemixError, match="--layout one-case"):
        slidemix.predict(cells.run, tmp_path / "new", out=tmp_path / "a")
    given = slidemix.predict(cells.run, tmp_path / "new", out=tmp_path / "a", layout="one-case").predictions
    pd.testing.assert_frame_equal(given, slidemix.predict(cells.run, flat, out=tmp_path / "b").predictions)


def test_a_slide_gets_the_same_diagnosis_from_a_table_of_its_tiles(features, tmp_path):
    TILES.to_csv(tmp_path / "new.csv")
    np.save(tmp_path / "new.npy", X)
    with pytest.raises(SlidemixError, match="--layout one-case"):
        slidemix.predict(features.run, tmp_path / "new.csv", out=tmp_path / "a")
    given = slidemix.predict(features.run, tmp_path / "new.csv", out=tmp_path / "a", layout="one-case").predictions
    expected = slidemix.predict(features.run, tmp_path / "new.npy", out=tmp_path / "b").predictions
    pd.testing.assert_frame_equal(given, expected)
