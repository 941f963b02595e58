"""From the table's label columns to tasks, and to the rows that have something to learn from."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slidemix.cohort.labels import EVENT_WORDS, find_classes, reads_as_missing, refuse_unclear_numbers
from slidemix.cohort.matching import Entry
from slidemix.errors import SlidemixError, unknown
from slidemix.fates import Fate
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.text import spelling_key
from slidemix.workflows._settings import Settings

KINDS = ("classification", "ordinal", "regression", "survival")


def make_tasks(entries: list[Entry], settings: Settings) -> Tasks:
    if not settings.label:
        raise SlidemixError("Name the column to predict with --label.")
    if len(settings.task) not in (1, len(settings.label)) or len(set(settings.label)) < len(settings.label):
        raise SlidemixError("Give each --label once, and either one --task for all of them or one each.")
    if settings.event and "survival" not in settings.task:
        raise SlidemixError("--event belongs to a survival time. Add --task survival.")
    kinds = settings.task * (len(settings.label) // len(settings.task))
    tasks = Tasks([_task(label, kind, entries, settings) for label, kind in zip(settings.label, kinds, strict=True)])
    if settings.sensitivity and not any(task.outputs == 2 for task in tasks):
        raise SlidemixError("--sensitivity needs a label with two classes.")
    return tasks


def _task(label: str, kind: str, entries: list[Entry], settings: Settings) -> AnyTask:
    if kind not in KINDS:
        raise unknown("task", kind, KINDS)
    if kind == "regression":
        return Regression(label=label)
    if kind == "survival":
        if not settings.event:
            raise SlidemixError("Survival needs --event, the column that says whether the event was seen.")
        return Survival(label=label, event=settings.event)
    labelled = [(entry.patient, entry.cells[label]) for entry in entries]
    wanted = settings.classes
    keys = set(map(spelling_key, wanted))
    holders = [name for name in settings.label if keys <= {spelling_key(entry.cells[name]) for entry in entries}]
    if holders and label not in holders:  # of several labels, --classes is for those that have them
        wanted = []
    classes = find_classes(label, labelled, wanted, _fold_count(entries, settings))
    numbered = len({re.sub(r"\d+", "#", name) for name in classes}) == 1
    if kind == "ordinal" and len(classes) > 2 and not (wanted or numbered):
        raise SlidemixError(f"The order of the grades in {label!r} is unclear. Give it, lowest first, with --classes.")
    ordered = kind == "ordinal" or (len(classes) > 2 and (numbered or bool(wanted)))
    return Classification(label=label, kind=kind, classes=classes, ordered=ordered)


def _fold_count(entries: list[Entry], settings: Settings) -> int:
    if settings.fold_column:
        return len({entry.cells[settings.fold_column] for entry in entries} - {""})
    return settings.folds


def with_clean_labels(entries: list[Entry], tasks: Tasks) -> list[Entry]:
    """Events as 0 or 1, and labels that do not count as empty."""
    for task in tasks:
        if not isinstance(task, Classification):
            refuse_unclear_numbers(task.label, [(entry.row, entry.cells.get(task.label, "")) for entry in entries])
    return [replace(entry, cells=entry.cells | dict(_clean_cells(entry, tasks))) for entry in entries]


def _clean_cells(entry: Entry, tasks: Tasks) -> Iterator[tuple[str, str]]:
    for task in tasks:
        cells = dict(entry.cells)
        if isinstance(task, Survival):
            word = spelling_key(cells.get(task.event, ""))
            if word and word not in EVENT_WORDS and not reads_as_missing(word):
                raise SlidemixError(
                    f"Row {entry.row}: {cells[task.event]!r} in column {task.event!r} is not an event. "
                    "Write 1 where it happened and 0 where follow-up ended without it."
                )
            cells[task.event] = EVENT_WORDS.get(word, "")
            yield task.event, cells[task.event]
        yield task.label, "" if np.isnan(task.encode(cells)[0]) else cells[task.label]


def keep_labelled(entries: list[Entry], tasks: Tasks) -> tuple[list[Entry], list[Fate]]:
    kept, skipped = [], []
    for raw, entry in zip(entries, with_clean_labels(entries, tasks), strict=True):
        if any(entry.cells[task.label] for task in tasks):
            kept.append(entry)
            continue
        values = ", ".join(repr(raw.cells[task.label]) for task in tasks if raw.cells[task.label])
        why = (
            "is not among --classes"
            if isinstance(tasks.tasks[0], Classification)
            else "is missing, negative or has no event"
        )
        skipped.append(entry.fate(f"its label {values} {why}" if values else "the row has no label"))
    if not kept:
        raise SlidemixError("No matched row has a usable label. Check --label.")
    return kept, skipped
