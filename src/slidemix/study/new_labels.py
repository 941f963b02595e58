"""Reading a new cohort's table in the terms of a trained run's tasks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.clinical_tables import ClinicalTables
from slidemix.cohort.codes import refuse_idle_as_written, without_codes
from slidemix.cohort.config import NO_COLUMN, USUAL_PATIENT_COLUMNS, TableConfig
from slidemix.cohort.events import outcome, read_events, refuse_absent_values
from slidemix.cohort.matching import NO_ROW, Matched, match, read_cohort_table
from slidemix.cohort.selection import Selection, columns_named
from slidemix.core.errors import SlidemixError, some
from slidemix.core.text import spelling_key
from slidemix.io.discovery import FoundInput
from slidemix.io.tables.missing import reads_as_missing
from slidemix.io.tables.table import Table, TableLike, is_named
from slidemix.progress import say
from slidemix.study.clinical import new_names
from slidemix.study.config import StudyConfig
from slidemix.study.labelling import with_clean_labels
from slidemix.tasks.targets import Tasks


@dataclass(frozen=True)
class AsTrained:
    """How a run read its own table. What had to be said for training need not be said again."""

    tasks: Tasks
    columns: Mapping[str, str | None]
    settings: Mapping[str, Any]
    clinical: Sequence[ClinicalColumn] = ()

    @property
    def as_written(self) -> list[str]:
        """Return the columns that held no codes in training. That says nothing about a new table's units."""
        return list(self.settings.get("as_written", []))

    def read(self, table: TableLike, config: TableConfig) -> Table:
        """Return a new table, read with the run's patient column and encoding where it needs them."""
        config = config.replace(label=config.label or [task.label for task in self.tasks])
        if config.slide_table is not None and not config.patient and self.settings.get("patient"):
            with suppress(SlidemixError):  # the new tables may share a column of another name
                return self.read(table, config.replace(patient=self.settings["patient"]))
        rows = read_cohort_table(table, config)
        if rows.doubt and self.settings.get("encoding"):
            return read_cohort_table(table, config.replace(encoding=self.settings["encoding"]))
        return rows

    def with_columns(self, rows: Table, config: TableConfig) -> TableConfig:
        """Return the settings with the run's id, patient and site columns, where the new table has them too."""
        trained = {"id": self.settings.get("id"), "patient": self.columns["patient"], "site": self.columns["site"]}
        found = {role: column for role, column in trained.items() if column and rows.find(column)}
        usual = rows.first_of(USUAL_PATIENT_COLUMNS)
        if "not_patient" in self.columns and usual in (None, rows.find(self.columns["not_patient"] or "")):
            found["patient"] = NO_COLUMN
        return config.replace(**{role: column for role, column in found.items() if not getattr(config, role)})

    def event_values(self, rows: Table, column: str, values: set[str]) -> list[str]:
        """Return the run's --event-value, if the new table has the same column with the same values."""
        stated = self.settings.get("event_value", [])
        if not stated or rows.find(column) != rows.find(self.settings["event"]):
            return []
        known = (self.columns.get("event_values") or "").split(",")
        if set(map(spelling_key, values)) <= set(map(spelling_key, known)):
            return stated
        if all(map(outcome, values)):
            return []
        raise SlidemixError(
            f"Column {column!r} holds {some(sorted(values))}, and the run's held {some(filter(None, known))}. "
            "Say which value means that the event happened with --event-value."
        )


