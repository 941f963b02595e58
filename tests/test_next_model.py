"""--previous and --corrections, on generated features."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import slidemix
from slidemix import SlidemixError
from slidemix.cohort.corrections import Proposal, settle
from slidemix.core.execution.config import MachineConfig
from slidemix.runs.changes import Changes
from slidemix.runs.reviews import REVIEWS, TYPE, Review
from slidemix.runs.run import SavedRun
from slidemix.tasks.classification import Classification
from slidemix.training.succession.beside import PreviousModel
from slidemix.training.succession.changes import paired_figures
from slidemix.viewer.listed import cases_of_run

from generated import feature_cohort, read_features, study_of_features, write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

PROBE = {"label": "diagnosis", "model": "linear-probe"}
FORMATS = Path(__file__).parent / "formats"


def review(folder, id, reviewer, label=None, column="diagnosis", **fields):
    line = Review(id=id, reviewer=reviewer, labels={column: label} if label else {}, **fields)
    with (Path(folder) / REVIEWS).open("a") as file:
        file.write(line.model_dump_json() + "\n")


def outcomes(run):
    return {row.id: (row.original, row.label, row.outcome) for row in run.label_changes.itertuples()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on the first 36 of 48 patients, and its predictions for all of them."""
    folder = tmp_path_factory.mktemp("weeks")
    table = feature_cohort(folder / "features", 48).drop(columns="fold")
    with without_reports():
        run = slidemix.train(folder / "features", table[:36], out=folder / "first", folds=3, seeds=2, **PROBE)
        predicted = slidemix.predict(run, folder / "features", out=folder / "new", pages=False)
    return SimpleNamespace(features=folder / "features", table=table, run=run, predicted=predicted)


@pytest.fixture
def new(first, tmp_path):
    """A copy of the first run's predictions for everyone, to be reviewed."""
    return replace(first.predicted, path=shutil.copytree(first.predicted.path, tmp_path / "new"))


@pytest.fixture
def reviewed(first, tmp_path):
    return shutil.copytree(first.run.path, tmp_path / "first")


def test_the_same_cohort_gives_the_same_model(first, tmp_path):
    run = slidemix.train(first.features, first.table[:36], previous=first.run, out=tmp_path, **PROBE)
    pd.testing.assert_frame_equal(run.predictions, first.run.predictions)
    changes = Changes.load(run.path).previous
    assert changes.beside[0].figures[0].difference.value == 0 and not changes.settings
    assert run.changed_calls.empty and run.label_changes.empty


