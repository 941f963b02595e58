"""No result depends on the unit or the offset of a feature."""

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix.atlas.space import Space
from slidemix.bags.bags import Moments
from slidemix.bags.sampling import in_few_dimensions, sample_instances
from slidemix.bags.sketches import directions, near_copies, sketch_of
from slidemix.bags.spreads import spread_of
from slidemix.bags.working_set import _compact

from generated import QUICK, feature_cohort, read_features, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")

# Powers of two, so that float32 rounds the features alike.
CHANGES = {
    "a thousand times": lambda x: x * np.r_[np.ones(x.shape[-1] - 1), 2**10],
    "a million times": lambda x: x * np.r_[np.ones(x.shape[-1] - 1), 2**20],
    "a millionth": lambda x: x * np.r_[2.0**-20, np.ones(x.shape[-1] - 1)],
    "far from zero": lambda x: x + np.r_[np.zeros(x.shape[-1] - 1), 2**10],
}
ALL_AT_ONCE = np.resize(2.0 ** np.array([-20, 0, 20, 10, -10]), 12)


def sketches(bags, *, with_features=True):
    bags = [x.astype(np.float32) for x in bags]
    return [sketch_of(x @ directions(x.shape[1]), x.shape[1], x if with_features else None) for x in bags]


def test_a_spread_is_the_standard_deviation_unless_the_feature_hardly_varies():
    x = np.random.default_rng(0).normal(size=(400, 6))
    x[:, 2], x[:, 3], x[:, 4], x[:, 5] = 0.1, 0, 0, np.where(x[:, 5] > 0, 1, 1 + 2**-23)
    x[:2, 3], x[:4, 4] = 1e-6, 8
    spread = spread_of(x)
    assert spread[:2] == pytest.approx(x[:, :2].std(0))
    assert np.isinf(spread[[2, 3, 5]]).all() and spread[4] == pytest.approx(8 / 4, rel=0.02)
    units = np.array([1e-9, 1e9, 3, 1e6, 1e-3, 1])
    assert spread_of((x + 5) * units) == pytest.approx(spread * units)


@pytest.mark.usefixtures("no_reports")
def test_vectors_give_the_same_results_in_any_units(tmp_path):
    rng = np.random.default_rng(0)
    y, x = np.arange(120) % 2, rng.normal(size=(120, 12))
    x[:, 0] += 2 * y
    x[-1] = x[0] + rng.normal(0, 1e-3, 12)
    table, results = pd.DataFrame({"id": [f"p{i}" for i in range(60)], "y": y[:60]}), []
    for i, change in enumerate([lambda x: x, *CHANGES.values()]):
        frame = pd.DataFrame(change(x), [f"p{i}" for i in range(120)]).add_prefix("f").rename_axis("id")
        frame[:60].to_csv(tmp_path / f"old{i}.csv")
        frame[60:].to_csv(tmp_path / f"new{i}.csv")
        run = slidemix.train(tmp_path / f"old{i}.csv", table, label="y", folds=2, seeds=1, out=tmp_path / f"run{i}")
        new = slidemix.predict(run, tmp_path / f"new{i}.csv", out=tmp_path / f"p{i}", pages=False).predictions
        assert list(new.query("in_training")["id"]) == ["p119"]
        results.append((run.predictions, new.drop(columns="model")))
    for changed in results[1:]:
        for found, expected in zip(changed, results[0], strict=True):
            pd.testing.assert_frame_equal(found, expected, atol=2e-3)


def test_bags_give_the_same_results_in_any_units(tmp_path):
    table, results = pd.DataFrame({"slide": [f"s{i}" for i in range(24)], "y": np.arange(24) % 2}), []
    for name, units in (("plain", 1), ("mixed", ALL_AT_ONCE)):
        for i in range(24):
            bag = np.random.default_rng(i).normal(size=(80, 12))
            bag[:8, 0] += 3 * (i % 2)
            write_bag(tmp_path / name / f"s{i}.h5", bag * units)
        options = QUICK | {"epochs": 2, "folds": 2}
        results.append(slidemix.train(tmp_path / name, table, label="y", out=tmp_path / f"{name}-run", **options))
    pd.testing.assert_frame_equal(results[0].predictions, results[1].predictions, atol=1e-3)


def test_an_atlas_is_the_same_in_any_units(tmp_path):
    atlases = []
    for name, units in (("plain", 1), ("mixed", ALL_AT_ONCE)):
        for i in range(12):
            rng = np.random.default_rng(i)
            bag = rng.normal(size=(40, 12)) + 6 * np.eye(12)[rng.integers(3, size=40)]
            write_bag(tmp_path / name / f"s{i}.h5", bag * units)
        atlases.append(slidemix.explore(tmp_path / name, clusters=3, out=tmp_path / f"{name}-atlas"))
    pd.testing.assert_frame_equal(atlases[0].composition, atlases[1].composition)
    pd.testing.assert_frame_equal(atlases[0].quality, atlases[1].quality, atol=1e-4)


@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize("width", [8, 64, 300])
@pytest.mark.parametrize("stored_features", [True, False], ids=["now", "format 2"])
def test_only_near_copies_are_found_in_any_units(size, width, stored_features):
    rng = np.random.default_rng(size)
    known = rng.normal(size=(60, size, width))
    asked = np.r_[known[:5] + rng.normal(0, 1e-5, known[:5].shape), rng.normal(size=(55, size, width))]
    for change in CHANGES.values():
        found = near_copies(sketches(change(asked)), sketches(change(known), with_features=stored_features))
        assert found == [(i, i) for i in range(5)]


