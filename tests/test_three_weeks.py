"""The tutorial's three weeks: train, receive patients while watching, review, kill and restart, retrain, and read."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pandas as pd
import pytest
from playwright.sync_api import expect

import slidemix
from slidemix.io.features.reading import read_header
from slidemix.runs.reviews import Reviews

from generated import cell, cell_cohort

PATIENCE = 120  # seconds, for a busy machine
expect.set_options(timeout=30_000)


@pytest.fixture(params=["generated", "apl"])
def cohort(request, tmp_path, monkeypatch):
    """The table of the patients in the folder `later`, of whom the last three are to arrive."""
    monkeypatch.chdir(tmp_path)
    if request.param == "generated":
        return cell_cohort(Path("later"), 11)
    apl = request.getfixturevalue("data") / "apl"
    table = pd.read_csv(apl / "labels.csv")[["patient", "diagnosis"]][:33]
    for patient in table["patient"]:
        shutil.copytree(apl / "cells" / patient, Path("later", patient))
    return table


def until(is_done):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def arrive(patient):
    Path("later", patient).rename(Path("inbox", patient))


def has_page(patient):
    return any(page.stem.endswith(patient[-2:]) for page in Path("diagnoses/case-pages").glob("*.html"))


def give_label(page, patient, label):
    page.fill("#reviewer", "Reviewer A")
    page.locator("nav a").filter(has=page.get_by_text(patient, exact=True)).click()
    expect(page.locator("body:not([aria-busy]) #case-id")).to_have_text(patient)
    page.select_option("#labels select", label)
    expect(page.locator("#saved")).to_have_text("Saved")


def test_three_weeks(cohort, tiny, cli, process, visit, no_figures):
    truth = cohort.set_index("patient")["diagnosis"]
    *earlier, first, second, third = truth.index
    mislabelled, [wrong] = earlier[1], set(truth) - {truth[earlier[1]]}
    truth[earlier].mask(truth[earlier].index == mislabelled, wrong).to_csv("patients.csv")
    table = Path("patients.csv").read_bytes()
    Path("smears").mkdir()
    for patient in earlier:
        Path("later", patient).rename(Path("smears", patient))
    study = "smears", "patients.csv", "--label", "diagnosis", "--model", "linear-probe"
    encoder = "--encoder", tiny["encoder"], "--weights", tiny["weights"]
    assert cli("run", *study, *encoder, "--folds", 3, "--seeds", 1, "--out", "week1")[0] == 0

    # Week 2.
    Path("inbox").mkdir()
    arrive(first)
    watch = process("predict", "week1", "inbox", "--out", "diagnoses", "--watch", "--settle", 0.2)
    until(lambda: has_page(first) or watch.poll() is not None)
    assert watch.poll() is None, watch.stdout.read()
    with slidemix.view("diagnoses") as viewer:
        page = visit(viewer.url)
        expect(page.locator("nav a")).to_have_count(1)
        arrive(second)
        expect(page.locator("nav a")).to_have_count(2)
        give_label(page, second, truth[second])
        watch.kill()
        watch.wait()
        before = pd.read_csv("diagnoses/predictions.csv")
        arrive(third)
        with ThreadPoolExecutor() as threads:
            options = {"watch": True, "settle": 0.2, "stop": (stop := Event())}
            again = threads.submit(slidemix.predict, "week1", "inbox", out="diagnoses", **options)
            try:
                expect(page.locator("nav a")).to_have_count(3)
            finally:
                stop.set()
        page.close()
    diagnoses = again.result().predictions.set_index("id")
    assert list(pd.read_csv("diagnoses/prediction_log.csv")["id"]) == [first, second, third]
    pd.testing.assert_frame_equal(pd.read_csv("diagnoses/predictions.csv")[:2], before)
    with slidemix.view("week1") as viewer:
        give_label(page := visit(viewer.url), mislabelled, truth[mislabelled])
        page.close()
    assert [Reviews(Path(folder)).history[-1].was for folder in ("week1", "diagnoses")] == [
        {"diagnosis": wrong},
        {"diagnosis": ""},
    ]

    # Week 3. One new patient has a row in the table, one a review, and one neither. One smear has gained a cell.
    shutil.copytree("inbox", "smears", dirs_exist_ok=True)
    cell(0).save(Path("smears", earlier[0], "more.png"))
    Path("patients.csv").write_bytes(table := table + f"{first},{truth[first]}\n".encode())
    following = "--previous", "week1", "--corrections", "week1", "--corrections", "diagnoses"
    status, checked = cli("check", *study, *following)
    assert status == 0 and f"{mislabelled} ({wrong} to {truth[mislabelled]})" in checked
    status, said = cli("run", *study, *following, "--out", "week3")
    assert status == 0 and f"Embedding 1 of {len(earlier) + 2} inputs" in said
    assert Path("patients.csv").read_bytes() == table

    week3 = slidemix.load("week3")
    then, now = slidemix.load("week1").predictions.set_index("id"), week3.predictions.set_index("id")
    assert now["label"].to_dict() == truth.drop(third).to_dict() and now["fold"][then.index].equals(then["fold"])
    calls = pd.concat([then["predicted"], diagnoses["predicted"]])[now.index]
    assert list(week3.changed_calls["id"]) == list(now.index[calls != now["predicted"]])

    report = visit((week3.path / "report.html").as_uri())
    expect(report.get_by_role("heading", name="What changed")).to_be_visible()
    for text in (f"On {len(now)} patients whom neither trained on", "Under the original labels"):
        expect(report.locator("body")).to_contain_text(text)
    supplement = visit((week3.path / "supplement.html").as_uri())
    for patient, outcome in ((mislabelled, "corrected by review"), (second, "given by review")):
        expect(supplement.locator("tr", has_text=outcome)).to_contain_text(patient)

    for folder in ("week1", "diagnoses", "inbox"):  # the new run stands alone, and knows where its pictures are
        shutil.rmtree(folder)
    origins = {read_header(file.path).origin.path for file in week3.record.files.values()}
    assert origins == {str(Path("smears", patient).absolute()) for patient in now.index}