def test_reviews_are_applied_listed_and_remembered(first, reviewed, new, tmp_path, cli):
    table, file = first.table[:46].copy(), tmp_path / "labels.csv"
    review(reviewed, "P00", "=A", "pos")
    review(reviewed, "P01", "A", "neg"), review(reviewed, "P01", "B", "pos")
    review(reviewed, "P02", "A", "pos", verdict="disagree"), review(reviewed, "P02", "B", verdict="agree")
    review(reviewed, "P03", "A", "pos")
    review(reviewed, "P04", "A", "pos"), review(reviewed, "P04", "A")  # taken back
    review(reviewed, "P07", "A", "neg", was={"diagnosis": ""})  # the folder has been given a label since
    review(reviewed, "P05", "A", "2", column="grade")
    review(new, "P40", "A", "pos")  # the table has had its diagnosis since
    review(new, "P47", "A", "pos")  # the table has no row
    table.loc[6, "diagnosis"] = "pos"
    table.to_csv(file, index=False)
    before = file.read_bytes()
    arguments = first.features, file, "--label", "diagnosis", "--model", "linear-probe", "--previous", reviewed
    arguments += "--corrections", reviewed, "--corrections", new.path
    _, checked = cli("check", *arguments)
    status, said = cli("train", *arguments, "--out", tmp_path / "second")
    assert status == 0 and file.read_bytes() == before
    for text in (checked, said):
        assert "P00 (neg to pos)" in text and "reviewers disagree: P01 (A: neg; B: pos), P02" in text
    assert "36 patients are in the previous run, and 11 others are new" in checked

    second = slidemix.load(tmp_path / "second")
    assert outcomes(second) == {
        "P00": ("neg", "pos", "corrected by review"),
        "P01": ("pos", "pos", "reviewers disagree"),
        "P02": ("neg", "neg", "reviewers disagree"),
        "P05": ("", "", "this run does not learn that label"),
        "P06": ("neg", "pos", "changed in the table"),
        "P07": ("pos", "pos", "the table has changed since the review"),
        "P40": ("neg", "neg", "the table has changed since the review"),
        "P47": ("", "pos", "given by review"),
    }
    assert "'=A: pos" in (second.path / "label_changes.csv").read_text()
    now, then = second.predictions.set_index("id"), first.run.predictions.set_index("id")
    assert now["fold"][then.index].equals(then["fold"]) and now["label"]["P00"] == "pos"

    # Both models and both sets of labels, against scikit-learn.
    original, changes = first.table.set_index("slide")["diagnosis"][:46], Changes.load(second.path)
    earlier_calls = pd.concat([then["predicted"], new.predictions.set_index("id")["predicted"][now.index[36:]]])
    [beside] = changes.previous.beside
    for pair, labels in ((beside.figures[1], now["label"]), (beside.under_originals[1], original)):
        expected = [balanced_accuracy_score(labels, calls[labels.index]) for calls in (earlier_calls, now["predicted"])]
        assert [pair.first.value, pair.second.value] == pytest.approx(expected)
    assert changes.under_originals[1].second.value == pytest.approx(expected[1])
    assert list(second.changed_calls["id"]) == list(now.index[now["predicted"] != earlier_calls])

    shared = slidemix.load(slidemix.package(second, out=tmp_path / "second.slidemix", earlier_unsent=True))
    assert "Under the original labels" in shared.metrics["cautions"][-1] and "P00" not in shared._repr_html_()

    # A week later the table has taken up one review, and the folders are not given again.
    table.loc[0, "diagnosis"] = "pos"
    with without_reports():
        third = slidemix.train(first.features, table, previous=second, out=tmp_path / "third", **PROBE)
    expected = outcomes(second) | {"P00": ("neg", "pos", "changed in the table")}
    assert outcomes(third) == {id: row for id, row in expected.items() if id not in ("P07", "P40")}
    assert Changes.load(third.path).under_originals == changes.under_originals


def following(first, table, out, **options):
    return slidemix.train(options.pop("features", first.features), table, out=out, **PROBE | options)


def test_a_package_that_gives_a_patient_away_beside_an_earlier_one_is_refused(first, tmp_path, cli, no_reports):
    def centre(run, **options):
        path = slidemix.package(run, out=tmp_path / f"{run.path.name}.slidemix", **options)
        return slidemix.load(path).detectors[0].centre

    second = following(first, first.table[:37], tmp_path / "second", previous=first.run)
    guess = 37 * centre(second, earlier_unsent=True) - 36 * centre(first.run)
    assert np.corrcoef(guess, read_features(first.features / "P36.h5").mean(0))[0, 1] > 0.9
    # The third run is the second again, and so is as near to the first.
    third = following(first, first.table[:37], tmp_path / "third", previous=second)
    for run in (second, third):
        with pytest.raises(SlidemixError, match="differs from first by so few"):
            centre(run)
    assert cli("package", third.path, "--out", tmp_path / "third.slidemix", "--earlier-unsent")[0] == 0
    with pytest.raises(SlidemixError, match="differs from first"):
        slidemix.calibrate(third, first.features, first.table[37:], out=tmp_path / "calibrated")
    slidemix.calibrate(tmp_path / "third.slidemix", first.features, first.table[37:], out=tmp_path / "calibrated")

    table = feature_cohort(tmp_path / "more", 76).drop(columns="fold")
    grown = following(first, table, tmp_path / "grown", previous=third, features=tmp_path / "more")
    centre(grown)
    table.loc[0, "diagnosis"] = "pos"
    with pytest.raises(SlidemixError, match="differs from grown by so few"):
        centre(following(first, table, tmp_path / "corrected", previous=grown, features=tmp_path / "more"))


