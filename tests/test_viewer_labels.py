"""A label or verdict stays with its reviewer, its call and its files, in a real browser."""

from io import BytesIO

import pandas as pd
import pytest
from playwright.sync_api import expect
from test_review_queues import listed
from test_viewer import shown

import slidemix
from slidemix.runs.reviews import Reviews

from generated import feature_cohort
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_reports")
LONG_ID = "TCGA-WW-MMMM-01Z-00-DX1.F6E9A5DF-D8FB-45CF-B4BD-C6B76294C291"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model of two labels, of which one tells the other."""
    folder = tmp_path_factory.mktemp("labels")
    table = feature_cohort(folder / "features", 30, signal=20)
    table = table.assign(gene=table["diagnosis"].map({"neg": "wild", "pos": "<b>mutant"}))
    options = {"label": ["diagnosis", "gene"], "model": "linear-probe", "folds": 2, "seeds": 1}
    with without_reports():
        return slidemix.train(folder / "features", table, out=folder / "run", **options)


@pytest.fixture
def predict(run, tmp_path):
    def of_new_files(seed, **options):
        feature_cohort(tmp_path / "new", ids=["N0", LONG_ID], signal=20, seed=seed)
        return slidemix.predict(run, tmp_path / "new", pages=False, out=tmp_path / "predicted", **options).path

    return of_new_files


def saved(page):
    expect(page.locator("#saved")).to_have_text("Saved")


def test_no_label_stands_against_a_verdict_and_each_tab_keeps_its_reviewer(predict, visit):
    with slidemix.view(folder := predict(1)) as viewer:
        first, second = (visit(viewer.url + "#case=N0") for _ in range(2))
        for page, name in ((first, "A"), (second, "=B")):
            shown(page, "N0")
            page.fill("#reviewer", name)
        first.reload()
        shown(first, "N0")
        assert first.input_value("#reviewer") == "A"

        diagnosis, gene = first.locator("#labels select").all()
        diagnosis.focus()
        for _ in range(2):  # past neg, and not on to the next case
            first.keyboard.press("ArrowDown")
        gene.select_option("wild")
        saved(first)
        expect(first.locator("#verdicts [aria-pressed=true]")).to_have_text("Disagree")
        assert Reviews(folder).case_labels() == {"N0": {"diagnosis": "pos", "gene": "wild"}}

        second.click("#verdicts [value=agree]")
        saved(second)
        assert not Reviews(folder).case_labels() and Reviews(folder).disagreements()
        first.click("#verdicts [value=agree]")
        saved(first)
        assert Reviews(folder).case_labels() == {"N0": {"gene": "wild"}}

        row = first.locator("nav a", has_text=LONG_ID)
        assert row.evaluate("row => row.scrollHeight <= row.clientHeight && row.scrollWidth <= row.clientWidth")
        for page in (first, second):  # an open tab would go on asking the stopped viewer
            page.close()


def test_a_review_of_files_that_have_changed_says_so_until_it_is_given_again(predict, visit):
    with slidemix.view(folder := predict(1)) as viewer:
        page = visit(viewer.url + "#case=N0&row=0")
        shown(page, "N0")
        page.fill("#reviewer", "A")
        page.click("#verdicts [value=unusable]")
        for kind in ("blast", "=1+1"):
            page.fill("#type", kind)
            page.keyboard.press("Enter")
        expect(page.locator("#type-refused")).to_contain_text("“=1+1” was not saved")
        expect(page.locator("#type-saved")).to_have_text("Saved")
        assert [given.label for given in Reviews(folder).labels()] == ["blast"]

        predict(2)
        expect(page.locator("#verdict-notice")).to_contain_text("The case's files have changed since this review.")
        expect(page.locator("#reviews")).to_contain_text("blast; given before the case's files changed")
        page.fill("#note", "a note confirms nothing")
        saved(page)
        page.select_option("#judged", "outdated")
        expect(page.locator("nav b")).to_have_text(["N0"])
        book = pd.read_excel(
            BytesIO(page.request.get(viewer.url + "verdicts.xlsx").body()), index_col="id", engine="openpyxl"
        )
        assert book["files changed since"].dropna().to_dict() == {"N0": "yes"}

        page.click("#verdicts [value=unusable]")
        saved(page)
        expect(page.locator("#verdict-notice")).to_be_hidden()
        page.close()


def test_each_cross_validated_call_is_shown_with_the_threshold_that_made_it(tmp_path):
    cohorts = [
        (tmp_path / name, feature_cohort(tmp_path / name, 40, signal=2, seed=seed, prefix=name))
        for seed, name in enumerate("HL")
    ]
    run = slidemix.train(*cohorts[0], label="diagnosis", model="linear-probe", folds=2, seeds=1, out=tmp_path / "run")
    calibrated = slidemix.calibrate(run, *cohorts[1], positive="pos", sensitivity=0.9, out=tmp_path / "calibrated")
    cases = listed(calibrated)
    thresholds = cases["rules"].map(lambda rules: rules[0]["threshold"])
    assert (cases["confidence"] >= thresholds).all() and (cases["confidence"] < 0.5).any()
    assert thresholds[cases["called"] == "pos"].nunique() > 1
