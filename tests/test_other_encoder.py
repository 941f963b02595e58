"""Features of another encoder of the same width, in files that name none."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.other_encoder import is_odd_source, is_other_source, is_rescaled, of_usual_size

from generated import write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

WIDTH, FACTORS = 64, 8


def embedded(path, encoder, patients, prefix, *, scale=1.0, level=1.0, site=0.0):
    """Write vectors of a generated encoder: a linear map of a few factors, and a usual level for each feature."""
    made, rng = np.random.default_rng(encoder), np.random.default_rng(ord(prefix))
    weights, levels = made.normal(size=(FACTORS, WIDTH)) / np.sqrt(FACTORS), level * made.normal(size=WIDTH)
    factors = rng.normal(size=(patients, FACTORS)) + np.eye(FACTORS)[0] * (np.arange(patients) % 2 - 0.5)[:, None]
    x = factors @ weights + levels + 0.2 * rng.normal(size=(patients, WIDTH)) + site * rng.normal(size=WIDTH)
    np.savez(path, **{f"{prefix}{i:03}": scale * row for i, row in enumerate(x)})
    return path


@without_reports()
def trained(folder, **options):
    table = pd.DataFrame({"patient": [f"A{i:03}" for i in range(120)], "y": np.arange(120) % 2})
    main, stain = (embedded(folder / f"{i}.npz", i, 120, "A", **options) for i in (0, 1))
    fast = {"model": "linear-probe", "folds": 3, "seeds": 1, "workers": 1}
    run = slidemix.train(main, table, label="y", source={"stain": stain}, out=folder / "run", **fast)
    slidemix.package(run, out=folder / "model.slidemix")
    return SimpleNamespace(run=run, package=folder / "model.slidemix")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("encoders"))


@without_reports()
def predict(model, folder, encoders, patients=30, main=None, stain=None):
    main = embedded(folder / "main.npz", encoders[0], patients, "B", **main or {})
    stain = embedded(folder / "stain.npz", encoders[1], patients, "B", **stain or {})
    return slidemix.predict(model, main, source={"stain": stain}, pages=False, out=folder / "out").predictions


@pytest.mark.parametrize("model", ["run", "package"])
@pytest.mark.parametrize(("encoder", "scale"), [(2, 1), (3, 0.1), (4, 4)])
def test_another_encoder_is_refused(models, model, encoder, scale, tmp_path):
    with pytest.raises(SlidemixError, match=r"These features .* another encoder"):
        predict(getattr(models, model), tmp_path, (encoder, 1), main={"scale": scale})
    with pytest.raises(SlidemixError, match=r"--source stain .* another encoder"):
        predict(getattr(models, model), tmp_path, (0, encoder), stain={"scale": scale})


@pytest.mark.parametrize("encoders", [(2, 1), (0, 2)])
def test_one_patient_of_another_encoder_is_flagged(models, encoders, tmp_path):
    assert predict(models.package, tmp_path, encoders, patients=1)["unfamiliar"].all()


@pytest.mark.parametrize("site", [0, 0.5, 1.5])
def test_another_site_is_predicted(models, site, tmp_path):
    changes = {"site": site, "scale": 1 + site / 5}
    assert "doubts" not in predict(models.package, tmp_path, (0, 1), main=changes, stain=changes)


def test_features_centred_on_zero_are_told_by_how_they_vary(tmp_path):
    run = trained(tmp_path, level=0).run
    with pytest.raises(SlidemixError, match="another encoder"):
        predict(run, tmp_path, (2, 1), main={"level": 0}, stain={"level": 0})
    assert len(predict(run, tmp_path, (0, 1), main={"level": 0, "site": 1}, stain={"level": 0, "site": 1})) == 30


@pytest.mark.parametrize("width", [4, 24, 360])
def test_a_source_of_noise_with_one_large_column_is_no_other_encoder(width):
    for seed in range(30):
        x = np.random.default_rng(seed).normal(size=(40, width)) * np.r_[1e6, np.ones(width - 1)]
        centre, new = x[:25].mean(0), x[25:]
        assert not is_other_source(centre, 25, new) and not any(is_odd_source(centre, 25, row) for row in new)
        assert not any(is_rescaled(centre, row) for row in new)


@pytest.mark.parametrize("scaled", ["main", "stain"])
def test_one_far_larger_vector_is_flagged_and_does_not_speak_for_the_others(models, tmp_path, scaled, no_reports):
    usual = predict(models.run, tmp_path, (0, 1), 12).set_index("id")
    vectors = dict(np.load(tmp_path / f"{scaled}.npz"))
    np.savez(tmp_path / f"{scaled}.npz", **vectors | {"B000": 1000 * vectors["B000"]})
    source = {"stain": tmp_path / "stain.npz"}
    found = slidemix.predict(
        models.run, tmp_path / "main.npz", source=source, pages=False, out=tmp_path / "again"
    ).predictions
    assert found["unfamiliar"].tolist() == [True, *usual["unfamiliar"][1:]] and not usual["unfamiliar"]["B000"]
    assert found["p_1"][1:].tolist() == pytest.approx(usual["p_1"][1:].tolist())


def test_counts_that_differ_widely_between_all_patients_are_no_other_encoder():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        counts = rng.poisson(rng.lognormal(3, 2, (200, 1)) * rng.gamma(2, size=40) * rng.gamma(10, 0.1, (200, 40)))
        centre, new = counts[:100].mean(0), counts[100:]
        assert not is_other_source(centre, 100, new[of_usual_size(new)])


@pytest.mark.parametrize("sizes", [[1], [0, 0, 0], [0, 0, 1], [1, 1.2, 1000], [0, 1, 1.2, 1.1, 1000]])
def test_a_far_larger_patient_is_told_among_few_or_blank_ones(sizes):
    assert of_usual_size(np.outer(sizes, np.ones(WIDTH))).tolist() == [size < 1000 for size in sizes]


def test_a_source_on_another_scale_is_flagged_though_it_names_the_encoder(tmp_path):
    for prefix, patients, scales in [("A", 40, {}), ("B", 6, {"B001": 1000, "B002": 1 / 30})]:
        embedded(tmp_path / f"{prefix}.npz", 0, patients, prefix)
        for name, vector in np.load(embedded(tmp_path / "stain.npz", 1, patients, prefix)).items():
            write_bag(tmp_path / prefix / f"{name}.h5", [vector * scales.get(name, 1)], encoder="named")
    table = pd.DataFrame({"patient": [f"A{i:03}" for i in range(40)], "y": np.arange(40) % 2})
    fast = {"label": "y", "model": "linear-probe", "folds": 3, "seeds": 1, "workers": 1}
    run = slidemix.train(tmp_path / "A.npz", table, source={"stain": tmp_path / "A"}, out=tmp_path / "run", **fast)
    found = slidemix.predict(
        run, tmp_path / "B.npz", source={"stain": tmp_path / "B"}, out=tmp_path / "new"
    ).predictions
    assert found["id"][found["doubts"].str.contains("stain features", na=False)].tolist() == list(scales)
