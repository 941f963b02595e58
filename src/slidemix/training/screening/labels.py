"""The columns that a screen asks about, each read on its own, so that one which cannot be used stops no other."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from scipy.stats import rankdata

from slidemix.cohort.class_names import graded
from slidemix.cohort.config import TableConfig
from slidemix.cohort.events import refuse_absent_values
from slidemix.cohort.labels import usual_spellings
from slidemix.cohort.matching import Entry
from slidemix.cohort.measurements import FEW_VALUES, holds_numbers, looks_like_a_code, measured, sure_codes
from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import natural_order, spelling_key
from slidemix.io.tables.missing import without_code
from slidemix.io.tables.table import Table, is_named
from slidemix.learners.closed_form.responses import responses
from slidemix.study.labelling import KINDS
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.tasks.targets import AnyTask

AUTO = "auto"
MIN_PATIENTS = 5  # in a class, with an event, or with another value than the commonest
MAX_CLASSES = 50


@dataclass(frozen=True)
class Label:
    """A column that can be screened, with the cases that have a value in it."""

    task: AnyTask
    rows: np.ndarray  # in the cohort
    targets: np.ndarray  # rows × 2
    note: str = ""

    def responses(self, seen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the `seen` patients' labels as centred columns of numbers: indicators, values or residuals."""
        targets = self.targets[seen]
        if self.task.class_names:
            values = np.eye(self.task.outputs)[targets[:, 0].astype(int)]
        elif not self.task.event_column:
            values = targets[:, :1]
        elif targets[:, 1].any():
            residuals, weights = responses(self.task, targets, self.task.fit(targets))
            values = np.asarray(residuals) * np.asarray(weights)[:, None]
        else:  # no event to learn from
            values = np.zeros((len(targets), 1))
        return values - values.mean(0)

    def contrasts(self) -> np.ndarray:
        """Return the columns that P is about, each with a spread of 1.

        Grades have their trend beside their indicators, since names such as C1 to C5 may only seem to have an order.
        """
        values = self.targets[:, :1] if self.task.outputs == 2 else self.responses()
        if self.task.kind == "ordinal" and self.task.outputs > 2:
            values = np.c_[values, self.targets[:, 0]]
        return (values - values.mean(0)) / np.where(values.std(0) > 0, values.std(0), 1)


