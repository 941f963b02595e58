"""From new slides, cells or features to bags that a saved run can read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from slidemix.cohort.cases import make_cases
from slidemix.cohort.config import TableConfig
from slidemix.cohort.matching import Entry
from slidemix.core.errors import SlidemixError
from slidemix.core.text import natural_order
from slidemix.extraction.embedder import EmbeddingJob
from slidemix.inference.new_encoder import check_encoders
from slidemix.inference.new_sources import doubts_about_gaps, plan_new_sources, read_new_sources
from slidemix.inference.new_units import check_clinical, refuse_other_label_units
from slidemix.inference.predictor import RunPredictor, regions_as_trained
from slidemix.io.discovery import FoundInputs, Kind, find_pictures
from slidemix.io.features.spec import FeatureSpec
from slidemix.io.output import Folder
from slidemix.io.slides.config import RegionConfig
from slidemix.io.tables.table import Table, TableLike
from slidemix.progress import say
from slidemix.regions.opening import checked_drawings
from slidemix.runs.run import SavedRun
from slidemix.settings.commands import Settings
from slidemix.settings.unused import unused_by_new_cases
from slidemix.study.cohort import Cohort, UnusableFiles, join_cases, read_features
from slidemix.study.extras import Extras, without_main_input
from slidemix.study.new_labels import AsTrained, match_as_trained
from slidemix.study.plan import Plan, find_inputs

if TYPE_CHECKING:
    from slidemix.regions.drawings import Drawings


@dataclass(frozen=True, kw_only=True)
class NewCohort(Cohort):
    """Cases that a saved run is applied to."""

    jobs: dict[str, EmbeddingJob]  # how each slide or cell folder was embedded, by file id
    kind: Kind  # of the main input

    @property
    def pictures(self) -> dict[str, Path]:
        """Return the slides or cell folders, by file id."""
        return {name: job.input.path for name, job in self.jobs.items()}


@dataclass(frozen=True)
class NewPlan:
    """New inputs with their rows, before any is opened."""

    plan: Plan
    config: TableConfig  # that the table was read with
    doubts: dict[str, list[str]]  # about the clinical values, by file id


def load_new_cases(
    predictor: RunPredictor,
    input: str | Path,
    table: TableLike | None,
    settings: Settings,
    features: Path,
    folder: Folder | None = None,
    *,
    fitted_on: bool = False,
) -> NewCohort:
    """Return the cases, having refused inputs that are unlike the run's. A file that cannot be used fails alone.

    Images are embedded into `features`, which lies in the command's `folder` if there is one. If anything is to be
    `fitted_on` the cases, a file on another scale than the rest fails too.
    """
    run, out = predictor.run, folder.path if folder else None
    rows = read_new_table(run, table, settings)
    planned = plan_new_cases(run, find_new_inputs(run, input, rows, settings, out), rows, settings, out)
    return load_planned(predictor, planned, settings, features, folder, fitted_on=fitted_on)


def load_planned(
    predictor: RunPredictor,
    planned: NewPlan,
    settings: Settings,
    features: Path,
    folder: Folder | None,
    earlier: Sequence[Entry] = (),
    *,
    adding: bool = False,
    fitted_on: bool = False,
) -> NewCohort:
    """Return the plan's cases, with the feature files of `earlier` inputs. `adding` spares other features."""
    run, trained = predictor.run, predictor.run.record.features
    regions = regions_as_trained(run.record, settings.study.drawings)
    plan, config, doubts = planned.plan, planned.config, planned.doubts
    jobs, kind = {}, plan.kind
    if kind != "features" and plan.entries:
        _check_regions(trained, regions, plan.drawings, None)
        embedded = predictor.embed(
            plan.found, trained, plan.stated_mpp, settings.embedding, features, folder, adding=adding
        )
        jobs = {entry.input.id: EmbeddingJob(entry.input, entry.slide_mpp, features) for entry in plan.entries}
        plan = plan.with_features(embedded.features, embedded.failures)
    if earlier:
        plan = replace(plan, entries=sorted([*plan.entries, *earlier], key=lambda entry: natural_order(entry.input.id)))
    if not plan.entries:
        raise UnusableFiles.among(plan.statuses)

    slides = find_pictures(settings.pictures.slides) if plan.drawings else {}
    main = read_features(
        plan, settings.study, slides, strict=False, fitted_on=fitted_on, exclusion=run.record.exclusion
    )
    if conflicts := "; ".join(main.features.conflicts(trained)):
        remedy = " Give it the images." if main.features.tokens != trained.tokens else ""
        raise SlidemixError(f"These features were not made like the run's ({conflicts}). It needs {trained}.{remedy}")
    if not jobs:
        _check_regions(trained, regions, plan.drawings, main.features)

    patients = {entry.patient for entry in main.plan.entries}
    of_patients = [source.of_patients(patients) if adding else source for source in plan.extras.sources]
    sources = read_new_sources(
        predictor, of_patients, settings.embedding, features, folder, adding=adding, fitted_on=fitted_on
    )
    cohort = join_cases(main, config, sources)
    for name, about_sources in check_encoders(predictor, cohort, main.features, sources).items():
        doubts.setdefault(name, []).extend(about_sources)
    for case in cohort.cases:
        if about_gaps := doubts_about_gaps(run.record.spec, case):
            doubts.setdefault(case.files[0], []).extend(about_gaps)
    return NewCohort(
        cohort.cases, cohort.files, cohort.statuses, clinical=cohort.clinical, doubts=doubts, jobs=jobs, kind=kind
    )