def test_reviews_outlive_their_folder_and_add_no_class(first, new, tmp_path):
    review(new, "P47", "A", "pos", time="1"), review(new, "P46", "A", "unclear")
    review(new, "P01", "A", "pos")  # which the table has always said
    second = following(first, first.table[:46], tmp_path / "second", previous=first.run, corrections=new)
    assert outcomes(second) == {"P47": ("", "pos", "given by review"), "P46": ("", "", "the table has no such class")}
    assert Changes.load(second.path).under_originals[0].patients == 46

    (new.path / REVIEWS).unlink()  # as when a fresh folder takes the name of an archived one
    options = {"previous": second, "corrections": new} | PROBE
    assert "P47 (none to pos)" in str(slidemix.check(first.features, first.table[:46], **options))
    review(new, "P47", "A", "pos", time="1"), review(new, "P47", "A", time="2")  # taken back
    assert "P47 (none to pos)" not in str(slidemix.check(first.features, first.table[:46], **options))


def test_a_correction_waits_for_a_patient_who_is_away(first, reviewed, tmp_path, no_reports):
    review(reviewed, "P00", "A", "pos")
    away = following(first, first.table[1:36], tmp_path / "away", previous=reviewed, corrections=reviewed)
    assert "P00" not in set(away.predictions["id"])
    assert "P00 (neg to pos)" in str(slidemix.check(first.features, first.table[:36], previous=away, **PROBE))


def test_an_id_that_has_passed_to_another_patient_misleads_nothing(first, reviewed, tmp_path, no_reports):
    then = first.run.predictions[["id", "label", "fold"]].drop_duplicates(["label", "fold"]).sort_values("fold")
    a, b = then["id"][:2]  # of one fold, and of two classes
    features, swap = shutil.copytree(first.features, tmp_path / "features"), {a: b, b: a}
    for old, new in swap.items():
        shutil.copy(first.features / f"{old}.h5", features / f"{new}.h5")
    run = following(first, first.table[:36].replace(swap), tmp_path / "run", previous=reviewed, features=features)
    assert run.label_changes.empty and not {a, b} & {*run.changed_calls["id"]}

    review(reviewed, a, "A", then["label"].iloc[1])
    [refusal] = slidemix.check(features, first.table[:36], corrections=reviewed, **PROBE).refusals
    assert f"reviewed as {a} is now named {b}" in refusal


def proposal(reviewer, label, then, time="1"):
    where = {"id": "P", "patient": "P", "files": ["P"], "column": "c"}
    return Proposal(**where, reviewer=reviewer, label=label, then=[then], time=time)


@pytest.mark.parametrize(
    ("table", "proposals", "label", "outcome"),
    [
        ("a", [("A", "b", "A "), ("B", "B", "a")], "b", "corrected by review"),
        ("N/A", [("A", "b", "")], "b", "given by review"),
        ("a", [("A", "a", "a", "2"), ("A", "b", "a", "1")], "a", "confirmed by review"),
        ("c", [("A", "b", "a")], "c", "the table has changed since the review"),
        ("b", [("A", "b", "a"), ("B", "c", "a")], "b", "changed in the table"),
        ("b", [("A", "b", "a"), ("B", "c", "b")], "c", "corrected by review"),
        ("c", [("A", "b", "a"), ("B", "d", "c")], "c", "reviewers disagree"),
    ],
)
def test_only_agreed_reviews_of_the_present_label_change_it(table, proposals, label, outcome):
    correction = settle("P", table, [proposal(*each) for each in proposals])
    assert (correction.label, correction.outcome) == (label, outcome)


def test_a_file_of_an_unknown_patient_does_not_join(first, new):
    review(new, "P47", "A", "pos")
    table = first.table[:46].assign(patient=lambda table: "patient " + table["patient"])
    checked = slidemix.check(first.features, table, corrections=new, **PROBE)
    assert "needs a row that names its patient: P47" in str(checked) and not checked.refusals


def test_a_reviewed_file_without_a_row_meets_no_condition(first, new):
    review(new, "P47", "A", "pos")
    table = first.table[:46].assign(year=lambda table: 2000 + table.index)
    for chosen in ({}, {"where": "year<2040"}, {"external": "year>=2040"}):
        checked = slidemix.check(first.features, table, corrections=new, **chosen, **PROBE)
        assert ("P47" in set(checked.inputs.query("status == 'used'")["id"])) == (not chosen)


