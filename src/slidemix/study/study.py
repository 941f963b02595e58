"""A cohort to train on: its targets, its folds and its working set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from slidemix.bags.clusters import Exclusion
from slidemix.bags.inspection import inspect
from slidemix.bags.usual_sizes import UsualSizes
from slidemix.bags.working_set import WorkingSet, WorkingSetWriter
from slidemix.cohort.cases import Case, make_cases
from slidemix.cohort.corrections import Correction, refuse_misplaced
from slidemix.cohort.folds import Fold, inner_folds, make_folds
from slidemix.cohort.kept_folds import Digests, EarlierFolds
from slidemix.core.text import how_many
from slidemix.instances.labels import InstanceLabels, Placing, read_labels
from slidemix.io.discovery import FoundInput
from slidemix.io.features.spec import FeatureSpec, Origin
from slidemix.io.status import tally
from slidemix.progress import say
from slidemix.study.cohort import Cohort, join_cases, read_features
from slidemix.study.config import StudyConfig
from slidemix.study.external_copies import as_cohort, read_external, without_external_copies
from slidemix.study.extras import refuse_scarce_sources
from slidemix.study.labelling import make_tasks
from slidemix.study.plan import Plan
from slidemix.study.sources import SourceFiles, read_source
from slidemix.tasks.targets import Tasks


@dataclass(frozen=True)
class FoldedCohort(Cohort):
    """A cohort whose files are read and whose cases are in folds. Without a task, it has no folds."""

    tasks: Tasks
    targets: np.ndarray
    folds: list[Fold]
    features: FeatureSpec
    origin: Origin | None  # of one file: it says where the encoder's weights came from
    columns: dict[str, str | None]
    main_name: str  # of the main input, beside those of the further `sources`
    sources: Mapping[str, FeatureSpec]
    giveaways: list[str]
    source_sizes: Mapping[str, UsualSizes] = field(default_factory=dict, kw_only=True)
    cautions: Sequence[str] = field(default=(), kw_only=True)
    exclusion: Exclusion | None = field(default=None, kw_only=True)
    external: Cohort | None = field(default=None, kw_only=True)  # whom --external sets apart
    instance_labels: InstanceLabels | None = field(default=None, kw_only=True)
    placing: Placing = field(default_factory=dict, kw_only=True)
    corrections: Sequence[Correction] = field(default=(), kw_only=True)
    # With --previous: each case's patient's rows in that run, and the patients who could not keep their fold.
    earlier_rows: Sequence[Sequence[int]] = field(default=(), kw_only=True)
    moved: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Study(FoldedCohort):
    """A folded cohort with the sample of its instances that models train on."""

    working_set: WorkingSet
    borrowed_strata: np.ndarray | None = None  # of another label, whose folds and inner folds it shares
    # Each out-of-distribution detector's file and test scores, by what it was fitted on. Studies may share them.
    detectors: dict[str, tuple[Path, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def strata(self) -> np.ndarray:
        """Return a number for each case, which folds share out evenly."""
        return self.tasks.strata(self.targets)

    def inner_folds(self, fold: Fold) -> list[list[int]]:
        """Return the parts into which a fold's training cases are split for weighing and calibrating models."""
        return inner_folds(self.cases, self.strata if self.borrowed_strata is None else self.borrowed_strata, fold)


def fold_cases(
    cases: list[Case],
    tasks: Tasks,
    config: StudyConfig,
    earlier: EarlierFolds | None = None,
    digests: Digests | None = None,
) -> tuple[np.ndarray, list[Fold]]:
    """Return the targets and the folds, having checked that each fold can be trained and calibrated."""
    targets = tasks.encode([case.values for case in cases])
    folds = _folds(cases, tasks.strata(targets), config, earlier, digests or {})
    check_folds(cases, tasks, targets, folds, config)
    return targets, folds


def _folds(
    cases: list[Case], strata: np.ndarray, config: StudyConfig, earlier: EarlierFolds | None, digests: Digests
) -> list[Fold]:
    return (
        earlier.carried_on(cases, digests, strata, config.folds) if earlier else make_folds(cases, strata, config.folds)
    )


def check_folds(cases: list[Case], tasks: Tasks, targets: np.ndarray, folds: list[Fold], config: StudyConfig) -> None:
    """Refuse folds that cannot be trained or calibrated."""
    for fold in folds:
        tasks.fit(targets[fold.pool])
        rows = sorted({row for member in fold.members for row in member.validation})
        tasks.check_calibration(targets[rows], [cases[row].group for row in rows], config.tasks)
    refuse_scarce_sources(cases, targets, tasks, folds)


