"""From --clinical and --clinical-table to each file's values and each column's type."""

from collections.abc import Sequence
from dataclasses import replace

from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.clinical_tables import ClinicalTables
from slidemix.cohort.codes import refuse_idle_as_written, without_codes
from slidemix.cohort.matching import Entry, Matched, match
from slidemix.cohort.measurements import Cells
from slidemix.cohort.selection import columns_named
from slidemix.core.errors import SlidemixError, some
from slidemix.core.text import spelling_key
from slidemix.io.discovery import FoundInput
from slidemix.io.tables.table import Table, heading_key, is_named
from slidemix.study.config import StudyConfig


def match_with_clinical(rows: Table, files: list[FoundInput], config: StudyConfig) -> tuple[Matched, list[str]]:
    """Return the files with their rows and clinical values, and the names of the clinical inputs.

    Without --clinical, those are all the columns that the further tables hold.
    """
    table, names = config.table, list({heading_key(name): name for name in config.inputs.clinical}.values())
    outcomes = [*table.label, *filter(None, [table.event])]
    _refuse_among(names, outcomes, "is what the model must predict, so it cannot be an input")
    further = ClinicalTables.read(config.inputs.clinical_table, names, table.encoding)
    of_main_table = table.replace(covariates=further.asked_of(rows, table.covariates))
    _refuse_among(names, config.folds.columns, "gives the folds, so it cannot be an input")
    carried = [*config.folds.columns, *further.asked_of(rows, names)]
    matched = match(rows, files, of_main_table, carried, further.selection(config.external.condition))
    chosen_by = columns_named([*table.where, *config.external.external], [rows, *further.tables])
    identifiers = list(filter(None, [matched.columns["id"], patient := matched.columns["patient"]]))
    _refuse_among(names, identifiers, "names the patients, so it cannot be an input")
    if not matched.entries:
        return matched, names
    names = names or further.headings(matched.entries, patient, [*table.carried(), *config.folds.columns, *identifiers])
    entries = further.add_to(matched.entries, [*names, *table.covariates], patient)
    if not config.inputs.clinical:  # a condition may have left a column with one value, or none
        varying = [name for name in names if len({spelling_key(e.values[name]) for e in entries} - {""}) > 1]
        names = [name for name in names if name in varying or not is_named(name, chosen_by)]
    refuse_idle_as_written(table.as_written, [*names, *table.covariates, *table.label, *chosen_by])
    inputs = [name for name in [*names, *table.covariates] if name not in outcomes]
    return replace(matched, entries=without_codes(entries, inputs, table.as_written)), names


def _refuse_among(names: Sequence[str], others: Sequence[str], why: str) -> None:
    for name in names:
        if heading_key(name) in map(heading_key, others):
            raise SlidemixError(f"The column {name!r} {why}. Leave it out of --clinical.")


def cells_of(entries: Sequence[Entry], name: str, unit: str) -> Cells:
    """Return a column's cell for each case that has a value, having refused a patient with two values."""
    first: dict[str, Entry] = {}
    for entry in (entry for entry in entries if entry.values.get(name)):
        other = first.setdefault(entry.patient if unit == "patient" else entry.input.id, entry)
        if spelling_key(other.values[name]) != spelling_key(entry.values[name]):
            raise SlidemixError(
                f"Patient {entry.patient!r} has different values in the clinical column {name!r}: "
                f"{some([other.values[name], entry.values[name]])} (rows {other.row}, {entry.row}). "
                "Correct the table, or use --unit slide."
            )
    return list({(e.patient, e.values[name]): (e.row or e.patient, e.values[name]) for e in first.values()}.values())


def new_names(columns: Sequence[ClinicalColumn], given: Sequence[str]) -> dict[str, str]:
    """Return the new table's name for each of a run's columns. Those that are named otherwise go by their order."""
    ours = {heading_key(column.name): column.name for column in columns}
    renamed = [name for name in given if heading_key(name) not in ours]
    lacking = [name for key, name in ours.items() if given and key not in map(heading_key, given)]
    if len(renamed) != len(lacking):
        inputs = f"the clinical columns {some(ours.values(), 30)}" if ours else "no clinical columns"
        raise SlidemixError(f"The run was trained on {inputs}. Give --clinical one for each, or leave it out.")
    return {name: name for name in ours.values()} | dict(zip(lacking, renamed, strict=True))