def test_a_planted_gain_is_found_and_copies_never_meet_a_model_that_saw_them(first, tmp_path):
    features, table = shutil.copytree(first.features, tmp_path / "features"), first.table
    shuffled = table[:36].assign(diagnosis=["neg", "neg", "pos", "pos"] * 9)  # nothing to learn
    with without_reports():
        blind = slidemix.train(features, shuffled, out=tmp_path / "blind", folds=3, seeds=1, **PROBE)
    (features / "P00.h5").rename(features / "renamed.h5")
    write_bag(features / "copy.h5", read_features(features / "P01.h5"))
    added = pd.DataFrame({"slide": ["renamed", "copy"], "patient": ["renamed", "copy"], "diagnosis": ["neg", "pos"]})
    run = slidemix.train(features, pd.concat([table, added]), previous=blind, out=tmp_path / "run", **PROBE)
    now, then = run.predictions.set_index("id"), blind.predictions.set_index("id")
    assert list(now["fold"][["renamed", "copy"]]) == list(then["fold"][["P00", "P01"]])
    changes = Changes.load(run.path).previous
    assert (changes.kept, changes.new, changes.left) == (37, 12, 0) and changes.beside[0].figures[0].difference.low > 0

    study = study_of_features(features, pd.concat([table, added]), tmp_path, **PROBE)
    answers = PreviousModel(blind, study, MachineConfig()).columns_for(study.tasks.tasks[0]).set_index("id")
    assert list(answers["p_pos"][["renamed", "copy"]]) == pytest.approx(list(then["p_pos"][["P00", "P01"]]), abs=1e-5)


