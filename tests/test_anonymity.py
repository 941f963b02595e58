"""Trying to work generated patients out of their own package."""

from itertools import combinations
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load, load_file
from scipy.linalg import orth

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.prototypes import Prototypes
from slidemix.models.catalogue import build
from slidemix.models.config import ModelConfig

from generated import QUICK, read_features, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")

WIDTH, STAIN_WIDTH = 400, 360  # far more features than stored vectors, so that no span holds a patient by chance
RECOVERED = 0.95  # the cosine between a guess and a patient
FORMATS = Path(__file__).parent / "formats"


def study(folder, patients, stained=0, columns=None, **options):
    """Return a run on one vector for each patient, and the vectors of its inputs."""
    rng, ids = np.random.default_rng(patients), [f"p{i}" for i in range(patients)]
    vectors = [rng.normal(size=(patients, WIDTH)), rng.normal(size=(stained, STAIN_WIDTH))]
    for name, x in zip(("main", "stain"), vectors, strict=True):
        np.savez(folder / f"{name}.npz", **dict(zip(ids, x, strict=False)))
    table = pd.DataFrame({"id": ids, "y": np.arange(patients) % 2} | (columns or {}))
    options |= {"source": {"CD8": folder / "stain.npz"}} if stained else {}
    return slidemix.train(folder / "main.npz", table, label="y", out=folder / "run", workers=1, **options), *vectors


def in_package(path):
    with ZipFile(path) as archive:
        return [load(archive.read(name)) for name in archive.namelist() if name.endswith(".safetensors")]


def as_trained(run):
    """Return the arrays of the run's own files. Format 2 put them into a package as they were."""
    return [load_file(path) for path in sorted((run.path / "models").iterdir())]


def stored_vectors(files, width):
    """Return every distinct row or column that is as long as a patient's vector, or twice as long."""
    found = [
        np.moveaxis(array, axis, -1).reshape(-1, width).astype(float)
        for file in files
        for array in file.values()
        for axis in np.flatnonzero(np.isin(array.shape, [width, 2 * width]))
    ]
    return np.unique(np.concatenate(found), axis=0)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-30)


def by_least_squares(files, patients):
    """Return how many patients lie in the span of the stored vectors. No sum or difference can do better."""
    span = orth(unit(stored_vectors(files, patients.shape[1])).T, rcond=1e-5)
    assert span.shape[1] < patients.shape[1] / 2
    return int((np.linalg.norm(unit(patients) @ span, axis=1) > RECOVERED).sum())


def by_differencing(files, patients):
    """Return how many patients are n × one stored vector − (n − 1) × another, for some n."""
    found = set()
    for a, b in combinations(stored_vectors(files, patients.shape[1]), 2):
        n = np.arange(-len(patients), len(patients) + 1)[:, None]
        found |= set(np.nonzero(unit(n * a - (n - 1) * b) @ unit(patients).T > RECOVERED)[1])
    return len(found)


@pytest.mark.parametrize(("patients", "stained", "message"), [(10, 0, "10 .* features"), (60, 20, "20 .*'CD8'")])
@pytest.mark.usefixtures("no_reports")
def test_an_input_whose_patients_can_be_recovered_is_refused(tmp_path, patients, stained, message):
    run, main, stain = study(tmp_path, patients, stained)
    assert by_least_squares(as_trained(run), stain if stained else main) >= 4
    with pytest.raises(SlidemixError, match=f"Only {message}.*--seeds 1"):
        slidemix.package(run, out=tmp_path / "model.slidemix")
    assert not (tmp_path / "model.slidemix").exists()


