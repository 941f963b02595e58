"""New patients whose numbers are in another unit than the run's, and files that the table does not list."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix import SlidemixError
from slidemix.cohort.clinical import ClinicalColumn

from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

FAST = {"model": "linear-probe", "folds": 3, "seeds": 1, "workers": 1}


def cohort(path, patients, seed, prefix, shift=0.0):
    rng, ids = np.random.default_rng(seed), [f"{prefix}{i:03}" for i in range(patients)]
    x, y = rng.normal(size=(patients, 6)), np.arange(patients) % 2
    np.savez(path, **dict(zip(ids, x + shift, strict=True)))
    until, followed = rng.exponential(40 * np.exp(-x[:, 0] / 2)), rng.uniform(10, 100, patients)
    columns = {
        "age": (58 + 8 * y + 9 * rng.normal(size=patients)).round(),
        "creatinine": rng.lognormal(4.3 + 0.5 * y, 0.6).round(),
        "time": np.minimum(until, followed).round(2) + 0.01,
        "died": (until < followed).astype(int),
        "size": np.exp(3 + 0.4 * x[:, 1] + 0.2 * rng.normal(size=patients)).round(1),
    }
    return pd.DataFrame({"patient": ids, "y": y, **columns})


@without_reports()
def trained(tmp_path_factory, **options):
    folder = tmp_path_factory.mktemp("units")
    run = slidemix.train(folder / "a.npz", cohort(folder / "a.npz", 150, 0, "A"), out=folder / "run", **options, **FAST)
    slidemix.package(run, out=folder / "model.slidemix")
    table = cohort(folder / "b.npz", 40, 1, "B")
    return SimpleNamespace(run=run, package=folder / "model.slidemix", input=folder / "b.npz", table=table)


@pytest.fixture(scope="module")
def clinical(tmp_path_factory):
    return trained(tmp_path_factory, label="y", clinical="age,creatinine")


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    return trained(tmp_path_factory, label=["time", "size"], task=["survival", "regression"], event="died")


@pytest.mark.parametrize("is_format_2", [False, True])
@pytest.mark.parametrize(("log_spread", "factor"), [(0.12, 10), (0.3, 12), (0.6, 88.4), (1.0, 18), (1.3, 88.4)])
def test_a_cohort_in_another_unit_is_refused_however_skewed(log_spread, factor, is_format_2):
    for seed in range(20):
        old, new = np.split(np.random.default_rng(seed).lognormal(4, log_spread, 180), [150])
        column = ClinicalColumn.of("x", [("", str(value)) for value in old])
        if is_format_2:
            column = ClinicalColumn(name="x", kind="number", mean=old.mean(), spread=old.std())
        assert len(column.doubtful([("", str(value)) for value in new])) <= 1
        for other in (new * factor, new / factor):
            with pytest.raises(SlidemixError, match="in the unit"):
                column.doubtful([("", str(value)) for value in other])


def test_two_values_coded_another_way_are_refused():
    column = ClinicalColumn.of("sex", [("", "0"), ("", "1")] * 20)
    assert column.doubtful([("", "1")] * 9) == {}
    with pytest.raises(SlidemixError, match="holds 1, 2 here, and 0 or 1 in training"):
        column.doubtful([("", "1"), ("", "2")] * 5)


@pytest.mark.parametrize("model", ["run", "package"])
def test_creatinine_in_another_unit_is_refused(clinical, model, tmp_path):
    table = clinical.table.assign(creatinine=(clinical.table["creatinine"] / 88.4).round(2))
    with pytest.raises(SlidemixError, match="'creatinine' is typically"):
        slidemix.predict(getattr(clinical, model), clinical.input, table=table, out=tmp_path / "p")


@pytest.mark.parametrize(("model", "patients"), [("run", 40), ("package", 1)])
@pytest.mark.parametrize(("column", "value"), [("age", 21900), ("age", 999), ("creatinine", 0.9)])
def test_an_impossible_value_is_flagged_and_not_used(clinical, model, patients, column, value, tmp_path, capsys):
    def predict(cell, out, **options):
        table = clinical.table[:patients].copy()
        table.loc[0, column] = cell
        return slidemix.predict(getattr(clinical, model), clinical.input, table=table, out=tmp_path / out, **options)

    with without_reports():
        without = predict(np.nan, "a", pages=False).predictions
    given = predict(value, "b", pages=True).predictions
    assert np.allclose(given["p_1"], without["p_1"]) and "doubts" not in without
    assert given["unfamiliar"][0] and [column in doubt for doubt in given["doubts"]] == [True] + [False] * (
        patients - 1
    )
    assert "for B000, unlike anything in training" in capsys.readouterr().err
    assert "is impossible" in (tmp_path / "b" / "case-pages" / "B000.html").read_text()


@pytest.mark.parametrize("model", ["run", "package"])
@pytest.mark.parametrize(
    ("column", "factor"), [("time", 30.4), ("time", 12), ("time", 1 / 12), ("size", 10), ("size", 0.1)]
)
def test_labels_in_another_unit_are_refused(timed, model, column, factor, tmp_path):
    table = timed.table.assign(**{column: (timed.table[column] * factor).round(4)})
    with pytest.raises(SlidemixError, match=f"'{column}'.*the unit that the run was trained on"):
        slidemix.predict(getattr(timed, model), timed.input, table=table, out=tmp_path / "p")
    with pytest.raises(SlidemixError, match="the unit that the run was trained on"):
        slidemix.calibrate(getattr(timed, model), timed.input, table, out=tmp_path / "c")


@pytest.mark.parametrize("model", ["run", "package"])
def test_a_short_follow_up_and_a_sicker_cohort_are_scored(timed, model, tmp_path):
    time, died = timed.table["time"], timed.table["died"]
    short = timed.table.assign(time=time.clip(upper=6), died=died * (time < 6))
    for i, table in enumerate([short, timed.table.assign(time=(time / 2).round(2), size=timed.table["size"] + 12)]):
        results = slidemix.predict(getattr(timed, model), timed.input, table=table, out=tmp_path / str(i))
        assert results.metrics["targets"]["time"]["cases"] == 40


def test_files_without_a_row_do_not_hide_a_shift(clinical, tmp_path, capsys):
    table = cohort(tmp_path / "shifted.npz", 20, 2, "S", shift=0.8)
    cohort(tmp_path / "others.npz", 100, 3, "O")
    np.savez(tmp_path / "all.npz", **np.load(tmp_path / "shifted.npz"), **np.load(tmp_path / "others.npz"))
    alone, among = (
        slidemix.predict(clinical.run, tmp_path / f"{name}.npz", table=table, out=tmp_path / name)
        for name in ("shifted", "all")
    )
    assert alone.predictions.equals(among.predictions) and alone.metrics == among.metrics
    assert (among.path / "shift.json").read_text() == (alone.path / "shift.json").read_text()
    assert (among.inputs["reason"] == "no row has this id").sum() == 100
    assert "100 files have no row" in capsys.readouterr().err


def test_a_true_cohort_that_looks_like_another_unit_is_scored_as_written(timed, clinical, tmp_path):
    table = timed.table.assign(os=(timed.table["time"] / 12).round(4)).drop(columns="time")
    options = {"table": table, "label": ["os", "size"], "out": tmp_path / "p"}
    with pytest.raises(SlidemixError, match="add --as-written 'os'"):
        slidemix.predict(timed.package, timed.input, **options)
    assert slidemix.predict(timed.package, timed.input, as_written="os", **options).metrics["targets"]["time"]
    children = clinical.table.assign(age=np.arange(40) % 12 + 2)
    with pytest.raises(SlidemixError, match="--as-written"):
        slidemix.predict(clinical.run, clinical.input, table=children, out=tmp_path / "c")
    given = slidemix.predict(clinical.run, clinical.input, table=children, as_written="age", out=tmp_path / "c")
    assert given.predictions["unfamiliar"].all() and not given.predictions["doubts"].str.contains("not used").any()


def test_calibration_patients_are_told_from_training_patients(clinical, tmp_path, capsys):
    local = slidemix.calibrate(clinical.run, clinical.input, clinical.table, out=tmp_path / "local")
    table = pd.concat([cohort(tmp_path / "a.npz", 150, 0, "A")[:1], clinical.table[:1]])
    np.savez(tmp_path / "both.npz", A000=np.load(tmp_path / "a.npz")["A000"], B000=np.load(clinical.input)["B000"])
    again = slidemix.predict(local, tmp_path / "both.npz", table=table, out=tmp_path / "p", pages=True)
    assert list(again.predictions["in_calibration"]) == [False, True] and again.metrics is None
    console, reasons = capsys.readouterr().err, again.inputs.set_index("id")["reason"]
    for name, how in (("A000", "was trained on"), ("B000", "was recalibrated on")):
        page = (again.path / "case-pages" / f"{name}.html").read_text()
        assert how in console and how in reasons[name] and f"{how} this patient" in page