def test_sparse_vectors_that_agree_in_the_sketched_features_are_no_copies():
    known = sketches(np.random.default_rng(0).random((200, 1, 2000)) < 0.01)
    assert all(i == j for i, j in near_copies(known, known))


def test_the_same_instances_are_kept_and_clustered_in_any_units():
    plain = np.random.default_rng(0).normal(size=(2000, 12)).astype(np.float32)
    mixed = (plain * ALL_AT_ONCE).astype(np.float32)
    first, second = (sample_instances(in_few_dimensions(x, Moments.of(x)))[0] for x in (plain, mixed))
    assert np.array_equal(first, second)
    assert np.allclose(Space.fit(plain).project(plain), Space.fit(mixed).project(mixed), atol=1e-4)


@pytest.mark.parametrize("feature", [lambda x: x * 1e-9, lambda x: x * 1e6, lambda x: x + 3000])
def test_half_precision_loses_no_single_feature(feature):
    x = np.random.default_rng(0).normal(size=(500, 300)).astype(np.float32)
    assert _compact(x, x.var(0)).dtype == np.float16
    x[:, 0] = feature(x[:, 0])
    assert np.array_equal(_compact(x, x.var(0, dtype=float)), x)


@pytest.mark.parametrize(("instances", "allowed", "refused"), [(20, 8, 100), (1, 100, 10_000)])
def test_one_file_in_another_unit_is_named_and_not_trained_on(tmp_path, instances, allowed, refused):
    """A case's one vector may hold counts, which a resection has far more of than a biopsy."""
    bags = np.random.default_rng(0).normal(size=(16, instances, 12)) * ALL_AT_ONCE
    table = pd.DataFrame({"patient": [f"P{i}" for i in range(16)], "diagnosis": ["neg", "pos"] * 8})
    for name, bag in zip(table["patient"], bags, strict=True):
        write_bag(tmp_path / "usual" / f"{name}.h5", bag)
        write_bag(tmp_path / "f" / f"{name}.h5", bag * {"P1": allowed, "P2": 0}.get(name, 1))
    assert not slidemix.check(tmp_path / "f", table, label="diagnosis").refusals

    write_bag(tmp_path / "f" / "P3.h5", bags[3] * refused)
    options, named = {"label": "diagnosis", "out": tmp_path / "out"}, r"P3\.h5: its features are [\d,]+ times as large"
    for command in (slidemix.train, slidemix.screen):
        with pytest.raises(slidemix.SlidemixError, match=f"1 feature file cannot.*\n.*{named}"):
            command(tmp_path / "f", table, **options)
    with pytest.raises(slidemix.SlidemixError, match=named):
        slidemix.train(tmp_path / "usual", table, source={"stain": tmp_path / "f"}, **options)


def checked(folder, bags):
    for i, bag in enumerate(bags):
        write_bag(folder / f"P{i}.h5", bag)
    table = pd.DataFrame({"patient": [f"P{i}" for i in range(len(bags))], "y": np.arange(len(bags)) % 2})
    return " ".join(slidemix.check(folder, table, label="y").refusals)


def test_a_damaged_row_is_found_wherever_it_lies_and_however_many_files_are_blank(tmp_path):
    bags = np.random.default_rng(0).normal(size=(30, 100, 12))
    bags[:16], bags[20, 1] = 0, bags[20, 1] * 1e4
    assert "P20.h5: its features are" in checked(tmp_path, bags)


def test_counts_that_differ_widely_between_all_files_are_neither_refused_nor_named(tmp_path, capsys):
    rng = np.random.default_rng(0)
    bags = rng.poisson(rng.lognormal(2, 1.5, (100, 1, 1)) * rng.gamma(2, size=(100, 5, 10)))
    assert not checked(tmp_path, bags) and "larger or smaller" not in capsys.readouterr().err


def test_one_bag_among_vectors_does_not_tighten_their_limit(tmp_path):
    bags = list(np.random.default_rng(0).normal(size=(16, 1, 12)))
    assert not checked(tmp_path, [np.r_[bags[0], bags[0] + 1], 100 * bags[1], *bags[2:]])


@pytest.mark.parametrize(("normalised", "named"), [(0, ""), (3, "P0.h5"), (17, "P17.h5"), (20, "")])
def test_files_that_are_normalised_unlike_most_are_refused(tmp_path, normalised, named):
    bags = np.random.default_rng(0).normal(size=(20, 20, 64))
    bags[:normalised] /= np.linalg.norm(bags[:normalised], axis=2, keepdims=True)
    refusal = checked(tmp_path, bags.astype(np.float16))
    assert (refusal.count("L2-normalised"), named in refusal) == (3 * bool(named), True)


def test_files_that_are_far_smaller_are_named_and_used(tmp_path, capsys):
    bags = np.random.default_rng(0).normal(size=(20, 20, 64))
    bags[:3] /= 30
    assert not checked(tmp_path, bags)
    assert "The features of P0, P1, P2" in capsys.readouterr().err


def test_a_recalibration_and_an_atlas_are_not_fitted_on_a_file_in_another_unit(features, tmp_path):
    table = feature_cohort(tmp_path / "f", 16, seed=5, prefix="N")
    results, odd = [], tmp_path / "f" / "N03.h5"
    write_bag(odd, 1000 * read_features(odd))
    for name in ("with", "without"):
        calibrated = slidemix.calibrate(features.run, tmp_path / "f", table, out=tmp_path / name)
        atlas = slidemix.explore(tmp_path / "f", clusters=2, out=tmp_path / f"atlas-{name}")
        results.append((calibrated.predictions.to_csv(), (atlas.path / "composition.csv").read_text()))
        assert calibrated.failed["id"].tolist() == ["N03"] * odd.exists()
        odd.unlink(missing_ok=True)
    assert results[0] == results[1]
