"""The cases of an atlas, which need no labels, with all that a table says of them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidemix.cohort.config import NO_COLUMN, TableConfig
from slidemix.cohort.events import read_events, refuse_absent_values
from slidemix.cohort.identifiers import heads_a_person
from slidemix.cohort.labels import usual_spellings
from slidemix.cohort.matching import Entry, match, read_cohort_table
from slidemix.cohort.missing import without_code
from slidemix.cohort.tables import Table, TableLike
from slidemix.errors import SlidemixError
from slidemix.features.inspection import inspect_all
from slidemix.features.spec import FeatureSpec
from slidemix.progress import say
from slidemix.runs.run import SavedRun
from slidemix.sources import Source
from slidemix.status import InputStatus, tally
from slidemix.study.plan import find_inputs
from slidemix.study.study import Cohort, join_cases, spec_of
from slidemix.tasks.survival import Survival
from slidemix.text import number, spelling_key

MOST_LEVELS, MOST_UNNAMED_TESTS = 10, 8
SITE = "site"


@dataclass(frozen=True)
class AtlasCohort(Cohort):
    features: FeatureSpec
    columns: pd.DataFrame  # a row per case; measurements are floats, the rest is text, and gaps are NaN
    tested: list[str]
    site: str | None  # the column
    events: dict[str, pd.Series]  # for a column of survival times

    @property
    def groups(self) -> pd.Series:
        """Each case's patient, where patients who share a slide count as one."""
        return pd.Series({case.id: case.group for case in self.cases})


def load_cohort(
    features: str | Path, table: TableLike | None, config: TableConfig, run: SavedRun | None, out: Path
) -> AtlasCohort:
    """With a run and no table, the patients and labels are the run's."""
    rows = None if table is None else read_cohort_table(table, config)
    found = find_inputs(features, rows, None, out)
    if found.kind != "features":
        raise SlidemixError(f"{features} holds {found.kind}, not features. Run `slidemix embed` on them first.")
    if rows is None:
        if config.label or config.patient not in (None, NO_COLUMN) or config.site or config.covariates:
            raise SlidemixError("--label, --patient, --site and --covariates name columns of a table. Give the table.")
        rows, config = _table_of(found.sources, run, config)
    elif run:
        config = _as_trained(config, rows, run)
    matched = match(rows, found.sources, config)
    if table is not None:
        say(str(matched))
    files, bad = inspect_all([entry.source for entry in matched.entries])
    failed = [
        InputStatus(e.source.id, "failed", bad[e.source.id], str(e.source.path))
        for e in matched.entries
        if e.source.id in bad
    ]
    for own in failed:
        say(f"Failed: {own.file}: {own.reason}.")
    if not (entries := [entry for entry in matched.entries if entry.source.id in files]):
        raise SlidemixError("No feature file can be used. Mend the files, or check the table's --id and --patient.")
    spec, cohort = spec_of(entries, files), join_cases(entries, files, config)
    if run and (conflicts := "; ".join(spec.conflicts(run.record.features))):
        raise SlidemixError(f"These features were not made like those of --run ({conflicts}). Give the run's own.")
    statuses = cohort.statuses + failed + matched.left_over + found.passed_over
    say(f"{len({case.patient for case in cohort.cases})} patients; {spec}. Inputs: {tally(statuses)}.")

    cells = _cells(rows, entries, cohort, {matched.columns["id"], matched.columns["patient"]}, config)
    site = matched.columns["site"]
    if site:
        cells[site] = [case.site for case in cohort.cases]
    events = {}
    if config.event and config.label:
        stated = cells[rows.column(config.event)]
        refuse_absent_values(config.event, stated, config.event_value)
        events[rows.column(config.label[0])] = stated.map(read_events(config.event, stated, config.event_value)).astype(
            float
        )
    columns = pd.DataFrame({name: _typed(own, name in events) for name, own in cells.items()}, index=cells.index)
    named = [rows.column(name) for name in [*config.label, *config.covariates]]
    tested = list(dict.fromkeys([*(named or _worth_testing(columns)), *filter(None, [site])]))
    return AtlasCohort(cohort.cases, cohort.files, statuses, spec, columns, tested, site, events)