def _as_trained(run: SavedRun) -> AsTrained:
    return AsTrained(run.tasks, run.record.columns, run.record.settings, run.record.spec.clinical)


def read_new_table(run: SavedRun, table: TableLike | None, settings: Settings) -> Table | None:
    """Return the table of the new cases, read as the run's was."""
    return None if table is None else _as_trained(run).read(table, settings.study.table)


def find_new_inputs(
    run: SavedRun,
    input: str | Path,
    rows: Table | None,
    settings: Settings,
    out: Path | None,
    among: Sequence[Path] | None = None,
    kind: Kind | None = None,
) -> FoundInputs:
    """Return the bags under `input`, or those that lie `among` some of its files."""
    kind, layout = kind or settings.embedding.images.kind, settings.study.arrangement.layout
    is_smears = run.record.features.input_kind == "smears"
    return find_inputs(input, rows, kind, out, layout, expects_smears=is_smears, among=among)


def plan_new_cases(
    run: SavedRun,
    found: FoundInputs,
    rows: Table | None,
    settings: Settings,
    out: Path | None,
    held: Collection[str] = (),
) -> NewPlan:
    """Return the plan, having refused what the table and the drawings alone rule out. `held` inputs need no row."""
    record, config = run.record, settings.study.table
    regions = regions_as_trained(record, settings.study.drawings)
    if rows is not None and not config.covariates:
        config = config.replace(covariates=[name for name in record.settings["covariates"] if rows.find(name)])
    study, is_growing = settings.study.replace(table=config), settings.watching.watch or bool(held)
    matched = match_as_trained(_as_trained(run), rows, found.inputs, study, held, is_growing=is_growing)
    entries, doubts = check_clinical(run, matched.entries, settings.study)
    refuse_other_label_units(run, make_cases(entries, config), config)
    plan = Plan.of(found, replace(matched, entries=entries), checked_drawings(regions, found.kind), settings.study)
    sources = plan_new_sources(record.spec, settings.study.inputs, entries, rows, plan.columns["patient"], out)
    plan = replace(plan, extras=Extras(record.spec.clinical, sources))
    settings.refuse(unused_by_new_cases(settings, plan.kinds))
    if record.spec.sources or record.spec.clinical:
        for line in without_main_input(matched.left_over):
            say(line)
    return NewPlan(plan, config, doubts)


def _check_regions(
    trained: FeatureSpec, given: RegionConfig, drawings: "Drawings | None", features: FeatureSpec | None
) -> None:
    """Refuse whole slides for a run of drawn regions. `features` describes the input, unless that is images."""
    new = features if features and features.has_regions else FeatureSpec(width=trained.width)
    if drawings and drawings.selects:
        new = new.model_copy(update=drawings.spec)
    if trained.has_regions and not (new.has_regions or given.whole_slides):
        raise SlidemixError(
            f"The run was trained only on tiles {trained.regions}. Give these slides' drawings with --regions, or "
            "use all their tiles with --whole-slides, for which the run's figures do not hold."
        )
    if new.regions.casefold() != trained.regions.casefold():
        then, now = (f"tiles {spec.regions}" if spec.has_regions else "whole slides" for spec in (trained, new))
        say(f"The run was trained on {then}, and is given {now}. Its figures may not hold.")
