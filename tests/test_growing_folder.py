"""`predict` into a folder that holds predictions already."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import slidemix
from slidemix import SlidemixError
from slidemix.inference.months import months_of
from slidemix.io.features.reading import read_file
from slidemix.io.output import CASE_LOG
from slidemix.runs.reviews import REVIEWS, Review

from generated import cell, feature_cohort, slide_cohort, write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")
APRIL = "2026-04-06T09:00:00+00:00"


def log_of(out):
    return pd.read_csv(out / "prediction_log.csv", dtype=str)


def undated(results):
    return results.predictions.drop(columns="predicted_at")


@pytest.fixture
def predict(features, tmp_path):
    """Predict with no report, unless the test asks for one."""

    def call(input="in", out="out", report=False, **options):
        with nullcontext() if report else without_reports():
            return slidemix.predict(features.run, tmp_path / input, out=tmp_path / out, **options)

    return call


def test_new_and_changed_cases_are_added_and_the_others_stay(predict, features, tmp_path, clock):
    feature_cohort(tmp_path / "in", 4, seed=7, prefix="N")
    out = predict().path
    lines, log = ((out / name).read_text().splitlines() for name in ("predictions.csv", "prediction_log.csv"))
    page = (out / "case-pages" / "N00.html").stat()
    clock.now = APRIL
    (tmp_path / "in" / "N00.h5").rename(tmp_path / "archived.h5")
    (tmp_path / "in" / "N01.h5").touch()
    write_bag(tmp_path / "in" / "N02.h5", np.full((5, 8), 0.5))
    (tmp_path / "in" / "N03.h5").write_text("torn")
    write_bag(tmp_path / "in" / "N04.h5", np.ones((5, 8)))
    results = predict(report=True)
    assert (out / "predictions.csv").read_text().splitlines()[:3] == lines[:3]
    assert list(results.predictions["id"]) == ["N00", "N01", "N02", "N04"] and list(results.failed["id"]) == ["N03"]
    assert set(results.predictions["model"]) == {features.run.record.fingerprint[:8]}
    assert (out / "prediction_log.csv").read_text().splitlines()[:5] == log
    added = log_of(out)[4:][["id", "change", "predicted_at"]].to_numpy().tolist()
    assert added == [["N02", "changed", APRIL], ["N04", "new", APRIL]]
    assert sorted(path.stem for path in out.glob("case-pages/*.html")) == list(results.predictions["id"])
    assert (out / "case-pages" / "N00.html").stat().st_mtime_ns == page.st_mtime_ns
    assert list(predict(overwrite=True).predictions["id"]) == ["N01", "N02", "N04"]
    assert (out / "prediction_log.csv").read_text().splitlines()[:5] == log


def test_a_second_slide_and_later_labels_give_what_one_command_would(predict, tmp_path, clock):
    table = feature_cohort(tmp_path / "all", 6, slides=2, seed=7, prefix="N")
    first, second = (table[table["slide"].str.endswith(end)] for end in "01")
    for week, rows in (("first", first), ("second", second[:4])):
        (tmp_path / week).mkdir()
        for name in rows["slide"]:
            shutil.copy(tmp_path / "all" / f"{name}.h5", tmp_path / week)
        results = predict(week, table=rows.assign(diagnosis=""))
        clock.now = APRIL
    assert results.metrics is None and list(log_of(results.path)["change"]) == ["new"] * 6 + ["changed"] * 4
    grown = predict("second", table=table, report=True)
    whole = predict("all", "whole", table=pd.concat([first, second[:4]]), pages=False)
    pd.testing.assert_frame_equal(undated(grown), undated(whole), atol=1e-6)
    assert grown.metrics["targets"]["diagnosis"]["cases"] == 6 and len(log_of(grown.path)) == 10
    pd.testing.assert_frame_equal(grown.predictions, predict("second").predictions)  # no table forgets nothing


def test_labels_after_archiving_and_a_folder_whose_only_case_is_withdrawn(predict, features, tmp_path, cli):
    table = feature_cohort(tmp_path / "in", 1, seed=7, prefix="N")
    predict()
    (tmp_path / "in" / "N00.h5").unlink()
    assert list(predict(table=table, report=True).predictions["label"]) == ["neg"]
    (tmp_path / "in" / "N00.h5").write_text("torn")
    status, said = cli("predict", features.run.path, tmp_path / "in", "--out", tmp_path / "out")
    assert status == 3 and "withdrawn" in said and not (tmp_path / "out" / "metrics.json").exists()


def test_a_file_that_the_table_gives_to_another_patient_leaves_the_first(predict, tmp_path):
    table = feature_cohort(tmp_path / "in", 3, seed=7, prefix="N").assign(diagnosis="")
    predict(table=table.assign(patient=["Q", "S", "R"]))
    joined = table.assign(patient=["Q", "Q", "R"])
    pd.testing.assert_frame_equal(predict(table=joined).predictions, predict(out="whole", table=joined).predictions)


def test_a_second_file_whose_first_has_left_is_flagged_and_a_namesake_refused(predict, tmp_path):
    table = feature_cohort(tmp_path / "in", 1, slides=2, seed=7, prefix="N")
    predict(table=table[:1])
    (tmp_path / "in" / "N00-0.h5").unlink()
    assert "N00-0 is gone" in predict(table=table, report=True).predictions["doubts"].item()
    write_bag(tmp_path / "other" / "N00-1.h5", np.ones((5, 8)))
    with pytest.raises(SlidemixError, match="has its id and other content"):
        predict("other")


def test_a_renamed_file_is_one_case_and_a_damaged_namesake_withdraws_none(predict, tmp_path):
    feature_cohort(tmp_path / "in", 2, seed=7, prefix="N")
    predict()
    (tmp_path / "in" / "N00.h5").rename(tmp_path / "in" / "M00.h5")
    shutil.copy(tmp_path / "in" / "N01.h5", tmp_path / "in" / "copy.h5")
    assert list(predict().predictions["id"]) == ["copy", "M00", "N01"]
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "N01.h5").write_text("torn")
    results = predict("other")
    assert list(results.predictions["id"]) == ["copy", "M00", "N01"] and list(results.failed["id"]) == ["N01"]


def test_sources_and_clinical_values_that_come_change_and_leave(tmp_path, capsys):
    def cohort(name, patients, seed, **ids):
        feature_cohort(tmp_path / name / "stain", patients, seed=seed + 1, **ids)
        table = feature_cohort(tmp_path / name / "main", patients, seed=seed, **ids)
        return table.assign(age=np.random.default_rng(seed).integers(30, 80, patients))

    def predict(out="out", **options):
        source = {"stain": tmp_path / "new" / "stain"}
        return slidemix.predict(
            run, tmp_path / "new" / "main", table=table, source=source, out=tmp_path / out, **options
        )

    old = {"source": {"stain": tmp_path / "old" / "stain"}, "clinical": "age"}
    old |= {"model": "linear-probe", "folds": 2, "seeds": 1}
    table = cohort("old", 18, 0)
    with without_reports():
        run = slidemix.train(tmp_path / "old" / "main", table, label="diagnosis", out=tmp_path / "run", **old)
    table = cohort("new", 4, 5, ids=["007", "NA", "null", "1e3"])
    late = (tmp_path / "new" / "stain" / "007.h5").rename(tmp_path / "007.h5")
    predict()
    late.rename(tmp_path / "new" / "stain" / "007.h5")
    table.loc[1, "age"] += 9
    whole = predict("whole", pages=False).predictions
    (tmp_path / "new" / "stain" / "null.h5").unlink()
    (tmp_path / "new" / "main" / "1e3.h5").unlink()
    table.loc[3, "age"] += 9
    pd.testing.assert_frame_equal((grown := predict()).predictions[list(whole)], whole, atol=1e-6)
    assert list(pd.read_csv(grown.path / "prediction_log.csv", keep_default_na=False)["id"][4:]) == ["007", "NA"]
    assert "clinical values of 1e3 have changed" in "".join(capsys.readouterr())


def test_a_slide_that_has_left_still_counts_with_its_patients_next(slides, tmp_path, no_reports):
    table = slide_cohort(tmp_path / "all", 2, seed=1).assign(patient="P", diagnosis="pos")
    for name in table["slide"]:
        arrived = shutil.copy(tmp_path / "all" / f"{name}.tiff", tmp_path / f"{name}.tiff")
        grown = slidemix.predict(slides.run, arrived, table=table, out=tmp_path / "out", pages=False)
        arrived.unlink()
    whole = slidemix.predict(slides.run, tmp_path / "all", table=table, out=tmp_path / "whole", pages=False)
    pd.testing.assert_frame_equal(grown.predictions, whole.predictions, atol=1e-3)
    assert list(log_of(grown.path)["files"]) == ["s1-0", "s1-0;s1-1"]


STEPS = ["write_case_pages", "add_instance_rows", "extend_prediction_log", "write_tables", "write_report"]


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_any_step_loses_and_repeats_nothing(predict, tmp_path, monkeypatch, step):
    def killed(*_):
        with (tmp_path / "out" / CASE_LOG).open("ab") as log:
            log.write(b'{"cases":[{"ca')
        raise KeyboardInterrupt

    feature_cohort(tmp_path / "in", 2, seed=7, prefix="N")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(f"slidemix.workflows.delivery.{step}", killed)
        predict()
    write_bag(tmp_path / "in" / "N02.h5", np.ones((5, 8)))
    results = predict(report=True)
    assert list(log_of(results.path)["id"]) == list(results.predictions["id"]) == ["N00", "N01", "N02"]
    assert len(list(results.path.glob("case-pages/*.html"))) == 3


def test_a_folder_without_a_log_is_added_to(predict, tmp_path, clock):
    """0.2.0 wrote no log, and no dates."""
    table = feature_cohort(tmp_path / "in", 3, seed=7, prefix="N")
    earlier = predict(table=table[:2])
    before = earlier.predictions.drop(columns=["predicted_at", "model"])
    before.to_csv(earlier.path / "predictions.csv", index=False)
    (earlier.path / CASE_LOG).unlink()
    (earlier.path / "prediction_log.csv").write_text("a user's notes")
    results = predict(table=table, report=True)
    pd.testing.assert_frame_equal(results.predictions[list(before)][:2], before)
    assert list(log_of(results.path)["id"]) == ["N00", "N01", "N02"]
    assert (results.path / "prediction_log-yours-1.csv").read_text() == "a user's notes"


def test_slides_whose_tissue_an_earlier_version_found_keep_their_calls(
    slides, tmp_path, monkeypatch, clock, no_reports
):
    slide_cohort(tmp_path / "in", 2, seed=1)
    with monkeypatch.context() as patched:
        patched.setattr("slidemix.extraction.embedder.RULE", 2)
        out = slidemix.predict(slides.run, tmp_path / "in", out=tmp_path / "out", pages=False).path
    (out / CASE_LOG).unlink()
    clock.now, features = APRIL, (out / "features" / "s1-0.h5").read_bytes()
    slide_cohort(tmp_path / "again", 2, seed=2)
    (tmp_path / "again" / "s2-1.tiff").replace(tmp_path / "in" / "s1-1.tiff")
    slidemix.predict(slides.run, tmp_path / "in", out=out, pages=False)
    assert list(log_of(out)["id"]) == ["s1-0", "s1-1", "s1-1"]
    assert (out / "features" / "s1-0.h5").read_bytes() == features


def test_the_types_of_cells_grow_as_one_command_would_write_them(tiny, tmp_path, monkeypatch):
    def smear(folder, seed):
        for i in range(6):
            (folder / ("odd" if i < 2 else "usual")).mkdir(parents=True, exist_ok=True)
            cell(10 * seed + i, abnormal=i < 2).save(folder / ("odd" if i < 2 else "usual") / f"{i}.png")

    def killed(draft, folder):
        with (folder / "instance_predictions.csv").open("a") as file:
            file.write("N2,odd/0.png,,odd,1.0\nN1")
        raise KeyboardInterrupt

    for seed in range(6):
        smear(tmp_path / "old" / f"P{seed}", seed)
    with without_reports():
        run = slidemix.run(tmp_path / "old", instance_labels="folders", folds=2, out=tmp_path / "run", **tiny)
    smear(tmp_path / "in" / "N1", 11)
    slidemix.predict(run, tmp_path / "in", out=tmp_path / "out")
    smear(tmp_path / "in" / "N2", 12)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("slidemix.workflows.delivery.add_instance_rows", killed)
        slidemix.predict(run, tmp_path / "in", out=tmp_path / "out")
    (tmp_path / "in" / "N1" / "usual" / "5.png").unlink()
    grown, whole = (slidemix.predict(run, tmp_path / "in", out=tmp_path / out) for out in ("out", "whole"))
    for name in ("differential", "instance_predictions"):
        ours = getattr(grown, name).sort_values("id", kind="stable", ignore_index=True)
        pd.testing.assert_frame_equal(ours, getattr(whole, name), atol=2e-3)
    assert json.loads((grown.path / "instance_metrics.json").read_text())["instances"] == {"N1": 5, "N2": 6}


@pytest.mark.figures
def test_the_months_show_a_new_scanner_and_nothing_before_it(predict, features, tmp_path, clock):
    for month in range(1, 6):
        table = feature_cohort(tmp_path / f"m{month}", 14, seed=20 + month, prefix=f"M{month}-")
        for path in (tmp_path / f"m{month}").iterdir() if month >= 4 else ():
            write_bag(path, read_file(path)[1] + 1.5)
        clock.now = f"2026-0{month}-10T09:00:00+00:00"
        results = predict(f"m{month}", table=table if month < 5 else None, pages=False)
    review = Review(id="M5-00", reviewer="A", labels={"diagnosis": results.predictions["predicted"].iloc[-14]})
    (results.path / REVIEWS).write_text(review.model_dump_json() + "\n")
    months = months_of(results.path, features.run.record)
    assert [bool(month.from_earlier and month.from_earlier.shifted) for month in months] == [0, 0, 0, 1, 0]
    assert [month.from_training.shifted for month in months] == [0, 0, 0, 1, 1]
    rows = results.predictions.groupby(results.predictions["predicted_at"].str[:7])
    assert [month.flagged.value for month in months] == pytest.approx(list(rows["unfamiliar"].mean()))
    right = [(of_month["label"] == of_month["predicted"]).mean() for _, of_month in rows][:4]
    assert [month.scores["diagnosis"].figure.value for month in months] == pytest.approx([*right, 1])
    assert months[4].scores["diagnosis"].diagnosed == months[4].scores["diagnosis"].reviewed == 1
    page = slidemix.report(results).read_text()
    assert page.count("have shifted from those of the months before") == 1 and "The cases of 2026-04" in page
    assert (results.path / "figures" / "months.svg").exists()