def _table_of(sources: list[Source], run: SavedRun | None, config: TableConfig) -> tuple[Table, TableConfig]:
    names = [source.id for source in sources]
    cells = pd.DataFrame({" file": names}, index=[""] * len(names))
    config = config.replace(id=" file", patient=NO_COLUMN)
    if run and (known := {name: case for case in run.record.cases for name in case.files if name in set(names)}):
        for column in [*_outcome_columns(run)]:
            cells[column] = [known[name].values.get(column, "") if name in known else "" for name in names]
        cells[" patient"] = [known[name].patient if name in known else name for name in names]
        if any(case.site for case in known.values()) and SITE not in cells:
            cells[SITE] = [known[name].site if name in known else "" for name in names]
        events = [task.event for task in run.tasks if isinstance(task, Survival)]
        config = config.replace(patient=" patient", unit=run.record.settings["unit"], event_value=["1"] * bool(events))
        config = _as_trained(config, Table("the run", cells), run)
    return Table("the run", cells), config


def _outcome_columns(run: SavedRun) -> list[str]:
    return [
        name
        for task in run.tasks
        for name in ([task.label, task.event] if isinstance(task, Survival) else [task.label])
    ]


def _as_trained(config: TableConfig, rows: Table, run: SavedRun) -> TableConfig:
    """A column that had to be named for training need not be named again."""
    roles = {role: run.record.columns[role] for role in ("patient", SITE) if not getattr(config, role)}
    config = config.replace(**{role: name for role, name in roles.items() if name and rows.find(name)})
    tasks = sorted(
        (task for task in run.tasks if rows.find(task.label)), key=lambda task: not isinstance(task, Survival)
    )
    if config.label or not tasks:
        return config
    event = config.event or (tasks[0].event if isinstance(tasks[0], Survival) else None)
    event_value = config.event_value or run.record.settings.get("event_value", [])
    return config.replace(label=[task.label for task in tasks], event=event, event_value=event_value)


def _cells(
    rows: Table, entries: list[Entry], cohort: Cohort, naming: set[str | None], config: TableConfig
) -> pd.DataFrame:
    """Every column but those that name people. One in which a case's files differ is empty for that case."""
    row_of = {entry.source.id: entry.row for entry in entries}
    by_row = rows.cells.set_axis(rows.cells.index.map(str))
    cells = pd.DataFrame(index=[case.id for case in cohort.cases])
    carried = {rows.column(name): name for name in config.carried()}
    for heading in by_row:
        if heading in carried:
            cells[heading] = [case.values[carried[heading]] for case in cohort.cases]
        elif heading not in naming and not heads_a_person(heading) and by_row.index.is_unique:
            with suppress(SlidemixError):  # named twice, or in a doubtful encoding
                column = by_row[rows.column(heading)].to_dict()
                values = ({column[row_of[name]] for name in case.files} - {""} for case in cohort.cases)
                cells[heading] = [own.pop() if len(own) == 1 else "" for own in values]
    if config.label and (wanted := set(map(spelling_key, config.classes))):
        label = rows.column(config.label[0])
        cells[label] = cells[label].where(cells[label].map(spelling_key).isin(wanted), "")
    return cells.map(without_code)


def _typed(cells: pd.Series, is_time: bool) -> pd.Series:
    present = cells[cells != ""]
    numbers = present.map(number).astype(float)
    is_measurement = is_time or (numbers.notna().all() and numbers.nunique() > MOST_LEVELS)
    return (numbers if is_measurement else present.map(usual_spellings(present)).astype(object)).reindex(cells.index)


def _worth_testing(columns: pd.DataFrame) -> list[str]:
    """With no --label, a small table's columns are all tested."""
    names = [name for name, own in columns.items() if own.dtype == float or 1 < own.nunique() <= MOST_LEVELS]
    if len(names) > MOST_UNNAMED_TESTS:
        say("The table has many columns. Name those that the clusters are to be tested against with --label.")
    return names if len(names) <= MOST_UNNAMED_TESTS else []
