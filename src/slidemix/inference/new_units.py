"""Whether the numbers in a new table mean what they meant in training."""

from collections.abc import Sequence
from dataclasses import replace

from slidemix.cohort.cases import Case
from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.config import TableConfig
from slidemix.cohort.matching import Entry
from slidemix.cohort.measurements import codes_among, sure_codes
from slidemix.core.errors import some
from slidemix.io.tables.table import is_named
from slidemix.progress import say
from slidemix.runs.run import SavedRun
from slidemix.study.clinical import cells_of, new_names
from slidemix.study.config import StudyConfig

FEW_PATIENTS = 20


def check_clinical(
    run: SavedRun, entries: list[Entry], config: StudyConfig
) -> tuple[list[Entry], dict[str, list[str]]]:
    """Return the entries without their impossible clinical values, and what is doubtful about each file's."""
    doubts: dict[str, list[str]] = {}
    headings = new_names(run.record.spec.clinical, config.inputs.clinical)
    for column in run.record.spec.clinical:
        name, cells = column.name, cells_of(entries, column.name, config.table.unit)
        as_written = is_named(headings[name], config.table.as_written)
        has_no_codes = as_written or is_named(name, run.record.settings.get("as_written", []))
        codes = set() if has_no_codes else _codes(column, headings[name], [text for _, text in cells])
        doubtful = column.doubtful([cell for cell in cells if cell[1] not in codes], as_written=as_written)
        doubtful |= dict.fromkeys(codes, True)
        for text, is_impossible in doubtful.items():
            having = [entry for entry in entries if entry.values[name] == text]
            doubt = f"{name} of {text} is " + ("impossible, so not used" if is_impossible else "unlike any in training")
            for entry in having:
                doubts.setdefault(entry.input.id, []).append(doubt)
        if doubtful:
            whose = dict.fromkeys(entry.patient for entry in entries if entry.values[name] in doubtful)
            say(
                f"The clinical column {name!r} holds {some(sorted(doubtful), 3)} for {some(whose, 3)}, unlike anything "
                "in training. Check the unit and the spelling. These cases are flagged, and an impossible value is "
                "not used."
            )
        entries = [replace(e, values=e.values | {name: ""}) if doubtful.get(e.values[name]) else e for e in entries]
    return entries, doubts


def _codes(column: ClinicalColumn, heading: str, texts: list[str]) -> set[str]:
    """Return the new cells that are codes, going by the training range where there is one."""
    if column.kind != "number":
        return set()
    if not column.usual:
        return sure_codes(heading, texts)
    codes = {text for text in codes_among(texts) if column.usual.excludes(column.encode(text))}
    # A few new patients show less of the column than training did.
    return codes | (sure_codes(heading, [t for t in texts if t not in codes]) if len(texts) > FEW_PATIENTS else set())


def refuse_other_label_units(run: SavedRun, cases: Sequence[Case], config: TableConfig) -> None:
    """Refuse times or measurements in another unit than the run's, unless they are to be taken as written."""
    for i, task in enumerate(run.tasks):
        heading = config.label[i] if config.label else task.label
        if not is_named(heading, config.as_written):
            task.refuse_other_unit(heading, cases, run.record.cases, [fold[i] for fold in run.record.calibrations])
