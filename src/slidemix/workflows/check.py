from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from slidemix.cohort.cases import make_cases
from slidemix.cohort.labels import usual_spellings
from slidemix.cohort.matching import Entry, match, read_cohort_table
from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError, some
from slidemix.fates import Fate, tally
from slidemix.features.inspection import common_description
from slidemix.workflows._labelling import keep_labelled, make_tasks
from slidemix.workflows._settings import Settings, resolve
from slidemix.workflows._sizing import Size, embedding_estimate, measure
from slidemix.workflows._study import find_inputs, fold_cases, inspect_all, join_cases, refuse_order_dependence


@dataclass
class Checked:
    """What a run would do. `refusals` is empty if it would start."""

    kind: str = "inputs"
    columns: str = ""
    fates: list[Fate] = field(default_factory=list)
    counts: pd.DataFrame = field(default_factory=pd.DataFrame)  # files by label, site and scale
    estimate: str = ""
    refusals: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> pd.DataFrame:
        return pd.DataFrame(self.fates)

    def __str__(self) -> str:
        reasons = defaultdict(list)
        for fate in self.fates:
            if fate.reason:
                reasons[fate.status, fate.reason].append(fate.id or f"row {fate.row}")
        lines = [self.columns, f"{self.kind.capitalize()}: {tally(self.fates)}." if self.fates else ""]
        lines += [f"  {len(ids)} {status}: {reason} ({some(ids, 3)})" for (status, reason), ids in reasons.items()]
        lines += [f"\n{self.counts.to_string(index=False)}\n" if len(self.counts) else "", self.estimate]
        lines += [f"Would be refused: {why}" for why in self.refusals] or ["Nothing would be refused."]
        return "\n".join(filter(None, lines))


def check(input: str | Path, table: TableLike | None = None, **options: Any) -> Checked:
    """Say what `run` would use, skip and refuse, and how long it would embed, without embedding or writing."""
    settings, checked = resolve(options), Checked()
    try:
        _check(input, table, settings, checked)
    except SlidemixError as error:
        checked.refusals.append(str(error))
    return checked


def _check(input: str | Path, table: TableLike | None, settings: Settings, checked: Checked) -> None:
    """Fill `checked` in, as far as a run would get."""
    rows = None if table is None else read_cohort_table(table, settings)
    found = find_inputs(input, rows, settings.kind)
    checked.kind = found.kind
    entries, others = [Entry(source, "", source.id, "", {}) for source in found.sources], found.passed_over
    if rows is not None:
        matched = match(rows, found.sources, settings)
        entries, others, checked.columns = matched.entries, matched.left_over + others, str(matched)

    files, bad = inspect_all(entry.source for entry in entries) if found.kind == "features" else ({}, {})
    sizes = {name: Size(file.part.instances, file.description.mpp) for name, file in files.items()}
    if found.kind != "features":
        sizes, bad = measure(entries, found.kind, settings)
    others += [
        replace(entry.fate(bad[entry.source.id]), status="failed") for entry in entries if entry.source.id in bad
    ]
    entries = [entry for entry in entries if entry.source.id in sizes]
    checked.fates = [entry.fate() for entry in entries] + others
    if not entries or (bad and files):
        raise SlidemixError(f"{len(bad)} of the {found.kind} cannot be used. Mend or remove them.")
    checked.counts = _counts(entries, sizes, settings)

    if labelled := bool(rows is not None and settings.label):
        tasks = make_tasks(entries, settings)
        entries, unlabelled = keep_labelled(entries, tasks)
        others += unlabelled
        checked.fates = [entry.fate() for entry in entries] + others
    if found.kind == "features":
        description, cohort = common_description(list(files.values())), join_cases(entries, files, settings)
        checked.estimate = f"{sum(part.instances for part in cohort.parts.values()):,} instances of {description}."
        checked.fates, cases = cohort.fates + others, cohort.cases
    else:
        checked.estimate, cases = (
            embedding_estimate(entries, sizes, found.kind, settings),
            make_cases(entries, settings),
        )
    refuse_order_dependence(settings, description.kind if files else found.kind)
    if labelled:
        fold_cases(cases, tasks, settings)


def _counts(entries: list[Entry], sizes: dict[str, Size], settings: Settings) -> pd.DataFrame:
    columns = {}
    for label, task in zip(settings.label, settings.task * len(settings.label), strict=False):
        if task in ("classification", "ordinal") and label in entries[0].cells:
            values = [entry.cells[label] for entry in entries]
            columns[label] = list(map(usual_spellings(values).get, values))
    columns["site "] = [entry.site for entry in entries]
    columns["µm/px"] = [f"{mpp:.2f}" if (mpp := sizes[entry.source.id].mpp) else "" for entry in entries]
    table = pd.DataFrame({name: values for name, values in columns.items() if any(values)})
    return (
        table.value_counts().sort_index().reset_index(name="files").rename(columns=str.strip) if len(table) else table
    )
