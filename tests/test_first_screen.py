"""The first screen's checks on planted answers and on noise, the supplement, and the options that a report keeps."""

import html
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import openpyxl
import pytest

import slidemix
from slidemix import SlidemixError
from slidemix.evaluation.results import Estimate
from slidemix.reporting import report
from slidemix.reporting.blocks import Finding, Plot
from slidemix.reporting.checks import CHECKS, is_lower, results_of
from slidemix.reporting.cohorts import Report
from slidemix.reporting.findings import findings_of
from slidemix.reporting.references import Citations
from slidemix.reporting.sections import methods
from slidemix.reporting.variable_names import VariableNames

from known_answers import SURVIVAL, classes, outcomes, write_cohort
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")
PROBE = {"label": "outcome", "model": "linear-probe", "folds": 2, "seeds": 1}
MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=SUM(A1)"


def cohort(folder, outcome, signal, seed=0, prefix="P"):
    rng = np.random.default_rng(seed)
    table = write_cohort(folder, rng, outcome, signal, prefix)
    return folder / "features.npz", table.assign(
        age=rng.integers(30, 90, len(table)), sex=rng.choice(["f", "m"], len(table))
    )


def trained(features, table, out, **options):
    """Train without explaining the errors or drawing the figures."""
    whole = report.blocks_of
    with (
        patch.object(report, "blocks_of", lambda of: [block for block in whole(of) if not isinstance(block, Plot)]),
        patch("slidemix.workflows.presenting.Explainer.write"),
    ):
        return slidemix.train(features, table, out=out, **PROBE | options)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    features, table = cohort(folder, classes(60, 60), signal=4)
    names = {"class_names": {"pos": "Mutant"}, "column_names": {"outcome": "TP53"}, "cut_points": {"age": 45}}
    run = trained(features, table, folder / "run", covariates="age,sex", **names)
    return SimpleNamespace(features=features, table=table, run=run)


@pytest.fixture
def copy(planted, tmp_path):
    return shutil.copytree(planted.run.path, tmp_path / "run")


@without_reports()
def scored(run, folder, signal=4, moved=0):
    features, table = cohort(folder / "input", classes(25, 25), signal, seed=1, prefix="E")
    if moved:
        with np.load(features) as vectors:
            np.savez(features, **{id: vector + moved * (np.arange(16) > 0) for id, vector in vectors.items()})
    return slidemix.predict(run, features, table=table, out=folder / "Hospital B", pages=False).path


def page_of(folder, name="report.html"):
    return (folder / name).read_text()


def verdicts(folder):
    """Return each check's verdict as the page shows it."""
    return dict(re.findall(r'id="check-(\w+)"><b class="verdict ([a-z ]+)"', page_of(folder)))


def test_a_planted_answer_passes_every_check_that_one_cohort_allows(planted):
    page, found = page_of(planted.run.path), verdicts(planted.run.path)
    assert list(found) == list(CHECKS) and found["shift"] == "not checked"
    assert found["shortcuts"] == found["subgroups"] == found["baseline"] == "passed"
    first = page.split('<section class="first-screen">')[1].split("<h2")[0]
    assert "Can the images tell whether TP53 is neg or Mutant?" in first and "120 patients" in first
    assert "No shortcut was found" in first and "confusion matrix" in first


def test_noise_passes_no_check_and_its_answer_says_so(tmp_path):
    run = trained(*cohort(tmp_path, classes(60, 60), signal=0), tmp_path / "run", covariates="age,sex")
    found = verdicts(run.path)
    assert found["baseline"] == "failed" and "passed" not in found.values()
    assert "could come from guessing" in page_of(run.path).split("<dt>Answer</dt>")[1].split("</p>")[0]


def test_a_scanner_that_goes_with_the_label_and_images_that_add_nothing_fail_their_checks(planted, tmp_path):
    features, table = cohort(tmp_path, classes(60, 60), signal=1.5)
    is_positive, noise = table["outcome"] == "pos", np.random.default_rng(2).normal(size=120)
    table = table.assign(scanner=np.where(is_positive, "new", "old"), marker=(50 + 5 * is_positive + noise).round(2))
    run = trained(features, table, tmp_path / "run", covariates="scanner", clinical="marker")
    failed = {(f.check, f.topic) for f in findings_of(Report.of(run.path)) if f.outcome == "failed"}
    assert {("shortcuts", "scanner alone"), ("baseline", "adding the images")} <= failed
    assert verdicts(run.path)["shortcuts"] == verdicts(run.path)["baseline"] == "failed"


