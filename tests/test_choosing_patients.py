"""--where and --external give what a table that was cut by hand gives, in every command."""

import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import slidemix
from slidemix import SlidemixError
from slidemix.cli.printing import finish_with_report
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.sections.selection import selection_boxes, selection_methods
from slidemix.runs.results import PredictedCases
from slidemix.settings.commands import COMMANDS, options_of

from generated import QUICK, cell_cohort, feature_cohort, read_features, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")

PROBE = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 1}
DEFAULT = QUICK | {"label": "diagnosis", "clinical": "age", "epochs": 2, "folds": 2}
WHERE, EXTERNAL = "subtype!=Lobular", "site=Harbour,Hilltop"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Of 48 patients with two slides, 4 are lobular, 2 have no subtype, and 10 others have a slide from afar."""
    folder = tmp_path_factory.mktemp("chosen") / "features"
    table = feature_cohort(folder, 48, slides=2)
    number = table.index // 2
    table["subtype"] = np.select([number < 4, number < 6], ["Lobular", ""], "Ductal")
    table["site"] = np.select([number >= 43, number >= 38], ["Harbour", "Hilltop"], "Midtown")
    table["age"] = 30 + number * 7 % 41
    eligible = table[number >= 6]
    internal, external = eligible[eligible["site"] == "Midtown"], eligible[eligible["site"] != "Midtown"]
    return SimpleNamespace(folder=folder, table=table, eligible=eligible, internal=internal, external=external)


@pytest.fixture(scope="module", autouse=True)
def reports_only_when_asked_for():
    with pytest.MonkeyPatch.context() as patch:
        for step in ("presenting._explain_and_report", "delivery.write_report"):
            patch.setattr(f"slidemix.workflows.{step}", lambda *_, **__: None)
        yield


@pytest.fixture(scope="module")
def run(cohort):
    out = cohort.folder.parent / "run"
    return slidemix.train(cohort.folder, cohort.table, where=WHERE, external=EXTERNAL, out=out, **DEFAULT)


def models_of(run):
    return {path.name: path.read_bytes() for path in (run.path / "models").iterdir()}


def calls_of(results):
    return results.predictions.drop(columns="predicted_at", errors="ignore")


def patients_of(run):
    return {case.patient for case in run.record.cases}


def test_the_models_are_those_of_a_table_without_the_other_rows(cohort, run, tmp_path):
    for name in cohort.internal["slide"]:  # nor are the other files there
        shutil.copy(cohort.folder / f"{name}.h5", tmp_path)
    by_hand = slidemix.train(tmp_path, cohort.internal, out=tmp_path / "run", **DEFAULT)
    assert any("familiarity" in name for name in models_of(run))
    assert models_of(run) == models_of(by_hand)
    assert (run.record.calibrations, run.record.spec) == (by_hand.record.calibrations, by_hand.record.spec)
    assert_frame_equal(run.predictions, by_hand.predictions)
    assert by_hand.external is None

    predicted = slidemix.predict(by_hand, cohort.folder, table=cohort.external, out=tmp_path / "predicted", pages=False)
    assert len(predicted.predictions) == 10
    assert_frame_equal(calls_of(run.external), calls_of(predicted))
    assert run.external.metrics["targets"] == predicted.metrics["targets"]


def test_the_report_names_the_conditions_and_counts_those_left_out(run):
    cohort = ReportedCohort.load(run.path)
    assert [list(box.lines) for box in selection_boxes(cohort)] == [
        ["12 not eligible", f"Not {WHERE}: 8 inputs (4 patients)", f"No value for {WHERE}: 4 inputs (2 patients)"],
        ["20 set apart as the external cohort", f"{EXTERNAL}: 20 inputs (10 patients)"],
    ]
    page = slidemix.report(run).read_text()
    assert len(sentences := list(selection_methods(Report(cohort)))) == 2
    assert all(sentence in page for sentence in sentences)
    assert 0 < page.find(f"10 patients from 2 sites ({WHERE}; {EXTERNAL})") < page.find(f"from 1 site ({WHERE}),")
    assert "Of 96 inputs, 64 were used, 20 were external and 12 were skipped." in page


def test_the_console_gives_the_external_figures_first(run, capsys):
    finish_with_report(run)
    said = capsys.readouterr().out
    assert 0 < said.find("External: diagnosis") < said.find("Internal: diagnosis")


def test_a_package_names_the_columns_and_none_of_their_values(run, tmp_path):
    path = slidemix.package(run, out=tmp_path / "model.slidemix")
    with zipfile.ZipFile(path) as package:
        assert not [name for name in package.namelist() if "external" in name]
        content = b"".join(map(package.read, package.namelist()))
    assert not [word for word in (b"Lobular", b"Harbour", b"Hilltop", b'"P47') if word in content]
    assert b"patients who were chosen by subtype" in content


def test_a_patient_on_both_sides_and_a_copy_under_another_name_are_not_trained_on(cohort, tmp_path):
    folder, table = shutil.copytree(cohort.folder, tmp_path / "f"), cohort.table.copy()
    table["origin"] = np.where((table["site"] != "Midtown") | (table["slide"] == "P10-1"), "referred", "own")
    write_bag(folder / "P11-0.h5", read_features(folder / "P47-0.h5"))
    run = slidemix.train(folder, table, external="origin=referred", out=tmp_path / "run", **PROBE)
    assert patients_of(run) == {f"P{number:02}" for number in range(38)} - {"P10", "P11"}
    assert set(run.external.predictions["id"]) == {"P10", *cohort.external["patient"]}
    assert {"P10-0", "P10-1"} <= set(run.external.inputs.query("status == 'used'")["id"])


def test_an_atlas_that_was_fitted_on_external_patients_is_refused(cohort, tmp_path):
    def refusals(atlas):
        options = {"atlas": atlas, "exclude_clusters": "1", "external": EXTERNAL}
        return slidemix.check(cohort.folder, cohort.table, **options, **PROBE).refusals

    for name in cohort.table["slide"][:12]:
        write_bag(tmp_path / "f" / f"{name}.h5", read_features(cohort.folder / f"{name}.h5"))
    clean = slidemix.explore(tmp_path / "f", clusters=3, out=tmp_path / "clean").path
    assert not refusals(clean)
    write_bag(tmp_path / "f" / "renamed.h5", read_features(cohort.folder / "P47-1.h5"))
    [refusal] = refusals(slidemix.explore(tmp_path / "f", clusters=3, out=tmp_path / "leaky").path)
    assert "was fitted on patients of --external: P47." in refusal
    (clean / "seen.json").unlink()  # as in an atlas of 0.2.0
    assert "does not say whom" in refusals(clean)[0]


def test_a_base_that_has_seen_external_patients_is_refused(cohort, tmp_path):
    options = QUICK | {"label": "diagnosis", "model": "abmil", "epochs": 1, "folds": 2}
    base = slidemix.train(cohort.folder, cohort.table, where="site=Hilltop,Harbour", out=tmp_path / "base", **options)
    with pytest.raises(SlidemixError, match="base has seen patients of --external: P38"):
        slidemix.tune(cohort.folder, cohort.table, base=base.path, external=EXTERNAL, out=tmp_path / "tuned", **options)


def test_other_conditions_replace_results_only_with_overwrite(cohort, tmp_path):
    table = cohort.table.drop_duplicates("patient").query("patient < 'P14' or site != 'Midtown'")

    def train(**options):
        return slidemix.train(cohort.folder, table, out=tmp_path, **PROBE, **options)

    first = calls_of(train(external=EXTERNAL).external)
    times = [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("models/*-m0.*"))]
    shutil.rmtree(tmp_path / "external")  # as if it had been stopped after the training
    assert_frame_equal(calls_of(train(external=EXTERNAL).external), first)
    assert times and times == [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("models/*-m0.*"))]
    for other in ({"external": "site=Harbour"}, {"where": "site=Midtown"}, {"external": EXTERNAL, "where": WHERE}, {}):
        with pytest.raises(SlidemixError, match="--overwrite"):
            train(**other)
    assert_frame_equal(calls_of(slidemix.load(tmp_path).external), first)
    assert len(train(external="site=Harbour", overwrite=True).external.predictions) == 5
    assert train(overwrite=True).external is None
    assert not (tmp_path / "external").exists()


def test_the_external_cohort_moves_with_its_run(run, tmp_path):
    moved = slidemix.load(shutil.copytree(run.path, tmp_path / "moved"))
    assert PredictedCases.load(moved.external.path).run == moved.path


def test_no_other_patient_is_predicted_into_the_external_cohort(cohort, run):
    with pytest.raises(SlidemixError, match="is for the patients whom that run's --external set apart"):
        slidemix.predict(run, cohort.folder, table=cohort.table, out=run.path / "external", overwrite=True)
    assert set(run.external.predictions["id"]) == set(cohort.external["patient"])


def test_check_counts_the_external_cohort_and_refuses_its_rows_before_any_training(cohort):
    checked = slidemix.check(cohort.folder, cohort.table, where=WHERE, external=EXTERNAL, **PROBE)
    assert not checked.refusals
    assert "Set apart by --external: 10 patients." in str(checked)
    table = cohort.table.assign(diagnosis=cohort.table["diagnosis"].mask(cohort.table["patient"] == "P47", "poss"))
    [refusal] = slidemix.check(cohort.folder, table, external=EXTERNAL, **PROBE).refusals
    assert "In the cohort of --external" in refusal and "'poss'" in refusal
    [refusal] = slidemix.check(cohort.folder, table, external=["site=Harbour", "site=Hilltop"], **PROBE).refusals
    assert "Give --external once" in refusal


def test_a_condition_may_name_a_column_of_a_clinical_table(cohort, tmp_path):
    cohort.table.drop_duplicates("patient")[["patient", "subtype", "age"]].to_csv(tmp_path / "c.csv", index=False)
    table, options = cohort.table.drop(columns=["subtype", "age"]), {"clinical_table": tmp_path / "c.csv"}
    checked = slidemix.check(cohort.folder, table, where=WHERE, **options, **PROBE)
    assert not checked.refusals
    assert {status.id for status in checked.statuses if status.status == "used"} == set(cohort.eligible["slide"])


def test_each_command_that_takes_a_table_takes_where_and_those_that_make_one_run_take_external():
    def taking(setting):
        return {command for command in COMMANDS if setting in (name for name, _, _ in options_of(command))}

    assert taking("where") == set(COMMANDS) - {"report", "view", "verify", "build_model"}
    assert taking("external") == {"check", "train", "run", "tune"}


@pytest.mark.parametrize("command", ["predict", "explain", "calibrate", "explore", "screen", "compare", "tune"])
def test_every_command_uses_only_the_chosen_rows(command, cohort, run, tmp_path):
    patients = {"predict": 6, "explain": 6, "calibrate": 28}.get(command, 16)
    table = feature_cohort(folder := tmp_path / "new", patients, seed=1, prefix="N")
    table = table.assign(age=40 + table.index, subtype=np.where(table.index < 4, "Lobular", "Ductal"))
    inputs = [run, folder] if command in ("predict", "explain", "calibrate") else [folder]
    options = {
        "explore": {"clusters": 3},
        "screen": {"label": "diagnosis", "folds": 2},
        "compare": PROBE | {"model": ["linear-probe", "mean"], "epochs": 1},
        "tune": QUICK | {"label": "diagnosis", "model": "abmil", "epochs": 1, "folds": 2},
    }.get(command, {})
    getattr(slidemix, command)(*inputs, table=table, where=WHERE, out=tmp_path / "out", **options)
    listings = list((tmp_path / "out").rglob("inputs.csv"))
    assert listings
    for listing in map(pd.read_csv, listings):
        assert list(listing.query("status == 'used'")["id"].sort_values()) == list(table["slide"][4:])
        assert set(listing.query("status != 'used'")["reason"]) == {f"it does not meet --where {WHERE}"}


def test_a_condition_with_no_table_to_choose_from_is_refused(cohort, run, tmp_path):
    for call in (
        lambda **options: slidemix.predict(run, cohort.folder, **options),
        lambda **options: slidemix.explain(run, **options),
        lambda **options: slidemix.explore(cohort.folder, **options),
        lambda **options: slidemix.embed(cohort.folder, **options),
        lambda **options: slidemix.compare(run, run.external, **options),
    ):
        with pytest.raises(SlidemixError, match=r"\bwhere\b"):
            call(where=WHERE, out=tmp_path / "out")


def test_one_folder_of_predictions_does_not_mix_conditions(cohort, run, tmp_path):
    slidemix.predict(run, cohort.folder, table=cohort.table, where="site=Harbour", out=tmp_path, pages=False)
    with pytest.raises(SlidemixError, match="made with --where site=Harbour"):
        slidemix.predict(run, cohort.folder, table=cohort.table, where="site!=Harbour", out=tmp_path)


def test_only_chosen_images_are_embedded_and_external_ones_once(tiny, tmp_path):
    table = cell_cohort(tmp_path / "cells", 14).assign(year=[2019] * 2 + [2020] * 10 + [2021] * 2)
    slidemix.embed(tmp_path / "cells", table=table, where="year>2020", out=tmp_path / "f", **tiny)
    assert {path.stem for path in tmp_path.glob("f/*.h5")} == set(table["patient"][12:])
    chosen = {"where": "year>2019", "external": "year>2020"}
    run = slidemix.run(tmp_path / "cells", table, out=tmp_path / "run", **chosen, **PROBE, **tiny)
    assert {path.stem for path in run.path.glob("features/*.h5")} == set(table["patient"][2:])
    assert patients_of(run) == set(table["patient"][2:12])
    assert set(run.external.predictions["id"]) == set(table["patient"][12:])
    copies = run.path.glob("external/features/*.h5")
    assert all(path.samefile(run.path / "features" / path.name) for path in copies)
