"""Reading a new cohort's table in the terms of a trained run's tasks."""

from dataclasses import replace

from slidemix.cohort.config import TableConfig
from slidemix.cohort.labels import reads_as_missing
from slidemix.cohort.matching import Entry, match
from slidemix.cohort.tables import Table
from slidemix.errors import SlidemixError, some
from slidemix.progress import say
from slidemix.sources import Source
from slidemix.status import InputStatus
from slidemix.study.labelling import with_clean_labels
from slidemix.tasks.classification import Classification
from slidemix.tasks.survival import Survival
from slidemix.tasks.targets import Tasks
from slidemix.text import spelling_key


def entries_for(
    tasks: Tasks, columns: dict[str, str | None], rows: Table | None, sources: list[Source], config: TableConfig
) -> tuple[list[Entry], list[InputStatus]]:
    """An entry for every file, and the rows that have none. `columns` are those that training used."""
    for role in ("patient", "site"):  # a column that had to be named for training need not be named again
        if rows and not getattr(config, role) and rows.find(column := columns[role] or ""):
            config = config.replace(**{role: column})
    entries, statuses = ([], []) if rows is None else _from_table(tasks, rows, sources, config)
    listed = {entry.source.id for entry in entries}
    patients = {entry.patient for entry in entries}
    blank = dict.fromkeys(entries[0].values if entries else (), "")
    for source in sources:
        if source.id not in listed:
            if source.id in patients:
                raise SlidemixError(f"{source.path} has no row, but a patient has its name. Give it a row.")
            entries.append(Entry(source, "", source.id, "", blank))
    return entries, statuses


def _from_table(
    tasks: Tasks, rows: Table, sources: list[Source], config: TableConfig
) -> tuple[list[Entry], list[InputStatus]]:
    """Entries with their labels under the run's own column names, and the rows that have no file."""
    if config.label and len(config.label) != len(tasks.tasks):
        raise SlidemixError(f"Give one --label for each of the run's: {some(task.label for task in tasks)}.")
    theirs = dict(zip((task.label for task in tasks), config.label, strict=False))
    theirs = theirs or {task.label: task.label for task in tasks if rows.find(task.label)}
    if not theirs:
        say(f"{rows.name} has no column {tasks.tasks[0].label!r}, so nothing is scored. Name one with --label.")
    for task in tasks:
        if isinstance(task, Survival) and task.label in theirs:
            theirs[task.event] = config.event or task.event
    theirs |= {name: name for name in config.covariates}
    matched = match(rows, sources, config.replace(label=list(theirs.values()), event=None))
    say(str(matched))
    entries = [replace(e, values={ours: e.values[name] for ours, name in theirs.items()}) for e in matched.entries]
    for task in tasks:
        if isinstance(task, Classification):
            known = {"", *map(spelling_key, task.classes)}
            values = set(config.classes) or {entry.values.get(task.label, "") for entry in entries}
            if others := sorted(v for v in values if spelling_key(v) not in known and not reads_as_missing(v)):
                raise SlidemixError(
                    f"There are labels that the run does not know: {some(map(repr, others))}. Spell them as the "
                    f"run does, or score only its classes with --classes {','.join(task.classes)}."
                )
            for entry in entries if config.classes and task.label in theirs else ():
                if spelling_key(entry.values[task.label]) not in map(spelling_key, config.classes):
                    entry.values[task.label] = ""
    listed = {entry.source.id for entry in entries}
    rows_left = [status for status in matched.left_over if not status.file or status.id in listed]
    return with_clean_labels(entries, tasks), rows_left