@pytest.mark.parametrize(
    ("signal", "moved", "verdict", "said"),
    [(4, 0, "passed", "no notable shift"), (4, 1, "failed", "have shifted"), (0, 0, "failed", "measurably below")],
)
def test_the_shift_check_tells_a_like_cohort_from_a_moved_one_and_from_one_where_the_model_fails(
    signal, moved, verdict, said, copy, tmp_path
):
    page = slidemix.report(copy, with_=scored(copy, tmp_path, signal, moved)).read_text()
    shift = page.split('id="check-shift"')[1].split("</dd>")[0]
    assert verdicts(copy)["shift"] == verdict and said in shift and shift.count("are out of distribution") == 1
    for start in ("<dt>Patients</dt>", '<div class="cards">', "<th>Metric</th>"):
        rest = page.split(start, 1)[1]
        assert rest.index("Hospital B") < rest.index("Internal")


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        (["passed", "passed"], "passed"),
        (["passed", "not checked"], "partly checked"),
        (["passed", "not checked", "unclear"], "unclear"),
        (["passed", "unclear", "failed"], "failed"),
        ([], "not checked"),
    ],
)
def test_a_check_passes_only_if_all_of_it_does(outcomes, verdict):
    findings = [Finding("", "", check="shift", outcome=outcome) for outcome in outcomes]
    assert {result.check: result.verdict for result in results_of(findings)}["shift"] == verdict


def test_an_external_figure_is_lower_where_the_normal_test_says_so():
    def figure(value):
        return Estimate(value=value, low=value - 1.96 * 0.03, high=value + 1.96 * 0.03)

    least = 1.96 * 0.03 * 2**0.5
    assert is_lower(figure(0.8 - least - 0.001), figure(0.8)) and not is_lower(figure(0.8 - least + 0.001), figure(0.8))


def test_options_are_remembered_replaced_and_forgotten(copy, tmp_path, cli):
    slidemix.report(copy, with_=scored(copy, tmp_path))
    status, said = cli("report", copy, "--class-names", "pos=Altered")
    page = page_of(copy)
    assert status == 0 and "earlier --column-names, --cut-points and --with" in said
    assert "Hospital B" in page and "Predicting TP53" in page and "Altered" in page and "Mutant" not in page
    assert "at most 45" in page_of(copy, "supplement.html")

    (tmp_path / "moved").mkdir()
    for name in ("run", "Hospital B"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    run = tmp_path / "moved" / "run"
    assert slidemix.report(run).read_text() == page
    shutil.rmtree(tmp_path / "moved" / "Hospital B")
    assert "“Hospital B” is missing from this report" in slidemix.report(run).read_text()
    page = slidemix.report(run, forget="all").read_text()
    assert "Predicting outcome" in page and "Hospital B" not in page and "Altered" not in page


def test_the_options_that_0_2_0_saved_are_read(copy):
    (copy / ".slidemix-report.json").write_text(json.dumps({"with_": [], "class_names": {"neg": "Wild, or silent"}}))
    assert "Wild, or silent" in slidemix.report(copy).read_text()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"column_names": "agee=Age"}, "'age'"),
        ({"column_names": "age=X,sex=X"}, "under one name"),
        ({"column_units": "age="}, "no value"),
        ({"level_names": "sex:x=Other"}, "level of sex"),
        ({"reference_levels": "sex=f"}, "no label is a survival time"),
        ({"class_names": "poss=Mutant"}, "no class"),
        ({"cut_points": "age=200"}, "divides nobody"),
        ({"cut_points": "sex=1"}, "holds categories"),
    ],
)
def test_an_option_that_does_not_fit_is_refused_before_training_and_is_not_remembered(options, said, planted, copy):
    with pytest.raises(SlidemixError, match=said):
        trained(planted.features, planted.table, copy.parent / "new", covariates="age,sex", **options)
    with pytest.raises(SlidemixError, match=said):
        slidemix.report(copy, **options)
    assert not (copy.parent / "new").exists() and Report.of(copy).config == Report.of(planted.run.path).config