def match_as_trained(
    trained: AsTrained,
    rows: Table | None,
    files: list[FoundInput],
    config: StudyConfig,
    held: Collection[str] = (),
    *,
    is_growing: bool = False,
) -> Matched:
    """Return the files with their rows, whose values go by the run's names. Those `held` already need no row.

    While the cohort `is_growing`, --where may leave nobody.
    """
    table, names = config.table, new_names(trained.clinical, config.inputs.clinical)
    if names and rows is None and not config.inputs.clinical_table:
        raise SlidemixError(f"The run needs the clinical columns {some(names, 30)}. Give --table or --clinical-table.")
    further = ClinicalTables.read(config.inputs.clinical_table, names.values(), table.encoding)
    chosen_by = columns_named(table.where, [*further.tables, *([rows] if rows else [])])
    if further.tables and not (names or table.covariates or any(t.find(c) for t in further.tables for c in chosen_by)):
        raise SlidemixError("--clinical-table would have no effect: the run takes no clinical columns. Leave it out.")
    matched = Matched.without_table(files)
    if rows is not None:
        of_main_table = table.replace(covariates=further.asked_of(rows, table.covariates))
        clinical, selection = further.asked_of(rows, list(names.values())), further.selection(is_growing=is_growing)
        matched = _from_table(trained, rows, files, of_main_table, clinical, selection)
    elif further.tables:
        further.asked_of(None, [*names.values(), *table.covariates])
    patient = matched.columns["patient"]
    if rows is not None and (
        unlisted := [status.id for status in matched.left_over if status.reason == NO_ROW and status.id not in held]
    ):
        say(
            f"{len(unlisted)} files have no row in {rows.name} and are left out: {some(unlisted, 3)}. To predict them, "
            "give them rows, which need no label."
        )
    if not (entries := matched.entries) and not (is_growing and matched.unchosen):
        raise SlidemixError("Every file that has a row lacks a patient, or is normal tissue. Check --patient.")
    entries = further.add_to(entries, [*names.values(), *table.covariates], patient or trained.columns["patient"])
    entries = [replace(e, values=e.values | {ours: e.values[name] for ours, name in names.items()}) for e in entries]
    labels = [task.label for task in trained.tasks]
    refuse_idle_as_written(table.as_written, [*names.values(), *table.covariates, *(table.label or labels), *chosen_by])
    covariates = [name for name in table.covariates if name not in [*names, *labels]]
    return replace(matched, entries=without_codes(entries, covariates, [*table.as_written, *trained.as_written]))


def _from_table(
    trained: AsTrained,
    rows: Table,
    files: list[FoundInput],
    config: TableConfig,
    clinical: Sequence[str],
    selection: Selection,
) -> Matched:
    """Return the entries with their labels under the run's column names, and what is left out."""
    tasks, config = trained.tasks, trained.with_columns(rows, config)
    if config.label and len(config.label) != len(tasks.tasks):
        raise SlidemixError(f"Give one --label for each of the run's: {some(task.label for task in tasks)}.")
    theirs = dict(zip((task.label for task in tasks), config.label, strict=False))
    theirs = theirs or {task.label: task.label for task in tasks if rows.find(task.label)}
    if tasks.tasks and not theirs:
        say(f"{rows.name} has no column {tasks.tasks[0].label!r}, so nothing is scored. Name one with --label.")
    event = next((task.event for task in tasks.survival if task.label in theirs), None)
    config = config.replace(label=list(theirs.values()), event=event and (config.event or event))
    theirs |= {name: name for name in [*config.covariates, *clinical]} | (
        {event: config.event} if event and config.event else {}
    )
    matched = match(rows, files, config, clinical, selection)
    say(str(matched))
    entries = [replace(e, values={ours: e.values[name] for ours, name in theirs.items()}) for e in matched.entries]
    keys = set(map(spelling_key, config.classes))
    holders = [task for task in tasks if keys <= set(map(spelling_key, task.class_names))]
    for task in tasks:
        if task.class_names:
            # Of several labels, --classes is for those that have them.
            classes = config.classes if task in holders or not holders else []
            known = {"", *map(spelling_key, task.class_names)}
            values = set(classes) or {entry.values.get(task.label, "") for entry in entries}
            if others := sorted(v for v in values if spelling_key(v) not in known and not reads_as_missing(v)):
                raise SlidemixError(
                    f"There are labels that the run does not know: {some(map(repr, others))}. Spell them as the "
                    f"run does, or score only its classes with --classes {','.join(task.class_names)}."
                )
            for entry in entries if classes and task.label in theirs else ():
                if spelling_key(entry.values[task.label]) not in keys:
                    entry.values[task.label] = ""
    event_values = config.event_value
    if config.event:
        values = {entry.values[config.event] for entry in matched.entries} - {""}
        event_values = _event_values(trained, rows, config, values)
    as_written = [ours for ours, name in theirs.items() if is_named(name, config.as_written)] + trained.as_written
    return replace(matched, entries=with_clean_labels(entries, tasks, event_values, as_written))


def _event_values(trained: AsTrained, rows: Table, config: TableConfig, values: set[str]) -> list[str]:
    """Return the values that mean an event under the new table's heading, which may speak of censoring."""
    column = str(config.event)
    if len(values) > 1:  # a few new patients may all be without an event
        refuse_absent_values(column, values, config.event_value)
    stated = config.event_value or trained.event_values(rows, column, values)
    return [value for value, event in read_events(column, values, stated).items() if event == "1"] or [""]  # no event
