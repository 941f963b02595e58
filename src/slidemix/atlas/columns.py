"""All that a table says of an atlas's cases, as classes and measurements."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from slidemix.cohort.cases import Case
from slidemix.cohort.codes import refuse_idle_as_written
from slidemix.cohort.config import TableConfig
from slidemix.cohort.events import read_events, refuse_absent_values, refuse_unfit_times, time_in
from slidemix.cohort.identifiers import heads_a_person
from slidemix.cohort.labels import usual_spellings
from slidemix.cohort.matching import Matched
from slidemix.cohort.measurements import bare, codes_among, sure_codes
from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import spelling_key
from slidemix.evaluation.covariates import MAX_LEVELS, is_measurement, typed
from slidemix.io.tables.missing import without_code
from slidemix.io.tables.table import Table, is_named
from slidemix.progress import say

MAX_UNNAMED_TESTS = 8


@dataclass(frozen=True)
class Columns:
    """The table's values for an atlas's cases, and which columns the clusters are tested against."""

    values: pd.DataFrame  # a row per case; measurements are floats, classes are text, and gaps are NaN
    tested: list[str]
    site: str | None = None
    events: dict[str, pd.Series] = field(default_factory=dict)  # by the column of their times


def read_columns(rows: Table, matched: Matched, cases: Sequence[Case], config: TableConfig) -> Columns:
    """Read the table's columns as classes and measurements. `--classes` and `--event` belong to the first label."""
    if (config.event or config.classes) and not config.label:
        raise SlidemixError("--event and --classes belong to a label. Name its column with --label.")
    cells = _cells(rows, matched, cases, config)
    named, events = [rows.column(name) for name in [*config.label, *config.covariates]], {}
    refuse_idle_as_written(config.as_written, list(cells))
    for name in [name for name in cells if not is_named(name, config.as_written) and name != matched.columns["site"]]:
        texts = list(cells[name])
        if name in named:
            codes = sure_codes(name, texts, are_times=bool(config.event) and name == named[0])
        elif codes := codes_among(texts):  # a column that nobody asked for does not stop the atlas
            say(
                f"In column {name!r}, slidemix reads {some(sorted(codes))} as a code for “unknown”. If it is a true "
                f"value, add --as-written {name!r}."
            )
        cells[name] = cells[name].mask(cells[name].isin(codes), "")
    values = pd.DataFrame({name: typed(list(cells[name])).set_axis(cells.index) for name in cells}, index=cells.index)
    if config.event:
        stated = cells[rows.column(config.event)]
        refuse_absent_values(config.event, stated, config.event_value)
        seen = stated.map(read_events(config.event, stated, config.event_value))
        times = [time_in(text) for text in cells[named[0]]]
        refuse_unfit_times(named[0], config.event, list(zip(times, seen.fillna(""), strict=True)))
        values[named[0]], events[named[0]] = pd.Series(times, cells.index, float), seen.astype(float)
    elif config.classes:
        values[named[0]] = _only(config.classes, cells[named[0]])
    for name in (name for name in values if is_measurement(values[name])):
        if unread := {text for text in cells[name][values[name].isna()] if bare(without_code(text))}:
            say(
                f"Column {name!r} is a measurement, so what is not a number there counts as missing: "
                f"{some(map(repr, sorted(unread)), 3)}."
            )
    if site := matched.columns["site"]:
        values[site] = _classes(pd.Series([case.site for case in cases], values.index))
    tested = dict.fromkeys(filter(None, [*(named or _worth_testing(values)), site]))
    return Columns(values, list(tested), site, events)


def _cells(rows: Table, matched: Matched, cases: Sequence[Case], config: TableConfig) -> pd.DataFrame:
    """Return each case's cells in all columns but those that name people, empty where the case's files differ."""
    row_of = {entry.input.id: entry.row for entry in matched.entries}
    by_row = rows.cells.set_axis(rows.cells.index.map(str))
    naming = [matched.columns[role] for role in ("id", "patient")]
    carried = {rows.column(name): name for name in config.carried()}
    cells = {}
    for heading in by_row:
        if heading in carried:
            cells[heading] = [case.values[carried[heading]] for case in cases]
        elif heading not in naming and not heads_a_person(heading) and by_row.index.is_unique:
            with suppress(SlidemixError):  # named twice, or in a doubtful encoding
                column = by_row[rows.column(heading)].to_dict()
                found = ({column[row_of[name]] for name in case.files} - {""} for case in cases)
                cells[heading] = [texts.pop() if len(texts) == 1 else "" for texts in found]
    return pd.DataFrame(cells, [case.id for case in cases], dtype=object)


def _classes(cells: pd.Series) -> pd.Series:
    return cells.map(usual_spellings(filter(None, cells))).astype(object)


def _only(classes: Sequence[str], cells: pd.Series) -> pd.Series:
    keys = cells.map(spelling_key)
    if absent := [name for name in classes if spelling_key(name) not in set(keys)]:
        raise SlidemixError(f"--classes: {unknown('class', absent[0], filter(None, cells))}")
    return _classes(cells.where(keys.isin(map(spelling_key, classes)), ""))


def _worth_testing(values: pd.DataFrame) -> list[str]:
    """Return the columns to test when no `--label` is given: all that can be, if the table is small."""
    names = [name for name, column in values.items() if column.dtype == float or 1 < column.nunique() <= MAX_LEVELS]
    if len(names) > MAX_UNNAMED_TESTS:
        say("The table has many columns. Name those that the clusters are to be tested against with --label.")
    return names if len(names) <= MAX_UNNAMED_TESTS else []