def test_two_models_of_noise_seldom_differ():
    rng, task, found = np.random.default_rng(0), Classification(label="y", classes=["a", "b"]), 0
    cases = pd.DataFrame({"group": list(map(str, range(40))), "fold": np.arange(40) // 10, "label": ["a", "b"] * 20})

    def guesses():
        p = rng.random(40)
        return cases.assign(
            patient=cases["group"], repeat=0, p_a=1 - p, p_b=p, predicted=np.where(p > 0.5, "b", "a"), plausible="a;b"
        )

    for _ in range(20):
        found += any(pair.difference.side_of(0) for pair in paired_figures(task, guesses(), guesses()))
    assert found <= 1


def test_other_features_leave_only_the_earlier_patients_to_compare(first, tmp_path):
    table = feature_cohort(tmp_path / "features", 40, seed=1).assign(size=np.arange(40.0))
    options = {"label": ["diagnosis", "size"], "task": ["classification", "regression"], "model": "linear-probe"}
    run = slidemix.train(tmp_path / "features", table, previous=first.run, out=tmp_path / "run", **options)
    changes = Changes.load(run.path).previous
    assert [(beside.cases, beside.new_cases) for beside in changes.beside] == [(36, 0)]
    assert "have other features" in changes.notes[0] and "does not predict “size”" in changes.notes[1]
    assert "label diagnosis,size against diagnosis" in changes.settings


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_a_changed_number_is_scored_both_ways(first, tmp_path, task):
    table = first.table.assign(y=np.random.default_rng(0).uniform(5, 50, 48).round(1), died=[1, 1, 0] * 16)
    options = {"label": "y", "task": task, "model": "linear-probe"} | ({"event": "died"} if task == "survival" else {})
    with without_reports():
        earlier = slidemix.train(first.features, table[:36], out=tmp_path / "a", folds=2, seeds=1, repeats=2, **options)
    original, table.loc[0, "y"] = table["y"][0], 60
    run = slidemix.train(first.features, table, previous=earlier, out=tmp_path / "b", **options)
    changes = Changes.load(run.path)
    assert float(outcomes(run)["P00"][0]) == original and changes.previous.beside[0].new_cases == 12
    assert (
        changes.under_originals[0].first.value
        == run.metrics["targets"]["y"]["pooled"][run.tasks.tasks[0].headline]["value"]
    )
    assert changes.under_originals[0].first != changes.under_originals[0].second


def test_the_types_of_instances_are_corrected_too(first, tmp_path):
    positive = first.table["slide"][1:12:2]
    types = pd.DataFrame(
        [(id, f"{id}#{row}", "odd" if row < 2 else "plain") for id in positive for row in range(5)],
        columns=["id", "name", "label"],
    )
    with without_reports():
        earlier = slidemix.train(first.features, first.table[:12], instance_labels=types, folds=2, out=tmp_path / "a")
    shown = cases_of_run(SavedRun.load(earlier.path))
    for id, row, label in (("P01", 0, "plain"), ("P00", 1, "plain"), ("P01", 99, "odd")):
        review(earlier, id, "A", label, TYPE, file=id, instance=f"{id}#{row}", content=shown[id].content)
    review(earlier, "P03", "A", "plain", TYPE, file="P03", instance="P03#0", content="an earlier scan")
    run = slidemix.train(
        first.features,
        first.table[:14],
        instance_labels=types,
        previous=earlier,
        corrections=earlier,
        out=tmp_path / "b",
    )
    assert dict(zip(run.label_changes["instance"], run.label_changes["outcome"], strict=True)) == {
        "P01#0": "corrected by review",
        "P01#99": "it is not among the inputs",
        "P00#1": "given by review",
        "P03#0": "the case's files have changed since the review",
    }
    typed = run.instance_predictions.set_index("name")
    assert list(typed["label"][["P01#0", "P00#1"]]) == ["plain", "plain"]
    accuracy = np.mean(typed["predicted"][types["name"]].to_numpy() == types["label"])
    assert Changes.load(run.path).under_originals[0].second.value == pytest.approx(accuracy)

    rescanned = shutil.copytree(first.features, tmp_path / "rescanned")
    write_bag(rescanned / "P00.h5", np.random.default_rng(0).normal(size=(6, 8)))
    with without_reports():
        later = slidemix.train(rescanned, first.table[:14], instance_labels=types, previous=run, out=tmp_path / "c")
    assert later.label_changes.set_index("instance")["outcome"][["P00#1", "P01#0"]].tolist() == [
        "the case's files have changed since the review",
        "corrected by review",
    ]
    assert "does not learn that label" in str(slidemix.check(first.features, first.table, corrections=earlier, **PROBE))


def test_patients_whom_no_split_named_are_new_to_the_next_run(first, tmp_path):
    def split(count):
        sides = {side: first.table["slide"][start:count:3] for start, side in enumerate(["train", "val", "test"])}
        pd.DataFrame({side: ids.to_numpy() for side, ids in sides.items()}).to_csv(
            tmp_path / "splits_0.csv", index=False
        )
        return tmp_path / "splits_0.csv"

    with without_reports():
        earlier = slidemix.train(first.features, first.table, splits=split(36), seeds=1, out=tmp_path / "a", **PROBE)
    run = slidemix.train(first.features, first.table, splits=split(45), previous=earlier, out=tmp_path / "b", **PROBE)
    changes = Changes.load(run.path).previous
    assert (changes.kept, changes.new, changes.beside[0].new_cases, changes.notes) == (36, 9, 3, [])


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_run_of_an_earlier_release_can_be_followed(version, tmp_path):
    earlier = slidemix.load(FORMATS / version / "run")
    cases = earlier.record.cases
    table = pd.DataFrame([{"slide": file, "patient": c.patient, **c.values} for c in cases for file in c.files])
    label = earlier.tasks.tasks[0].label
    run = slidemix.train(
        earlier.path / "features", table, previous=earlier, out=tmp_path, label=label, model="linear-probe"
    )
    assert [fold.model_dump(exclude={"inner"}) for fold in run.record.folds] == [
        f.model_dump() for f in earlier.record.folds
    ]
    assert Changes.load(run.path).previous.beside[0].cases == len(cases)


def test_what_cannot_be_followed_is_refused(first, tmp_path):
    for options, refusal in (
        ({"previous": first.run, "folds": 4}, "made with folds = 3"),
        ({"previous": first.run, "out": first.run.path, "overwrite": True}, "cannot replace"),
        ({"previous": FORMATS / "2" / "run.slidemix"}, "who was in which fold"),
        ({"previous": first.features}, "not a finished run"),
        ({"corrections": first.features}, "neither a run nor"),
    ):
        with pytest.raises(SlidemixError, match=refusal):
            slidemix.train(first.features, first.table, **{"out": tmp_path / "run"} | PROBE | options)
    assert not list(tmp_path.iterdir())