def asked_columns(table: Table, patterns: Sequence[str], kinds: Sequence[str]) -> tuple[dict[str, str], set[str]]:
    """Return each column that a pattern matches with its kind, and which of them are named in full.

    A name in full counts before any pattern, and a later pattern before an earlier one.
    """
    if not patterns:
        raise SlidemixError("Name the columns to screen with --label, such as --label 'mut_*'.")
    if len(kinds) not in (1, len(patterns)):
        raise SlidemixError("Give either one --task for all the labels, or one for each --label.")
    matched: dict[str, str] = {}
    named = {}
    for pattern, kind in zip(patterns, list(kinds) * (len(patterns) // len(kinds)), strict=True):
        if kind not in (AUTO, *KINDS):
            raise unknown("task", kind, (AUTO, *KINDS))
        # Headings often hold brackets, as in "Leukocytes [#/volume]", so only * and ? are special.
        plain = pattern.casefold().replace("[", "[[]")
        if not {"*", "?"} & set(pattern) or pattern in table.cells:
            named[table.column(pattern)] = kind
        elif columns := [name for name in table.cells if fnmatchcase(name.casefold(), plain)]:
            matched |= dict.fromkeys(columns, kind)
        else:
            raise SlidemixError(f"--label {pattern} matches no column. {table.name} has {some(table.cells, 10)}.")
    return matched | named, set(named)


def event_columns(table: Table, times: Sequence[str], config: TableConfig) -> dict[str, str]:
    """Return the event column of each survival time. A * in --event stands for what it stands for in --label."""
    if not times:
        if config.event or config.event_value:
            raise SlidemixError(
                "--event and --event-value belong to a survival time. Give each --label a --task, as in "
                "--label 'mut_*' --task auto --label months --task survival."
            )
        return {}
    if not config.event:
        raise SlidemixError("Survival needs --event, the column that says whether the event was seen.")
    event = config.event
    named = {time: table.find(event) or event.replace("*", _stem(time, config.label)) for time in times}
    columns = {time: column for time, name in named.items() if (column := table.column(name)) != time}
    if not columns or len(set(columns.values())) < len(columns):
        raise SlidemixError(
            f"--event {event} cannot be the event of {some(times)}: each time needs a column of its own. Pair them as "
            "in --label '*_months' --event '*_status', or screen them one by one."
        )
    refuse_absent_values(event, table.cells[list(columns.values())].to_numpy().flat, config.event_value)
    return columns


def _stem(column: str, patterns: Sequence[str]) -> str:
    """Return what the * stands for in the last pattern with one * that matches the column, or else the whole name."""
    starred = (re.escape(pattern).replace(r"\*", "(.*)") for pattern in reversed(patterns) if pattern.count("*") == 1)
    matches = (re.fullmatch(pattern.replace(r"\?", "."), column, re.IGNORECASE) for pattern in starred)
    return next((found[1] for found in matches if found), column)


def read_label(name: str, kind: str, entries: list[Entry], groups: Sequence[str], config: TableConfig) -> Label:
    """Return the label, from an entry and a group for each case. The refusal says why it cannot be screened."""
    texts = [entry.values[name] for entry in entries]
    if not any(stated := {without_code(text) for text in set(texts)} - {""}):
        raise SlidemixError("No patient with features has a value.")
    if kind == AUTO:
        kind = _kind_of(stated)
    task: AnyTask
    if kind in ("regression", "survival"):
        task = Regression(label=name) if kind == "regression" else Survival(label=name, event=str(config.event))
        cleaned = task.clean_cells(entries, config.event_value, config.as_written)
        targets, note = np.array([task.encode(cells) for cells in cleaned], float), ""
    else:
        task, note = _classes(name, kind, texts, stated, config.as_written)
        by_text = {text: task.encode({name: text}) for text in set(texts)}
        targets = np.array([by_text[text] for text in texts], float)
    # Cases that share a slide or a barcode are one person, and shuffling must not count them as several.
    firsts = {groups[row]: row for row in np.flatnonzero(~np.isnan(targets[:, 0]))[::-1]}
    rows = np.array(sorted(firsts.values()), int)
    targets = targets[rows]
    if kind == "regression":  # or a skewed one, such as a gene's expression, would rest on its few largest values
        targets[:, 0] = rankdata(targets[:, 0])
    _refuse_rare(label := Label(task, rows, targets, note))
    return label


def _kind_of(values: Collection[str]) -> str:
    """Return the kind of a column with these values. A few numbers may be codes, so they are not taken as grades."""
    names = sorted(set(usual_spellings(values).values()))
    if holds_numbers(names):
        return "regression" if len(names) > FEW_VALUES else "classification"
    return "ordinal" if len(names) > 2 and graded(names) else "classification"


def _classes(
    name: str, kind: str, texts: Sequence[str], stated: set[str], as_written: Sequence[str]
) -> tuple[Classification, str]:
    """Return the task of the classes that have enough patients, and a note on any others."""
    if any(looks_like_a_code(measured(text) or 0) for text in stated) and not is_named(name, as_written):
        stated = stated - sure_codes(name, texts)
    spellings = usual_spellings(text for text in texts if text in stated)
    counts = Counter(spellings[text] for text in texts if text in stated)
    classes = sorted((each for each in counts if counts[each] >= MIN_PATIENTS), key=natural_order)
    rare = [each for each in counts if each not in classes]
    is_mostly_rare = 2 * sum(counts[each] for each in rare) > counts.total()
    if len(classes) > MAX_CLASSES or (len(counts) > FEW_VALUES and is_mostly_rare):
        raise SlidemixError(f"It has {len(counts)} different values, as ids, dates or notes do.")
    if len(classes) < 2:
        sizes = some(f"{each} ({count})" for each, count in counts.most_common())
        raise SlidemixError(f"Too rare: two classes need {MIN_PATIENTS} patients each, and it has {sizes}.")
    if kind == "ordinal" and len(classes) > 2 and not (classes := graded(classes) or []):
        raise SlidemixError(f"The order of its grades is unclear: {some(counts)}. Number them, or leave out --task.")
    sizes = some(f"{each} ({counts[each]})" for each in rare)
    task = Classification.model_validate({"label": name, "kind": kind, "classes": classes})
    return task, f"Classes of fewer than {MIN_PATIENTS} patients are left out: {sizes}." if rare else ""


def _refuse_rare(label: Label) -> None:
    if label.task.event_column:
        count, what = int(label.targets[:, 1].sum()), "an event"
    else:
        commonest = np.unique(label.targets[:, 0], return_counts=True)[1].max(initial=0)
        count, what = len(label.rows) - commonest, "another value than the commonest"
    if count < MIN_PATIENTS:
        raise SlidemixError(
            f"Too rare: {MIN_PATIENTS} patients must have {what}, and {count} {'does' if count == 1 else 'do'}."
        )


def agreed_cell(patient: str, cells: Collection[str]) -> str:
    """Return the value that a patient's rows give, which may fill each other's gaps but must not disagree."""
    if len(cells) == 1:
        return next(iter(cells))
    values = {spelling_key(text): text for text in sorted(cells) if without_code(text)}
    if len(values) > 1:
        raise SlidemixError(f"Patient {patient!r} has different values: {some(values.values())}. Correct the table.")
    return next(iter(values.values()), "")
