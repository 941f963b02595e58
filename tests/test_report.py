"""The report as a paper's results: cohorts together, display names, figures for print, workbook and methods."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
from blank_figures import blank_figures
from sklearn.metrics import confusion_matrix, roc_auc_score

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.curves import mean_roc, net_benefit
from slidemix.reporting.cohorts import ReportedCohort
from slidemix.reporting.report import write_report
from slidemix.study.given_names import class_names
from slidemix.tasks.classification import Classification
from slidemix.tasks.targets import Tasks
from slidemix.tasks.weighted import FoldScores

from generated import feature_cohort
from textbook import auroc_within_folds

pytestmark = pytest.mark.figures
CLASSES = ("01", "02", "1E3")
IDS = ["007", "1E5", "NA", *(f"P{i}" for i in range(36))]


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """Three classes. One row has no file and one no label; the external cohort lacks a class and repeats a patient."""
    folder = tmp_path_factory.mktemp("paper")
    table = feature_cohort(folder / "internal", ids=IDS, classes=CLASSES, signal=3).drop(columns="patient")
    table = table.assign(age=40 + table.index, site=np.where(table.index < 2, "Small", "Large"))
    table.loc[37, "slide"], table.loc[38, "diagnosis"] = "gone", ""
    options = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "covariates": "age"}
    with blank_figures():  # the tests read the figures of the last report only
        run = slidemix.train(folder / "internal", table, out=folder / "run", **options)
    other = feature_cohort(folder / "new", 14, classes=CLASSES[:2], signal=3, seed=1, prefix="E").drop(
        columns="patient"
    )
    shutil.copy(folder / "internal" / "007.h5", folder / "new" / "E00.h5")
    with blank_figures():
        scored = slidemix.predict(run, folder / "new", table=other.assign(age=other.index), out=folder / "Hospital B")
    (folder / "paper.toml").write_text(f"with = ['{scored.path}']\n[class-names]\n01 = 'Ductal, NOS'\n1E3 = '=1+1'\n")
    page = slidemix.report(run, config=folder / "paper.toml").read_text()
    book = openpyxl.load_workbook(run.path / "report.xlsx")
    sheets = {sheet.title.partition(" ")[2]: sheet for sheet in book}
    rows = {name: {row[0]: row[1:] for row in sheet.values} for name, sheet in sheets.items()}
    supplement = (run.path / "supplement.html").read_text()
    return SimpleNamespace(run=run, scored=scored, page=page, supplement=supplement, sheets=sheets, rows=rows)


def texts(svg):
    return [element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_cohorts_stand_side_by_side_only_over_the_same_classes(paper):
    joint, shared = paper.rows["All cohorts"], paper.rows["Shared classes"]
    assert joint["Metric"][::3] == ("Hospital B", "Internal") and joint["Patients"][::3] == (13, 37)
    assert joint["AUROC"][3] == pytest.approx(paper.run.metrics["targets"]["diagnosis"]["pooled"]["auroc"]["value"])
    assert joint["AUROC"][0] == joint["Accuracy"][0] == "–" and 0 < joint["Sensitivity for Ductal, NOS"][0] <= 1
    tables = (
        paper.run.predictions.query("label != '1E3'"),
        paper.scored.predictions.query("not in_training").assign(fold=0),
    )
    expected = [np.mean([auroc_within_folds(table, c) for c in CLASSES[:2]]) for table in tables]
    assert shared["AUROC"][::3] == pytest.approx(expected[::-1])
    drawn = " ".join(texts(paper.run.path / "figures" / "cohorts-roc.svg"))
    assert f"Internal: AUROC {expected[0]:.2f}" in drawn and f"Hospital B: AUROC {expected[1]:.2f}" in drawn
    assert paper.rows["By site"]["Small"][:3] == (2, "=1+1", "–")


def test_each_cohort_has_its_confusion_matrix(paper):
    new = paper.scored.predictions.query("not in_training")
    for name, table in (("confusion", paper.run.predictions), ("confusion-Hospital B", new)):
        counts = confusion_matrix(table["label"], table["predicted"], labels=CLASSES)
        drawn = [text for text in texts(paper.run.path / "figures" / f"{name}.svg") if text.isdigit() and text != "02"]
        assert [int(text) for text in drawn if int(text)] == counts[counts > 0].tolist() and f"[{name}]" in paper.page


def test_the_flow_diagram_and_the_characteristics_count_everyone(paper):
    internal, new = (texts(paper.run.path / "figures" / f"{name}.svg") for name in ("flow", "flow-Hospital B"))
    reasons = {f"{kind}: 1" for kind in ("Table row without a file", "File without a table row", "Label missing")}
    assert {"40 inputs considered", "3 excluded", "37 patients scored", *reasons} <= set(internal)
    assert {"14 files considered", "In the training cohort: 1", "13 patients scored"} <= set(new)
    rows = paper.rows["Characteristics"]
    assert rows["age"] == ("58 (49 to 67)", "7 (4 to 10)") and rows["diagnosis: 02"] == ("12 (32.4%)", "7 (53.8%)")


def test_every_figure_is_an_svg_and_a_pdf_at_a_journals_width_with_text_as_text(paper):
    figures = sorted((paper.run.path / "figures").glob("*.svg"))
    assert {"roc", "precision-recall", "decision-curve", "confusion", "flow"} <= {path.stem for path in figures}
    for path in figures:
        pdf = path.with_suffix(".pdf").read_bytes()
        widths = ElementTree.parse(path).getroot().get("width")[:-2], re.search(rb"MediaBox \[ 0 0 (\S+)", pdf)[1]
        assert {round(float(points) * 25.4 / 72) for points in widths} in ({89}, {183})
        assert texts(path) and b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_workbook_has_every_table_and_keeps_text_as_text(paper):
    assert len(paper.sheets) == (paper.page + paper.supplement).count("<table") + len(["Contents", "Findings"])
    assert set(IDS[:37]) < set(paper.rows["Cases"]) and paper.rows["Cases"]["1E5"][1] == "02"
    assert {cell.data_type for sheet in paper.sheets.values() for row in sheet for cell in row} == {"s", "n"}
    expected = paper.run.predictions.set_index("id").loc["007", "p_01"]
    assert paper.rows["Cases"]["007"][3] == pytest.approx(expected)


def test_display_names_change_what_is_shown_and_nothing_that_is_stored(paper):
    assert {"Ductal, NOS", "02", "=1+1"} <= set(texts(paper.run.path / "figures" / "confusion.svg"))
    assert "1E3" not in re.sub('src="[^"]*"', "", paper.page + paper.supplement)
    assert set(paper.run.predictions["label"]) == set(CLASSES)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["<2=Low, or none,>=2=High"], {"<2": "Low, or none", ">=2": "High"}),
        ([">=2 = 2 or more", "<2=Low"], {"<2": "Low", ">=2": "2 or more"}),
        (["Low,High"], {"<2": "Low", ">=2": "High"}),
        (["<3=Low"], "no class '<3'"),
        (["Low"], "cannot tell which name is whose"),
        (["<2=Same,>=2=Same"], "under one name"),
        (["<2="], "one name"),
    ],
)
def test_class_names_are_read_or_refused(given, expected):
    tasks = Tasks([Classification(label="y", classes=["<2", ">=2"])])
    if isinstance(expected, dict):
        assert class_names(tasks.classes, given) == expected
    else:
        with pytest.raises(SlidemixError, match=expected):
            class_names(tasks.classes, given)


def test_methods_cite_only_what_was_done_and_the_checklist_is_whole(paper):
    methods, references = paper.page.split(">Methods</h2>")[1].split("<script")[0].split("References")
    assert set(re.findall(r"\[(\d+)\]", methods)) == set(re.findall(r"\[(\d+)\]", references))
    assert "linear probe" in methods and "Hospital B" in methods and "Vickers" in references
    assert "Cox" not in references and "Ilse" not in references
    items = paper.rows["TRIPOD+AI"]
    assert {int(item.rstrip("abcdefg")) for item in list(items)[1:]} == set(range(1, 28)) and len(items) == 53
    assert items["17"][1:] == ("For the authors to fill in", None) and "Hospital B" in items["23a"][2]


def test_another_models_or_an_unscored_cohort_is_refused_and_changes_nothing(paper, features, tmp_path, cli):
    status, said = cli("report", features.run.path, "--with", paper.scored.path)
    assert status == 2 and "scored by another model" in said
    with blank_figures():
        unscored = slidemix.predict(paper.run, paper.run.path.parent / "new" / "E01.h5", out=tmp_path / "new")
    for other, why in ((unscored, "has no scored case"), (tmp_path / "none", "not another cohort's")):
        with pytest.raises(SlidemixError, match=why):
            slidemix.report(paper.run, with_=[paper.scored, other])
    assert write_report(paper.run.path).read_text() == paper.page  # as after `explain`, which keeps the choices


def test_an_earlier_releases_run_is_reported_with_honest_intervals(tmp_path):
    run = slidemix.load(shutil.copytree(Path(__file__).parent / "formats" / "1" / "run", tmp_path / "run"))
    stored = run.metrics["targets"]["diagnosis"]["pooled"]["auroc"]
    value, low, high = map(float, re.search(r"AUROC</td><td>(\S+) \((\S+) to (\S+)\)", run._repr_html_()).groups())
    assert value == pytest.approx(stored["value"], abs=1e-3) and high - low > 0.3
    assert run.tasks.tasks[0].positive == "pos"
    with pytest.raises(SlidemixError, match="an earlier slidemix trained it"):
        slidemix.predict(
            Path(__file__).parent / "formats/1/tuned", run.path / "features", out=tmp_path / "o", horizon=5
        )


def test_net_benefit_and_the_mean_roc_curve_have_their_textbook_values():
    positive, p = np.array([1, 1, 1, 0, 0, 0, 0, 0], bool), np.array([0.9, 0.6, 0.1, 0.6, 0.3, 0.2, 0.1, 0.1])
    assert net_benefit(positive, p, np.array([0.2, 0.5])) == pytest.approx([2 / 8 - 3 / 8 / 4, 2 / 8 - 1 / 8])
    x, y = mean_roc([(positive, FoldScores.of_one_model(p)), (~positive, FoldScores.of_one_model(p**2 % 0.3))])
    areas = roc_auc_score(positive, p), roc_auc_score(~positive, p**2 % 0.3)
    assert np.trapezoid(y, x) == pytest.approx(np.mean(areas))


def test_an_earlier_releases_folder_of_predictions_is_reported_too(paper, tmp_path):
    folder = shutil.copytree(paper.scored.path, tmp_path / "scored")
    (folder / "cases.json").unlink()
    (folder / "metrics.json").write_text('{"targets": {"diagnosis": {}}}')
    summary = ReportedCohort.load(folder).metrics.targets["diagnosis"].as_dict()
    expected = paper.scored.metrics["targets"]["diagnosis"]["pooled"]
    assert summary["pooled"] == {name: pytest.approx(estimate) for name, estimate in expected.items()}
    with blank_figures():
        assert "An earlier slidemix wrote this folder" in slidemix.report(folder).read_text()
