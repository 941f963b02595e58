"""From INPUT and a table to cases, bags and folds, with every input accounted for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from slidemix.cohort.cases import Case, make_cases
from slidemix.cohort.folds import Fold, make_folds
from slidemix.cohort.matching import Entry, match, read_cohort_table
from slidemix.cohort.tables import Table, TableLike
from slidemix.errors import InputError, SlidemixError
from slidemix.fates import Fate, tally
from slidemix.features.bags import Bag, Part, moments
from slidemix.features.description import Description, Origin
from slidemix.features.inspection import Inspected, common_description, find_repeats, inspect
from slidemix.models.catalogue import ModelSettings, build
from slidemix.progress import progress, say
from slidemix.sources import Found, Kind, Source, find_sources
from slidemix.tasks.classification import Classification
from slidemix.tasks.targets import Tasks
from slidemix.workflows._labelling import keep_labelled, make_tasks
from slidemix.workflows._settings import Settings


@dataclass(frozen=True)
class Plan:
    """What the table and the file names say, before any file is opened."""

    kind: Kind
    entries: list[Entry]
    tasks: Tasks
    fates: list[Fate]
    columns: dict[str, str | None]


@dataclass(frozen=True)
class Cohort:
    cases: list[Case]
    parts: dict[str, Part]
    fates: list[Fate]

    @cached_property
    def bags(self) -> list[Bag]:
        return [[self.parts[file] for file in case.files] for case in self.cases]


@dataclass(frozen=True)
class Study(Cohort):
    tasks: Tasks
    targets: np.ndarray
    folds: list[Fold]
    description: Description
    origin: Origin | None  # of one file: it says where the encoder's weights came from
    columns: dict[str, str | None]

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return moments(self.bags)

    @cached_property
    def strata(self) -> np.ndarray:
        return self.tasks.strata(self.targets)


def find_inputs(input: str | Path, table: Table | None, kind: Kind | None, out: Path | None = None) -> Found:
    names = set() if table is None else set(table.cells.to_numpy().ravel())
    return find_sources(Path(input), kind, names=names, outside=out)


def plan_study(input: str | Path, table: TableLike, settings: Settings, out: Path | None = None) -> Plan:
    rows = read_cohort_table(table, settings)
    found = find_inputs(input, rows, settings.kind, out)
    matched = match(rows, found.sources, settings)
    say(str(matched))
    tasks = make_tasks(matched.entries, settings)
    entries, unlabelled = keep_labelled(matched.entries, tasks)
    for task in tasks:
        if isinstance(task, Classification):
            positive = f"; the positive class is {task.classes[1]!r}" if task.outputs == 2 else ""
            say(f"Classes of {task.label!r}: {', '.join(task.classes)}{positive}.")
    return Plan(found.kind, entries, tasks, [*matched.left_over, *unlabelled, *found.passed_over], matched.columns)


def fold_cases(cases: list[Case], tasks: Tasks, settings: Settings) -> tuple[np.ndarray, list[Fold]]:
    """Targets and folds, having checked that each fold can be trained."""
    targets = tasks.encode([case.cells for case in cases])
    folds = make_folds(cases, tasks.strata(targets), settings)
    for fold in folds:
        tasks.fit(targets[fold.pool])
    return targets, folds


def refuse_order_dependence(settings: ModelSettings, kind: str | None) -> None:
    if kind == "cells" and not build(settings, 1, 2).aggregator.order_free:
        raise SlidemixError(
            f"{settings.model} depends on the order of its instances, and cells have none. "
            "Use `transformer` in place of `transmil`."
        )


def inspect_all(sources: Iterable[Source]) -> tuple[dict[str, Inspected], dict[str, str]]:
    """The good files, and what is wrong with the others, by id."""
    sources, good, bad = list(sources), {}, {}
    with progress("Checking features", len(sources), "files") as advance:
        for source in sources:
            try:
                good[source.id] = inspect(source)
            except InputError as error:
                bad[source.id] = str(error)
            advance(1)
    return good, bad


def join_cases(entries: list[Entry], files: Mapping[str, Inspected], settings: Settings) -> Cohort:
    repeats = find_repeats([files[e.source.id] for e in entries], {e.source.id: e.patient for e in entries})
    cases = make_cases([entry for entry in entries if entry.source.id in repeats.parts], settings, repeats.links)
    twins = {patient: other for pair in repeats.links for patient, other in (pair, pair[::-1])}
    fates = []
    for entry in entries:
        notes = [f"kept in one fold with {twins[entry.patient]}: they share content"] if entry.patient in twins else []
        if (part := repeats.parts.get(entry.source.id)) and part.dropped:
            notes.append(f"{len(part.dropped)} repeated cell images left out")
        fates.append(
            replace(entry.fate(), reason="; ".join(notes)) if part else entry.fate(repeats.skipped[entry.source.id])
        )
    return Cohort(cases, repeats.parts, fates)


def load_study(plan: Plan, features: Mapping[str, Source], settings: Settings) -> Study:
    """`features` holds the feature file of each entry that has one."""
    files, bad = inspect_all(features.values())
    if bad:
        listing = "\n".join(f"  {features[name].path}: {cause}." for name, cause in list(bad.items())[:20])
        raise SlidemixError(f"{len(bad)} feature files cannot be used. Mend or remove them:\n{listing}")
    description = common_description(list(files.values()))
    entries = [entry for entry in plan.entries if entry.source.id in files]
    make_tasks(entries, settings)  # failed slides may have left a class too small
    cohort = join_cases(entries, files, settings)
    targets, folds = fold_cases(cohort.cases, plan.tasks, settings)
    placed = {file for fold in folds for row in fold.pool + fold.test for file in cohort.cases[row].files}
    fates = [
        replace(fate, status="skipped", reason="no split names it")
        if fate.status == "used" and fate.id not in placed
        else fate
        for fate in cohort.fates
    ] + plan.fates
    say(f"{len({case.patient for case in cohort.cases})} patients; {description}. Inputs: {tally(fates)}.")
    if not description.encoder:
        say("The files record no encoder, so they are matched by their width alone.")
    origin = next(iter(files.values())).origin
    return Study(cohort.cases, cohort.parts, fates, plan.tasks, targets, folds, description, origin, plan.columns)


def study_of_features(features: str | Path, table: TableLike, settings: Settings, out: Path) -> Study:
    plan = plan_study(features, table, settings, out)
    if plan.kind != "features":
        raise SlidemixError(f"{features} holds {plan.kind}, not features. Use `slidemix run`, or `embed` them first.")
    return load_study(plan, {entry.source.id: entry.source for entry in plan.entries}, settings)
