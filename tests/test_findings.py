"""A claim is made once: the console, the report, the workbook, a notebook and the model card all say the same."""

import html
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix.evaluation.results import Metrics
from slidemix.reporting.checks import CHECKS

from known_answers import SURVIVAL, classes, outcomes, write_cohort

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize(
    ("outcome", "options", "expected"),
    [
        (classes(30, 30), {"sensitivity": 0.8}, {"threshold", "linear probe", "chance", "scanner alone"}),
        (outcomes("survival", 60), SURVIVAL, {"hazard ratio", "log-rank test", "linear probe", "chance"}),
        (outcomes("measurement", 60), {"task": "regression"}, {"linear probe", "chance"}),
    ],
)
def test_every_output_shows_the_same_findings(outcome, options, expected, cli, tmp_path):
    table = write_cohort(tmp_path, np.random.default_rng(0), outcome, signal=0)
    table["scanner"] = np.where(table["outcome"] == "pos", "new", "old")
    table.to_csv(tmp_path / "table.csv", index=False)
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    inputs = tmp_path / "features.npz", tmp_path / "table.csv", "--label", "outcome", "--covariates", "scanner"
    status, printed = cli("train", *inputs, *flags, "--folds", 2, "--seeds", 2, "--out", tmp_path / "run")

    run, sheets = (
        slidemix.load(tmp_path / "run"),
        pd.read_excel(tmp_path / "run" / "report.xlsx", None, engine="calamine"),
    )
    [findings] = (sheet for name, sheet in sheets.items() if name.endswith("Findings"))
    assert status == 0 and expected < set(findings["Topic"])
    assert set(findings["Check"].dropna()) == {"the answer", *CHECKS}
    for shown in (printed, (run.path / "report.html").read_text(), run._repr_html_()):
        assert all(text in html.unescape(shown) for text in findings["In words"])
    card = html.unescape(ZipFile(slidemix.package(run, out=tmp_path / "m.slidemix")).read("MODEL_CARD.md").decode())
    shared = findings[findings["Topic"].isin(expected - {"hazard ratio", "log-rank test"})]
    assert all(text in card for text in shared["In words"])
    assert Metrics.model_validate(run.metrics).as_dict() == run.metrics


def test_the_card_keeps_the_cautions_that_its_figures_are_too_high(tmp_path):
    table = write_cohort(tmp_path, np.random.default_rng(0), classes(40, 40), signal=0)
    table = pd.DataFrame({"slide": table.iloc[:, 0], "outcome": table["outcome"]})
    table["therapy"] = np.where(table["outcome"] == "pos", "drug", "surgery")
    options = {"label": "outcome", "clinical": "therapy", "model": "linear-probe", "folds": 2, "seeds": 1}
    run = slidemix.train(tmp_path / "features.npz", table, out=tmp_path / "run", **options)
    package = slidemix.package(run, out=tmp_path / "m.slidemix")
    again = slidemix.package(package, out=tmp_path / "again.slidemix")
    cards = [ZipFile(path).read("MODEL_CARD.md").decode() for path in (package, again)]
    for card in map(html.unescape, [*cards, slidemix.load(package)._repr_html_()]):
        assert card.count("'therapy' alone gives 'outcome' away") == card.count("has no patient column") == 1
        assert "An earlier slidemix" not in card
