"""What a study knows of its patients besides the main input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from slidemix.cohort.cases import Case
from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.folds import Fold
from slidemix.cohort.matching import NO_FILE, Entry
from slidemix.core.errors import SlidemixError, some
from slidemix.io.status import InputStatus
from slidemix.io.tables.table import Table, is_named
from slidemix.study.clinical import cells_of
from slidemix.study.config import StudyConfig
from slidemix.study.giveaways import giveaways
from slidemix.study.sources import SourcePlan, plan_source
from slidemix.tasks.targets import Tasks

MIN_WITH_SOURCE = 4  # training patients


@dataclass(frozen=True)
class Extras:
    """A study's clinical columns and further sources, with the warnings about them."""

    clinical: Sequence[ClinicalColumn] = ()
    sources: Sequence[SourcePlan] = ()
    giveaways: list[str] = field(default_factory=list)
    patients: int = 0
    left_out: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        columns = [f"{c.name} ({'a number' if c.kind == 'number' else 'a category'})" for c in self.clinical]
        lines = [f"Clinical inputs: {some(columns, 40)}."] if columns else []
        for source in self.sources:
            having = len({owner.patient for owner in source.owners.values()})
            lines.append(f"Source {source.name}: {having} of {self.patients} patients have it.")
        return "\n".join(lines + self.left_out + self.giveaways)


def without_main_input(statuses: Sequence[InputStatus]) -> list[str]:
    """Return a notice of the patients who are left out because they have only further inputs."""
    if not (ids := [status.id for status in statuses if status.reason == NO_FILE]):
        return []
    return [
        f"Left out, with no file in the main input: {some(ids, 3)} ({len(ids)} of the table's rows). A case needs the "
        "main input even if it has a source or clinical data."
    ]


def clinical_columns(names: Sequence[str], entries: Sequence[Entry], config: StudyConfig) -> list[ClinicalColumn]:
    """Return the named columns, each with the type and the range that these entries give it."""
    unit, as_written = config.table.unit, config.table.as_written
    return [
        ClinicalColumn.of(name, cells_of(entries, name, unit), as_written=is_named(name, as_written)) for name in names
    ]


def plan_extras(
    clinical: Sequence[str],
    entries: Sequence[Entry],
    left_over: Sequence[InputStatus],
    rows: Table | None,
    patient_column: str | None,
    tasks: Tasks | None,
    config: StudyConfig,
    out: Path | None = None,
) -> Extras:
    """Return the clinical columns with their types, and the further sources with each file's patient."""
    columns = clinical_columns(clinical, entries, config)
    paths = config.inputs.sources()
    sources = [plan_source(name, path, entries, rows, patient_column, out) for name, path in paths.items()]
    told = list(giveaways(entries, columns, tasks)) if tasks else []
    left_out = without_main_input(left_over) if config.inputs.is_given else []
    return Extras(columns, sources, told, len({entry.patient for entry in entries}), left_out)


def refuse_scarce_sources(cases: Sequence[Case], targets: np.ndarray, tasks: Tasks, folds: Sequence[Fold]) -> None:
    """Refuse a further source that too few of some fold's training patients have."""
    for name in cases[0].sources:
        for fold in folds:
            rows = [row for row in fold.pool if cases[row].sources[name]]
            try:
                if len({cases[row].group for row in rows}) < MIN_WITH_SOURCE:
                    raise SlidemixError
                tasks.fit(targets[rows])
            except SlidemixError as error:
                raise SlidemixError(
                    f"--source {name} cannot be learnt from: in fold {fold.name}, {len(rows)} training cases have it, "
                    "which is too few or leaves out a class or all events. Add its missing files, or leave it out."
                ) from error