@pytest.mark.parametrize(("patients", "stained", "options"), [(80, 60, {}), (60, 30, {"seeds": 1, "folds": 3})])
def test_nobody_is_recovered_from_a_package_which_predicts_as_its_run_does(tmp_path, patients, stained, options):
    run, main, stain = study(tmp_path, patients, stained, **options)
    package = slidemix.package(run, out=tmp_path / "model.slidemix")
    files = in_package(package)
    for x in (main, stain):
        # With more stored vectors than patients, any basis of their span would do. So each kind is tried on its own.
        kinds = [[{name: file[name]} for file in files if name in file] for name in set().union(*files)]
        tried = [kind for kind in kinds if {x.shape[1], 2 * x.shape[1]} & {*next(iter(kind[0].values())).shape}]
        assert len(tried) >= 4 and not any(by_least_squares(kind, x) for kind in tried)
        assert not options or by_least_squares(files, x) == 0
    for name in ("centre", "model.kernel/centre", "model.CD8: kernel/centre", "model.joint/centre1"):
        assert len({file[name].tobytes() for file in files if name in file}) == 1
    rng, ids = np.random.default_rng(1), [f"n{i}" for i in range(12)]
    np.savez(tmp_path / "new.npz", **{name: rng.normal(size=WIDTH) for name in ids})
    np.savez(tmp_path / "new-stain.npz", **{name: rng.normal(size=STAIN_WIDTH) for name in ids[:8]})
    given = {"source": {"CD8": tmp_path / "new-stain.npz"}, "pages": False}
    first, second = (
        slidemix.predict(model, tmp_path / "new.npz", out=tmp_path / str(i), **given).predictions
        for i, model in enumerate((run, package))
    )
    pd.testing.assert_frame_equal(first, second, atol=1e-5)


def by_what_models_leave_out(files, patients):
    """Return how many patients are what a linear probe lacks beside its fold's mean, or the difference of two such."""
    models = [file for file in files if "model.weights" in file]
    weights = [file["model.linear-probe/weight"][:, -1] / file["model.kernel/scale"][:WIDTH] ** 2 for file in models]
    folds = np.reshape(weights, (5, 5, WIDTH))
    lacking = unit(np.concatenate([size * fold.mean(0) - fold for fold in folds for size in (1, 1.1, 1.25)]))
    guesses = np.concatenate([guess - size * lacking for guess in lacking for size in (0, 0.7, 0.87)])
    return int((np.abs(unit(guesses) @ unit(patients - patients.mean(0)).T).max(0) > RECOVERED).sum())


@pytest.mark.parametrize("patients", [16, 24, 30])
@pytest.mark.usefixtures("no_reports")
def test_a_small_default_run_is_refused_only_where_its_weights_give_a_patient_back(tmp_path, patients):
    run, main, _ = study(tmp_path, patients)
    if patients == 16:
        assert by_what_models_leave_out(as_trained(run), main) >= 1
        with pytest.raises(SlidemixError, match=r"Only 16 .*--seeds 1"):
            slidemix.package(run, out=tmp_path / "model.slidemix")
    else:
        files = in_package(slidemix.package(run, out=tmp_path / "model.slidemix"))
        assert by_what_models_leave_out(files, main) == 0


def test_a_scarce_category_is_no_reason_to_refuse(tmp_path):
    run, *_ = study(tmp_path, 30, columns={"smokes": ["yes", "no"] * 7 + [None] * 16}, clinical="smokes")
    assert slidemix.package(run, out=tmp_path / "model.slidemix").is_file()


@pytest.mark.usefixtures("no_reports")
def test_a_recalibration_does_not_package_what_would_be_refused(tmp_path):
    run, *_ = study(tmp_path, 10)
    ids, rng = [f"n{i}" for i in range(12)], np.random.default_rng(1)
    np.savez(tmp_path / "new.npz", **{name: rng.normal(size=WIDTH) for name in ids})
    with pytest.raises(SlidemixError, match="too few to hide"):
        slidemix.calibrate(run, tmp_path / "new.npz", pd.DataFrame({"id": ids, "y": [0, 1] * 6}), out=tmp_path / "c")
    assert not list(tmp_path.rglob("*.slidemix"))


@pytest.mark.usefixtures("no_reports")
def test_networks_lose_the_means_that_gave_patients_back(tmp_path):
    bags = np.random.default_rng(0).normal(size=(12, 1, 48)) + np.random.default_rng(1).normal(size=(12, 4, 48))
    for i, bag in enumerate(bags):
        write_bag(tmp_path / "f" / f"p{i}.h5", bag)
    table = pd.DataFrame({"id": [f"p{i}" for i in range(12)], "y": np.arange(12) % 2})
    options = QUICK | {"model": "abmil", "epochs": 1, "seeds": 5, "folds": 2, "workers": 1}
    run = slidemix.train(tmp_path / "f", table, label="y", out=tmp_path / "run", **options)
    assert by_differencing(as_trained(run), bags.mean(1)) >= 6
    assert by_differencing(in_package(slidemix.package(run, out=tmp_path / "m.slidemix")), bags.mean(1)) == 0


