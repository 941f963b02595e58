"""The one loader: from a plan's feature files to cases and their bags, with every input accounted for.

Training, checking, predicting and exploring differ only in how they match a table's rows to the files. Each then calls
`Plan.of`, `read_features` and `join_cases`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from slidemix.bags.bags import Bag, FeatureFile
from slidemix.bags.clusters import Exclusion
from slidemix.bags.inspection import Inspected, common_spec, inspect_all
from slidemix.bags.repeats import EMPTIED, find_repeats
from slidemix.bags.scales import on_one_scale
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.cohort.cases import Case, make_cases
from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.config import TableConfig
from slidemix.cohort.matching import Entry
from slidemix.core.errors import SlidemixError
from slidemix.core.text import how_many
from slidemix.io.features.spec import FeatureSpec
from slidemix.io.status import InputStatus
from slidemix.learners.case_bags import case_bag
from slidemix.progress import say
from slidemix.study.config import StudyConfig
from slidemix.study.plan import Plan
from slidemix.study.regions import choose_tiles
from slidemix.study.sources import SourceFiles, files_of_sources, with_sources


@dataclass(frozen=True)
class Cohort:
    """Cases with their feature files, and what became of every input."""

    cases: list[Case]
    files: dict[str, FeatureFile]
    statuses: list[InputStatus]
    clinical: Sequence[ClinicalColumn] = field(default=(), kw_only=True)
    doubts: Mapping[str, list[str]] = field(default_factory=dict, kw_only=True)  # about new cases' inputs, by file id

    def doubts_about(self, case: Case) -> str:
        """Return, in words, what makes the case's inputs doubtful. It is empty for most."""
        return "; ".join(dict.fromkeys(doubt for name in case.files for doubt in self.doubts.get(name, [])))

    @cached_property
    def bags(self) -> list[Bag]:
        """Return each case as a model takes it."""
        return [case_bag(case, self.files, self.clinical) for case in self.cases]


class UnusableFiles(SlidemixError):
    """Some of a study's feature files are damaged. `statuses` accounts for every input."""

    def __init__(self, message: str, statuses: Sequence[InputStatus] = ()) -> None:
        super().__init__(message)
        self.statuses = list(statuses)

    @classmethod
    def among(cls, statuses: Sequence[InputStatus]) -> "UnusableFiles":
        """Return the error for inputs of which none is left, which gives the first one's reason."""
        return cls("No input can be used." + "".join(f" {s.file}: {s.reason}." for s in statuses[:1]), statuses)


@dataclass(frozen=True)
class MainInput:
    """The main input's feature files, each read once and checked."""

    plan: Plan  # without the files that failed
    files: Mapping[str, Inspected]
    features: FeatureSpec  # what they all agree on


def read_features(
    plan: Plan,
    config: StudyConfig,
    slides: Mapping[str, Path],
    *,
    strict: bool,
    fitted_on: bool,
    exclusion: Exclusion | None = None,
    writer: WorkingSetWriter | None = None,
) -> MainInput:
    """Choose each file's tiles by its drawing, read the file, and refuse files that were made in different ways.

    A damaged file stops everything if `strict`, and otherwise fails alone. If anything is `fitted_on` the files, so
    does one on another scale. A prediction must not depend on the other files, so there the detector judges each.
    """
    chosen = choose_tiles(plan.entries, plan.drawings, slides, config.images.slide_mpp)
    plan = replace(plan, entries=chosen.entries, statuses=chosen.failed + plan.statuses)
    inputs = {entry.input.id: entry.input for entry in plan.entries}
    files, causes = inspect_all(inputs.values(), writer, chosen.drawn, exclusion)
    if fitted_on:
        files, causes = on_one_scale(files, causes)
    plan = plan.without(causes)
    problems = [f"{inputs[name].path}: {cause}." for name, cause in causes.items()]
    if problems and strict:
        listing = "\n  ".join(problems[:20])
        message = (
            f"{how_many(len(problems), 'feature file')} cannot be used. Mend or remove what is listed:\n  {listing}"
        )
        raise UnusableFiles(message, [entry.status() for entry in plan.entries] + plan.statuses)
    for problem in problems:
        say(f"Failed: {problem}")
    if not files:
        raise UnusableFiles.among(plan.statuses)
    features = common_spec([files[entry.input.id].scanned_at(entry.slide_mpp) for entry in plan.entries])
    if plan.drawings and plan.drawings.selects:
        features = features.model_copy(update=plan.drawings.spec)
    return MainInput(plan, files, features)


def join_cases(main: MainInput, config: TableConfig, sources: Sequence[SourceFiles] = ()) -> Cohort:
    """Return the cases that the files make up. Repeated content counts once, and links the patients who share it."""
    entries = main.plan.entries
    patient_of = {entry.input.id: entry.patient for entry in entries}
    repeats = find_repeats([main.files[name] for name in patient_of], patient_of)
    kept = [entry for entry in entries if entry.input.id in repeats.files]
    patients = {entry.patient for entry in kept}
    links = repeats.links + [pair for source in sources for pair in source.links if set(pair) <= patients]
    cases = with_sources(make_cases(kept, config, links), sources, config.unit)

    linked_to = {patient: other for pair in links for patient, other in (pair, pair[::-1])}
    statuses = []
    for entry in entries:
        if file := repeats.files.get(entry.input.id):
            statuses.append(_status_of_used(entry, file, main.files[file.id].note, linked_to.get(entry.patient)))
        elif (reason := repeats.skipped[entry.input.id]) == EMPTIED:
            statuses.append(replace(entry.status(reason), status="failed"))
            say(f"Failed: {statuses[-1].file}: {reason}.")
        else:
            statuses.append(entry.status(reason))
    if not cases:
        raise UnusableFiles.among(statuses + main.plan.statuses)
    source_files, source_statuses = files_of_sources(cases, sources)
    statuses += source_statuses + main.plan.statuses
    return Cohort(cases, repeats.files | source_files, statuses, clinical=main.plan.extras.clinical)


def _status_of_used(entry: Entry, file: FeatureFile, note: str, linked_patient: str | None) -> InputStatus:
    notes = [note] if note else []
    if linked_patient:
        notes.append(f"kept in one fold with {linked_patient}: they share content")
    if file.dropped:
        notes.append(f"{how_many(len(file.dropped), 'repeated cell image')} left out")
    if file.drawn and file.drawn.note:
        notes.append(file.drawn.note)
    if file.allowed:
        excluded = file.model_copy(update={"allowed": None}).size - file.size
        notes.append(f"{excluded:,} instances in the excluded clusters left out")
    return replace(entry.status(), reason="; ".join(notes))
