"""A row of predictions.csv, read by the tasks that wrote it."""

from pathlib import Path

import pytest
from pydantic import TypeAdapter

from slidemix.runs.migrations.results import migrate_explanation
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.tasks.task import Calibration

GRADE = Classification(label="grade", classes=["low", "high;3"])
SIZE, TIME = Regression(label="size"), Survival(label="months", event="died", horizons=[12])
CELLS = {
    "grade": {"label": "low", "predicted": "high;3", "p_low": 0.25, "p_high;3": 0.75, "plausible": "high;3"},
    "size": {"label": None, "predicted": 12.345},
    "months": {"label": 30.0, "event": 0.0, "risk": 0.4, "risk_group": "low", "survival_at_12": 0.9999},
}


def row_of(tasks):
    return {tasks.prefix(task) + name: value for task in tasks for name, value in CELLS[task.label].items()}


def test_each_task_reads_its_call():
    tasks = Tasks([GRADE, SIZE, TIME])
    grade, size, time = tasks.calls(row_of(tasks))
    assert (grade.wrong, grade.error, grade.confidence, grade.plausible) == (True, 0.75, 0.75, ["high;3"])
    assert list(size.phrases()) == ["size predicted 12.3"] and size.error is None
    assert (time.said, time.truth) == ("risk 0.40 (low)", "no event by 30")
    assert dict(time.lines())["Chance of no event by 12"] == "over 99.9%"
    assert tasks.calls({}) == []


@pytest.mark.parametrize(("called", "said"), [("high;3", "(p = 0.75)"), ("low", "(p = 0.25, above its cut-off)")])
def test_a_call_of_the_less_likely_class_says_why(called, said):
    [call] = Tasks([GRADE]).calls(CELLS["grade"] | {"predicted": called})
    assert list(call.phrases())[-1] == f"predicted {called} {said}"
    assert ("Why not the likeliest" in dict(call.lines())) == (called == "low")


def test_a_call_among_three_classes_claims_no_cut_off():
    cells = {"predicted": "b", "p_a": 0.6, "p_b": 0.3, "p_c": 0.1}
    [call] = Tasks([Classification(label="y", classes=["a", "b", "c"])]).calls(cells)
    assert list(call.phrases()) == ["predicted b (p = 0.30, furthest above its usual share)"]
    assert "usual share" in dict(call.lines())["Why not the likeliest"]


@pytest.mark.parametrize("tasks", [[GRADE], [SIZE], [TIME], [GRADE, SIZE, TIME]])
def test_an_explanation_without_stored_tasks_gives_the_same_calls(tasks):
    row = row_of(tasks := Tasks(tasks))
    stored = {"prediction": row, "main_evidence": tasks.evidence_columns[0].name}
    migrated = TypeAdapter(list[AnyTask]).validate_python(migrate_explanation(stored, Path())["tasks"])
    assert Tasks(migrated).evidence_columns == tasks.evidence_columns
    row.pop(tasks.prefix(TIME) + "survival_at_12", None)  # which no explanation shows
    assert Tasks(migrated).calls(row) == tasks.calls(row)


def test_horizons_come_from_the_calibration_and_are_not_stored_twice():
    [task] = Tasks([TIME]).as_calibrated([Calibration(prior=[], horizons=[0.5, 24])])
    assert task.horizon_names == ["0.5", "24"]
    assert task.model_dump() == {"label": "months", "kind": "survival", "event": "died"}


def test_the_evidence_behind_a_call_starts_with_what_was_called():
    tasks = Tasks([GRADE, SIZE, TIME])
    titles = [[c.title({"low": "G1"}) for c in tasks.evidence_behind(call)] for call in tasks.calls(row_of(tasks))]
    assert titles == [
        ["Evidence for grade high;3", "Evidence for grade G1"],
        ["Evidence for size"],
        ["Evidence for months risk"],
    ]