def test_an_unusual_patient_does_not_become_an_axis():
    x = np.random.default_rng(0).normal(size=(60, WIDTH))
    x[0] *= 4
    fitted = Prototypes.fit(list(x[:, None]), list(map(str, range(60))))
    assert np.abs(unit((x - fitted.centre) / fitted.spread) @ fitted.axes).max() < 0.7


NETWORKS = "mean max abmil clam-sb dsmil ilra transformer transmil moa-abmil moa-abmil+dsmil concat-mean+max"


@pytest.mark.parametrize("name", NETWORKS.split())
def test_a_network_gives_the_same_logits_under_another_scaling(name):
    model, bags = build(ModelConfig(model=name, width=16), 6, 2).eval(), [torch.randn(9, 6), torch.randn(4, 6)]
    model.adapt_to(torch.randn(6), torch.rand(6) + 0.5, standardise=True)
    before = model(bags).logits
    model.rescale(torch.randn(6), torch.rand(6) + 0.5)
    torch.testing.assert_close(model(bags).logits, before, atol=1e-4, rtol=0)


SITES = [f"secret-{i % 3}" for i in range(60)]
REFUSED = {
    "the class '1'": {"columns": {"y": (np.arange(100) < 5) * 1}, "patients": 100},
    "a value of 'CRP'": {"columns": {"CRP": [*range(3, 13), *[None] * 50]}, "clinical": "CRP"},
    "fewer --folds": {"columns": {"part": [*np.arange(59) // 2 % 2, 2]}, "fold_column": "part", "seeds": 1},
    "which sites took part": {"columns": {"site": SITES}, "clinical": "site", "seeds": 1, "folds": 2},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_rare_class_a_scarce_column_a_fold_of_one_and_sites_are_refused(tmp_path, message):
    run, *_ = study(tmp_path, **{"patients": 60, "model": "linear-probe"} | REFUSED[message])
    with pytest.raises(SlidemixError, match=message):
        slidemix.package(run, out=tmp_path / "model.slidemix")


def test_it_names_no_category_and_holds_no_single_clinical_value(tmp_path):
    columns = {"referrer": SITES, "CRP": [123.456, *[None] * 59], "age": [*np.linspace(30.123, 80.789, 60)]}
    run, *_ = study(tmp_path, 60, columns=columns, clinical=list(columns), model="linear-probe", seeds=1, folds=2)
    package = slidemix.package(run, out=tmp_path / "model.slidemix")
    assert not any(text in package.read_bytes() for text in (b"secret", b"123.45", b"30.123", b"80.789"))
    numbers = np.concatenate([array.ravel() for file in in_package(package) for array in file.values()])
    assert not np.isclose(numbers[:, None], [123.456, 30.123, 80.789], rtol=1e-6).any()


def test_a_package_of_format_2_is_not_passed_off_as_safe(tmp_path):
    with pytest.raises(SlidemixError, match="Package the run that it was made from"):
        slidemix.package(FORMATS / "2" / "run.slidemix", out=tmp_path / "model.slidemix")
    assert "Do not send it on" in slidemix.load(FORMATS / "2" / "run.slidemix")._repr_html_()


def test_nor_is_its_recalibration(tmp_path):
    earlier = slidemix.load(FORMATS / "2" / "run.slidemix")
    like = read_features(FORMATS / "2" / "run" / "features" / "s0-1.h5")
    labels, rng = ["neg", "pos"] * 15, np.random.default_rng(0)
    for i in range(len(labels)):
        write_bag(tmp_path / "local" / f"p{i}.h5", like + rng.normal(0, 0.05, like.shape))
    table = pd.DataFrame({"id": [f"p{i}" for i in range(len(labels))], "diagnosis": labels})
    local = slidemix.calibrate(earlier, tmp_path / "local", table, out=tmp_path / "calibrated")
    with pytest.raises(SlidemixError, match="and calibrate that package"):
        slidemix.package(local, out=tmp_path / "model.slidemix")
