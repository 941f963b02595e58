"""The cases of an atlas, which need no labels."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidemix.atlas.columns import Columns, read_columns
from slidemix.cohort.config import NO_COLUMN, TableConfig
from slidemix.cohort.matching import match, read_cohort_table
from slidemix.core.errors import SlidemixError
from slidemix.core.text import how_many
from slidemix.io.features.spec import FeatureSpec
from slidemix.io.status import tally
from slidemix.io.tables.table import Table, TableLike
from slidemix.progress import say
from slidemix.regions.opening import checked_drawings
from slidemix.runs.run import SavedRun
from slidemix.study.cohort import Cohort, join_cases, read_features
from slidemix.study.config import StudyConfig
from slidemix.study.plan import Plan, find_inputs

FILE, PATIENT = " file", " patient"  # no table's heading starts with a space


@dataclass(frozen=True)
class AtlasCohort(Cohort):
    """A cohort with the columns that its clusters are tested against."""

    features: FeatureSpec
    columns: Columns

    @property
    def groups(self) -> pd.Series:
        """Return each case's patient, where patients who share a slide count as one."""
        return pd.Series({case.id: case.group for case in self.cases})


def load_cohort(
    features: str | Path,
    table: TableLike | None,
    study: StudyConfig,
    run: SavedRun | None,
    slides: dict[str, Path],
    out: Path,
) -> AtlasCohort:
    """Return the cases with all that the table, or else the run, says of them. A damaged file fails alone."""
    config, drawings = study.table, checked_drawings(study.drawings)
    rows = None if table is None else read_cohort_table(table, config)
    found = find_inputs(features, rows, None, out, study.arrangement.layout)
    if found.kind != "features":
        raise SlidemixError(f"{features} holds {found.kind}, not features. Run `slidemix embed` on them first.")
    if rows is None:
        rows, config = _stand_in_table([file.id for file in found.inputs], run, config)
    config = _as_trained(config, rows, run) if run else config
    matched = match(rows, found.inputs, config)
    if table is not None:
        say(str(matched))
    plan = Plan.of(found, matched, drawings, study)
    if not plan.entries:
        raise SlidemixError("No feature file can be used. Check the table's --id and --patient.")
    main = read_features(plan, study, slides, strict=False, fitted_on=True)
    cohort, spec = join_cases(main, config), main.features
    if run and (conflicts := "; ".join(spec.conflicts(run.record.features))):
        raise SlidemixError(f"These features were not made like those of --run ({conflicts}). Give the run's own.")
    say(
        f"The cohort has {how_many(len({case.patient for case in cohort.cases}), 'patient')}, with {spec}. Inputs: "
        f"{tally(cohort.statuses)}."
    )
    columns = read_columns(rows, matched, cohort.cases, config)
    return AtlasCohort(cohort.cases, cohort.files, cohort.statuses, spec, columns)


def _stand_in_table(names: list[str], run: SavedRun | None, config: TableConfig) -> tuple[Table, TableConfig]:
    """Return a row for each file, with what the run knows of it, and the settings that read those rows."""
    if config.label or config.site or config.covariates or (config.patient and not config.no_patient_column):
        raise SlidemixError("--label, --patient, --site and --covariates name columns of a table. Give the table.")
    cells = pd.DataFrame({FILE: names}, index=[""] * len(names))
    known = {name: case for case in run.record.cases for name in case.files} if run else {}
    cases = [known.get(name) for name in names]
    if not (run and any(cases)):
        return Table("the files", cells), config.replace(id=FILE, patient=NO_COLUMN)
    events = [task.event for task in run.tasks.survival]
    for column in [*(task.label for task in run.tasks), *events]:
        cells[column] = [case.values.get(column, "") if case else "" for case in cases]
    cells[PATIENT] = [case.patient if case else name for name, case in zip(names, cases, strict=True)]
    if site := run.record.columns["site"]:
        cells[site] = [case.site if case else "" for case in cases]
    chosen = {
        "id": FILE,
        "patient": PATIENT,
        "unit": run.record.settings["unit"],
        "event_value": ["1"] if events else [],
    }
    return Table("the run", cells), config.replace(**chosen)


def _as_trained(config: TableConfig, rows: Table, run: SavedRun) -> TableConfig:
    """Return the settings with the columns that were named for training, so that they need not be named again."""
    roles = {role: run.record.columns[role] for role in ("patient", "site") if not getattr(config, role)}
    config = config.replace(**{role: name for role, name in roles.items() if name and rows.find(name)})
    tasks = [task for task in run.tasks if rows.find(task.label)]
    if config.label or not tasks:
        return config
    times = [task for task in run.tasks.survival if task in tasks]
    return config.replace(
        label=list(dict.fromkeys(task.label for task in [*times, *tasks])),
        event=config.event or (times[0].event if times else None),
        event_value=config.event_value or run.record.settings.get("event_value", []),
    )