def validate_folds(plan: Plan, config: StudyConfig) -> None:
    """Refuse whatever the table alone rules out, before hours go into the files."""
    Exclusion.of(config.exclusion)
    if plan.tasks.tasks:
        make_tasks(plan.entries, config)
        fold_cases(make_cases(plan.entries, config.table), plan.tasks, config, plan.inheritance.folds)


def load_study(
    plan: Plan, config: StudyConfig, writer: WorkingSetWriter, slides: Mapping[str, Path] | None = None
) -> Study:
    """Return the plan's study. Each feature file is read once into `writer`, which several studies may share."""
    cohort = read_cohort(plan, config, slides, writer)
    patients = len({case.patient for case in cohort.cases})
    say(f"The cohort has {how_many(patients, 'patient')}, with {cohort.features}. Inputs: {tally(cohort.statuses)}.")
    if not cohort.features.encoder:
        say("The files record no encoder, so slidemix can check only that all have the same number of features.")
    parts = {part.name: getattr(cohort, part.name) for part in fields(cohort)}
    return Study(**parts, working_set=writer.finish(cohort.bags))


def read_cohort(
    plan: Plan, config: StudyConfig, slides: Mapping[str, Path] | None = None, writer: WorkingSetWriter | None = None
) -> FoldedCohort:
    """Return the cases and folds that the plan's feature files give. Without a `writer`, nothing is written."""
    exclusion = Exclusion.of(config.exclusion)
    main = read_features(plan, config, slides or {}, strict=True, fitted_on=True, exclusion=exclusion, writer=writer)
    external = read_external(main, config, slides or {}, exclusion)
    main = without_external_copies(main, external, config)
    plan, files = main.plan, main.files
    if plan.tasks.tasks:  # failed or emptied slides may have left a class too small
        make_tasks([entry for entry in plan.entries if files[entry.input.id].file.size], config)
    further = [read_source(source, writer) for source in plan.extras.sources if source.found.kind == "features"]
    cohort = join_cases(main, config.table, further)
    for name, file in cohort.files.items():
        if file.dropped and writer:  # the atlas is that of the main input
            inspect(
                FoundInput.of(name, file.path), writer, file.dropped, file.drawn, exclusion if name in files else None
            )
    earlier, digests = plan.inheritance.folds, {name: file.digests for name, file in cohort.files.items()}
    targets, folds = np.empty(0), list[Fold]()
    if plan.tasks.tasks:
        targets, folds = fold_cases(cohort.cases, plan.tasks, config, earlier, digests)
    placing = {
        e.input.id: ((slides or {}).get(e.input.id), e.slide_mpp or config.images.slide_mpp) for e in plan.entries
    }
    if labels := read_labels(config.instances, cohort.cases, cohort.files, placing, plan.inheritance.proposals):
        if not folds:  # without a label of the patients, those with instance labels are shared out evenly
            targets = plan.tasks.encode([case.values for case in cohort.cases])
            folds = _folds(cohort.cases, np.sign(labels.counts.sum(1)), config, earlier, digests)
        labels.check_folds(cohort.cases, folds)
    corrections = [*plan.corrections, *(labels.corrections if labels else ())]
    refuse_misplaced(corrections, digests)
    placed = {file for fold in folds for row in fold.pool + fold.test for file in cohort.cases[row].all_files}
    statuses = [
        replace(status, status="skipped", reason="no split names it")
        if folds and status.status == "used" and status.id not in placed
        else status
        for status in cohort.statuses
    ]
    return FoldedCohort(
        cases=cohort.cases,
        files=cohort.files,
        statuses=statuses,
        tasks=plan.tasks,
        targets=targets,
        folds=folds,
        features=main.features,
        origin=next(iter(files.values())).origin or next((source.origin for source in further if source.origin), None),
        columns=plan.columns,
        clinical=plan.extras.clinical,
        main_name=plan.root.stem if plan.root.is_file() else plan.root.name,
        sources={source.name: source.spec for source in further},
        source_sizes=_usual_sizes(further, cohort.cases, folds),
        giveaways=plan.extras.giveaways,
        cautions=plan.cautions,
        exclusion=exclusion,
        external=as_cohort(external, config) if external else None,
        instance_labels=labels,
        placing=placing,
        corrections=corrections,
        earlier_rows=earlier.rows_of(cohort.cases, digests) if earlier else (),
        moved=earlier.moved(cohort.cases, digests, folds) if earlier else (),
    )


def _usual_sizes(sources: Sequence[SourceFiles], cases: Sequence[Case], folds: Sequence[Fold]) -> dict[str, UsualSizes]:
    """Return each source's usual sizes. A file that is only tested, or not used, does not make its scale familiar."""
    trained = {key for fold in folds for row in fold.pool for key in cases[row].all_files}
    sizes = {s.name: UsualSizes.of(size for key, size in s.sizes.items() if key in trained) for s in sources}
    return {name: usual for name, usual in sizes.items() if usual}
