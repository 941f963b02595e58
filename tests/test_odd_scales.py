"""Files that are used although their scale stands out leave a caution wherever the figures go."""

from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import slidemix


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