def test_names_stay_text_on_both_pages_and_in_the_workbook(copy):
    names = {"outcome": MARKUP, "age": FORMULA}
    slidemix.report(copy, column_names=names, column_units={"age": "<b>"}, level_names={"sex": {"f": "+1<i>"}})
    for page in (page_of(copy), page_of(copy, "supplement.html")):
        assert not re.search("<img src=x|<i>|45 <b>|\\(<b>", page)
        assert all(text in html.unescape(page) for text in (MARKUP, FORMULA, "+1<i>"))
    cells = [cell for sheet in openpyxl.load_workbook(copy / "report.xlsx") for row in sheet for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"} and any(cell.value == FORMULA for cell in cells)


def test_details_are_in_the_supplement_and_every_link_arrives(planted):
    main, supplement = (page_of(planted.run.path, name) for name in ("report.html", "supplement.html"))
    for text in ("Every case&#39;s prediction", "The items of TRIPOD+AI", "Performance by fold"):
        assert text in supplement and text not in main
    links = re.findall(r'href="supplement.html#(section-\d+)">More in the supplement, with Tables? (S\d+)', main)
    assert links
    for anchor, number in links:
        assert supplement.split(f'id="{anchor}"')[1].split("<b>Table ")[1].startswith(f"{number}.")


def test_a_users_supplement_is_kept_and_ours_is_replaced_with_the_run(planted, copy):
    (copy / "supplement.html").write_text("my own")
    slidemix.report(copy)
    trained(planted.features, planted.table[:100], copy, overwrite=True)
    assert [path.read_text() for path in copy.glob("supplement-*")] == ["my own"]
    assert "<td>P0100</td><td>skipped</td>" in page_of(copy, "supplement.html")


def test_a_growing_folder_takes_its_runs_names_and_keeps_its_own(planted, tmp_path):
    features, table = cohort(tmp_path, classes(3, 3), 4, prefix="E")
    options = {"out": tmp_path / "new", "pages": False}
    folder = slidemix.predict(planted.run, features, table=table[["patient", "outcome"]][:1], **options).path
    assert "Mutant" in page_of(folder) and not re.search(r"\b1 (patients|cases|files|inputs|were)\b", page_of(folder))
    slidemix.report(folder, class_names="pos=Altered")
    slidemix.predict(planted.run, features, table=table[["patient", "outcome"]], **options)
    assert "Altered" in page_of(folder) and "E0005" in page_of(folder, "supplement.html")


def test_a_package_holds_no_display_name_and_no_supplement(planted, tmp_path):
    shutil.unpack_archive(slidemix.package(planted.run, out=tmp_path / "m.slidemix"), tmp_path / "m", "zip")
    files = [path for path in (tmp_path / "m").rglob("*") if path.is_file()]
    assert files and not any(path.suffix == ".html" or b"Mutant" in path.read_bytes() for path in files)


def test_survival_has_its_units_and_the_chosen_reference(tmp_path):
    features, table = cohort(tmp_path, outcomes("survival", 60), signal=2)
    shown = {"column_units": "outcome=months,age=years", "level_names": "sex:f=Female,m=Male"}
    run = trained(features, table, tmp_path / "run", covariates="age,sex", horizon=24, **SURVIVAL, **shown)
    assert "AUROC at 2 years" in page_of(run.path) and "age, per year" in page_of(run.path, "supplement.html")
    ratios = {}
    for reference, other in (("f", "Male"), ("m", "Female")):
        slidemix.report(run, reference_levels={"sex": reference})
        [sheet] = (s for s in openpyxl.load_workbook(run.path / "report.xlsx") if s.title.endswith("Hazard ratios"))
        ratios[reference] = {row[0]: row[1] for row in sheet.values}[f"sex: {other}"]
    assert ratios["f"] * ratios["m"] == pytest.approx(1) and ratios["f"] != pytest.approx(1)


@pytest.mark.parametrize(("time", "shown"), [(1825, "5 years"), (365, "1 year"), (90, "90 days"), (1, "1 day")])
def test_a_time_is_shown_in_whole_years_where_it_can_be(time, shown):
    assert VariableNames(units={"os": "days"}).time("os", time) == shown


@pytest.mark.parametrize(
    ("encoder", "cited"),
    [
        *[("dinobloom-s", "Koch V"), ("virchow2", "Zimmermann E"), ("lunit-vits8", "Kang M")],
        *[("uni_v1", "MahmoodLab/UNI"), ("conch_v1", "Lu MY"), ("phikon_v2", "Phikon-v2"), ("a laboratory's own", "")],
    ],
)
def test_the_methods_cite_a_known_encoder_and_invent_nothing_for_another(encoder, cited, planted):
    record, cite = planted.run.record, Citations()
    record = record.model_copy(update={"features": record.features.model_copy(update={"encoder": encoder})})
    assert (f"{encoder} [1" in " ".join(methods.features(record, cite))) == bool(cited) == bool(cite.cited)
    assert cited in " ".join(cite.listing())


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_of_an_earlier_format_gets_the_first_screen_and_a_supplement(format, tmp_path):
    run = shutil.copytree(Path(__file__).parent / "formats" / str(format) / "run", tmp_path / "run")
    slidemix.report(run)
    assert list(verdicts(run)) == list(CHECKS) and "The items of TRIPOD+AI" in page_of(run, "supplement.html")
