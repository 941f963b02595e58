"""A patient whom a model has met is not taken for a new one, and features of different scales are not mixed."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import slidemix
from slidemix import SlidemixError
from slidemix.bags.sketches import directions, near_copies, sketch_of

from generated import QUICK, feature_cohort, read_features, write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

PROBE = {"label": "diagnosis", "model": "linear-probe", "seeds": 1, "folds": 2}
COPIES = {
    "float16": lambda x, rng: x.astype(np.float16),
    "bfloat16": lambda x, rng: torch.tensor(x).bfloat16().float().numpy(),
    "embedded again": lambda x, rng: rng.permutation(x + rng.normal(0, 0.05, x.shape)),
    "tiled again": lambda x, rng: x[len(x) // 200 :] + rng.normal(0, 0.02, x.shape[1]),
}


def sketches(bags):
    return [sketch_of(x.astype(np.float32) @ directions(x.shape[1]), x.shape[1], x) for x in bags]


@pytest.mark.parametrize("size", [1, 3, 40, 600])
@pytest.mark.parametrize("copy", COPIES)
def test_near_copies_are_found_and_unrelated_bags_are_not(copy, size):
    """Three of the bags come from a site of their own, and so are far closer to each other than to the rest."""
    rng = np.random.default_rng(size)
    bags = [rng.normal(size=(size, 96)) + 2 * (i < 3) for i in range(30)]
    known = sketches(bags)
    assert near_copies(sketches([COPIES[copy](x, rng) for x in bags]), known) == [(i, i) for i in range(30)]
    assert near_copies(known, known) == [(i, i) for i in range(30)]


@pytest.mark.parametrize(("distance", "is_copy"), [(0.15, True), (0.3, False)])
def test_patients_who_only_resemble_each_other_are_no_copies(distance, is_copy):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 1, 96))
    vectors[1] = vectors[0] + rng.normal(0, distance, 96)
    known = sketches(vectors)
    assert ((0, 1) in near_copies(known, known)) == is_copy


def test_a_near_copy_stays_in_its_originals_fold_and_is_never_scored_as_new(tmp_path):
    rng = np.random.default_rng(0)
    bags = {f"S{i}": rng.normal(size=(20, 48)) for i in range(16)}
    bags |= {f"T{i}": COPIES[how](bags[f"S{i}"], rng) for i, how in enumerate(COPIES)}
    for name, bag in bags.items():
        write_bag(tmp_path / "f" / f"{name}.h5", bag)
    table = pd.DataFrame({"slide": list(bags), "diagnosis": [int(name[1:]) % 2 for name in bags]})
    run = slidemix.train(tmp_path / "f", table, out=tmp_path / "run", **PROBE | {"folds": 4})
    folds = run.predictions.set_index("id")["fold"]
    assert all(folds[f"S{i}"] == folds[f"T{i}"] for i in range(len(COPIES)))
    with pytest.raises(SlidemixError, match="S0"):
        parted = table.assign(fold=[0, 0, 1, 1] * 4 + [1, 1, 0, 0])
        slidemix.train(tmp_path / "f", parted, out=tmp_path / "parted", fold_column="fold", **PROBE)

    for i in range(8):
        bag = COPIES[list(COPIES)[i]](bags[f"S{i + 8}"], rng) if i < 4 else rng.normal(size=(20, 48))
        write_bag(tmp_path / "new" / f"N{i}.h5", bag)
    labels = pd.DataFrame({"slide": [f"N{i}" for i in range(8)], "diagnosis": [0, 1] * 4})
    new = slidemix.predict(run, tmp_path / "new", table=labels, out=tmp_path / "p")
    assert list(new.predictions["in_training"]) == [True] * 4 + [False] * 4
    assert new.metrics["targets"]["diagnosis"]["cases"] == 4


@pytest.fixture(scope="module")
@without_reports()
def overlapping(tmp_path_factory):
    """A base that learned from the first 24 of 72 patients."""
    folder = tmp_path_factory.mktemp("overlapping")
    table = feature_cohort(folder / "f", 72).drop(columns="fold")
    options = QUICK | {"label": "diagnosis", "model": "abmil", "epochs": 1, "folds": 2}
    return folder / "f", table, slidemix.train(folder / "f", table[:24], out=folder / "base", **options), options


@pytest.mark.usefixtures("no_reports")
def test_tuning_stops_and_calibrates_only_on_patients_whom_its_base_never_saw(overlapping, tmp_path):
    folder, table, base, options = overlapping
    renamed = table.assign(patient="other " + table["patient"], split=["train"] * 60 + ["test"] * 12)
    tuned = slidemix.tune(folder, renamed, base=base.path, split_column="split", out=tmp_path, **options)
    learned = [
        (base.learner(member).model.centre, {base.record.cases[row].files[0] for row in fold.pool})
        for fold in base.record.folds
        for member in fold.members
    ]
    for run in (tuned, slidemix.load(tmp_path / "control")):
        for member in run.record.folds[0].members:
            [files] = [read for centre, read in learned if torch.equal(centre, run.learner(member).model.centre)]
            assert len(member.validation) >= 10
            assert files.isdisjoint(run.record.cases[row].files[0] for row in member.validation)


def test_tuning_is_refused_when_its_base_leaves_too_few_to_calibrate_on(overlapping, tmp_path):
    folder, table, base, options = overlapping
    fold = base.record.folds[0]
    trained_on = [base.record.cases[row].id for row in fold.train(fold.members[0])]
    cohort = pd.concat(
        [table[table["patient"].isin(trained_on)].assign(split="train"), table[60:].assign(split="test")]
    )
    with pytest.raises(SlidemixError, match="too few to stop and calibrate on"):
        slidemix.tune(folder, cohort, base=base.path, base_model=0, split_column="split", out=tmp_path, **options)


@pytest.mark.parametrize("suffix", [".h5", ".pt", ".npy"])
def test_one_vector_per_slide_is_a_bag_of_one(tmp_path, suffix):
    (tmp_path / "f").mkdir()
    vectors = np.random.default_rng(0).normal(3 * (np.arange(12) % 2)[:, None], 1, (12, 16)).astype(np.float32)
    for i, vector in enumerate(vectors):
        path = tmp_path / "f" / f"S{i:02}{suffix}"
        if suffix == ".h5":  # beside it, the coordinates of as many tiles as it has features
            write_bag(path, vector, 256 * np.c_[range(16), range(16)])
        else:
            torch.save(torch.from_numpy(vector), path) if suffix == ".pt" else np.save(path, vector)
        assert np.array_equal(read_features(path), vector[None])
    table = pd.DataFrame({"slide": [f"S{i:02}" for i in range(12)], "diagnosis": [0, 1] * 6})
    if suffix == ".h5":
        run = slidemix.train(tmp_path / "f", table, out=tmp_path / "run", **PROBE)
        assert run.predictions["predicted"].equals(run.predictions["label"]) and len(run.instances("S03")) == 1


def write_clam(path, step, seed):
    """Two pieces of tissue, each on a grid of its own, as CLAM cuts them."""
    grid = step * np.stack(np.meshgrid(range(4), range(3)), -1).reshape(-1, 2)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["coords"] = np.r_[grid + 37, grid + np.array([9001, 37 if seed % 2 else 5003])]
        file["features"] = np.random.default_rng(seed).normal(size=(24, 8)).astype(np.float32)


def test_clam_files_whose_tiles_differ_in_size_are_not_mixed(tmp_path):
    for i in range(8):
        write_clam(tmp_path / "f" / f"S{i}.h5", 512 if i == 5 else 256, i)
    table = pd.DataFrame({"slide": [f"S{i}" for i in range(8)], "diagnosis": [0, 1] * 4})
    with pytest.raises(SlidemixError, match=r"S5\.h5 .*512 px apart against 256.*slide_mpp"):
        slidemix.train(tmp_path / "f", table, out=tmp_path / "run", **PROBE)
    with pytest.raises(SlidemixError, match=r"S5\.h5 .*256 µm apart against 128"):
        slidemix.train(tmp_path / "f", table.assign(slide_mpp=0.5), out=tmp_path / "run", **PROBE)
    at_40x = table.assign(slide_mpp=np.where(table["slide"] == "S5", 0.2527, 0.5))
    run = slidemix.train(tmp_path / "f", at_40x, out=tmp_path / "run", **PROBE)
    write_clam(tmp_path / "new" / "N.h5", 1024, 9)
    with pytest.raises(SlidemixError, match="1024 px apart against"):
        slidemix.predict(run, tmp_path / "new", out=tmp_path / "p")


def test_clam_files_of_one_spacing_from_scans_of_two_scales_are_not_mixed(tmp_path):
    for i in range(8):
        write_clam(tmp_path / "f" / f"S{i}.h5", 256, i)
    table = pd.DataFrame({"slide": [f"S{i}" for i in range(8)], "diagnosis": [0, 1] * 4, "mpp": [0.25] + [0.5] * 7})
    with pytest.raises(SlidemixError, match=r"S0\.h5 .*64 µm apart against 128"):
        slidemix.train(tmp_path / "f", table, out=tmp_path / "run", **PROBE)
