"""Files whose scale stands out leave a caution wherever their figures or predictions go."""

from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix.evaluation.other_encoder import is_odd_source


@pytest.mark.parametrize("odd_input", [None, "main", "stain"])
def test_the_inputs_name_them_and_the_report_and_the_card_count_them(odd_input, tmp_path, no_figures):
    rng, patients = np.random.default_rng(0), [f"P{i:02}" for i in range(40)]
    inputs = {name: dict(zip(patients, rng.normal(size=(40, 1, 16)), strict=True)) for name in ("main", "stain")}
    for patient in patients[:3] if odd_input else ():
        inputs[odd_input][patient] *= 10
    table = pd.DataFrame({"patient": patients, "y": [0, 1] * 20})
    options = {"source": {"stain": inputs["stain"]}, "folds": 2, "seeds": 1}
    run = slidemix.train(inputs["main"], table, label="y", out=tmp_path / "run", **options)

    marked = run.inputs.query("reason != ''")
    expected = {None: [], "main": patients[:3], "stain": [f"stain/{patient}" for patient in patients[:3]]}
    assert marked["id"].tolist() == expected[odd_input] and (marked["status"] == "used").all()
    with ZipFile(slidemix.package(run, out=tmp_path / "model.slidemix")) as package:
        card = package.read("MODEL_CARD.md").decode()
    for page in (card, (run.path / "report.html").read_text()):
        assert ("The features of 3 files" in page) == bool(odd_input)
    assert "P00" not in card


def flagged_sources(folder, stains, scales, tested=0):
    """Train on the first 60 stains, and return which of the others a package flags once some are rescaled.

    The last of the 60 may be only `tested`. In `scales`, those 60 have negative numbers.
    """
    rng, patients = np.random.default_rng(1), [f"P{i}" for i in range(len(stains))]
    main = dict(zip(patients, rng.normal(size=(len(stains), 1, 8)), strict=True))
    stain = {patient: stains[i] * scales.get(i - 60, 1) for i, patient in enumerate(patients)}
    table = pd.DataFrame({"patient": patients[:60], "y": [0, 1] * 30})

    def of(inputs, patients):
        return {patient: inputs[patient] for patient in patients}

    options = {"label": "y", "model": "linear-probe", "folds": 2, "seeds": 1, "out": folder / "run"}
    if tested:
        table["split"], options["split_column"] = ["train"] * (60 - tested) + ["test"] * tested, "split"
    run = slidemix.train(of(main, patients[:60]), table, source={"stain": of(stain, patients[:60])}, **options)
    predictor = slidemix.Predictor(slidemix.package(run, out=folder / "model.slidemix"))
    found = predictor.predict(of(main, patients[60:]), source={"stain": of(stain, patients[60:])})
    doubts = found.set_index("id").get("doubts", pd.Series(dtype=str))
    return sorted(patients.index(patient) - 60 for patient in doubts.index[doubts.str.contains("stain", na=False)])


@pytest.mark.parametrize(("width", "level"), [(6, 10), (6, 0), (64, 0)])
def test_a_new_source_in_another_unit_is_flagged_however_narrow_or_centred(width, level, tmp_path, no_reports):
    stains = np.random.default_rng(0).normal(level, size=(160, 1, width))
    assert flagged_sources(tmp_path, stains, {3: 100, 7: 1 / 100}) == [3, 7]


def test_counts_like_those_in_training_are_seldom_flagged(tmp_path, no_reports):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(4, 1.5, (160, 1, 1)) * rng.gamma(2, size=40) * rng.gamma(10, 0.1, (160, 1, 40)))
    assert len(flagged_sources(tmp_path, counts.astype(float), {})) <= 10


def test_the_scale_of_files_that_were_only_tested_is_not_a_usual_one(tmp_path, no_reports):
    stains = np.random.default_rng(0).normal(size=(80, 1, 64))
    assert flagged_sources(tmp_path, stains, dict.fromkeys([*range(-12, 0), 3], 20), tested=12) == [3]


def test_a_source_six_times_smaller_is_flagged_though_its_size_is_not_far(tmp_path, no_reports):
    rng = np.random.default_rng(0)
    stains = rng.normal(size=64) + rng.normal(size=(100, 1, 64))
    assert flagged_sources(tmp_path, stains, dict.fromkeys(range(5), 1 / 6.5)) == list(range(5))


def test_a_trace_of_the_pattern_does_not_excuse_a_source_of_the_usual_size():
    centre, other = np.random.default_rng(0).normal(size=(2, 2048))
    assert is_odd_source(centre, 100, 0.12 * centre + other, has_usual_size=True)
    assert not is_odd_source(centre, 100, 0.12 * (centre + other), has_usual_size=True)
