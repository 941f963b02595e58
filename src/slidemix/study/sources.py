"""Further stains, encoders or scales: whose each of their files is, and reading them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from slidemix.bags.bags import FeatureFile
from slidemix.bags.inspection import common_spec, inspect_all
from slidemix.bags.repeats import find_repeats
from slidemix.bags.scales import on_one_scale
from slidemix.bags.usual_sizes import size_of
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.cohort import tcga
from slidemix.cohort.cases import Case
from slidemix.cohort.config import NO_COLUMN, TableConfig
from slidemix.cohort.matching import Entry, match
from slidemix.core.errors import SlidemixError, some
from slidemix.core.text import tidy
from slidemix.io.discovery import FoundInput, FoundInputs, discover_inputs
from slidemix.io.features.spec import FeatureSpec, Origin
from slidemix.io.status import InputStatus
from slidemix.io.tables.table import Table

FEW_CASES = 5  # fewer new cases than this may all lack a source by chance
UNOWNED = "no case that is used has this file"


@dataclass(frozen=True)
class Owner:
    """Whom a further source's file belongs to."""

    patient: str
    beside: str | None = None  # the main input's file, where this one goes with it rather than with the whole patient


@dataclass(frozen=True)
class SourcePlan:
    """A further source's files with their owners, before any is opened."""

    name: str
    found: FoundInputs  # only those that have an owner
    owners: Mapping[str, Owner]
    left_over: list[InputStatus]

    def key(self, id: str) -> str:
        """Return a file's id among those of all the sources."""
        return f"{self.name}/{id}"

    def folder_beside(self, features: Path) -> Path:
        """Return the folder that its images are embedded into, beside the main input's `features`."""
        return features.with_name(f"{features.name}-{self.name}")

    def of_patients(self, patients: Collection[str]) -> "SourcePlan":
        """Return the plan for these patients' files alone."""
        owners = {name: owner for name, owner in self.owners.items() if owner.patient in patients}
        found = replace(self.found, inputs=[file for file in self.found.inputs if file.id in owners])
        return replace(self, found=found, owners=owners)

    def embedded(self, features: Mapping[str, FoundInput], failures: Sequence[InputStatus]) -> "SourcePlan":
        """Return the same plan on the feature files that its images gave."""
        found = replace(self.found, kind="features", inputs=list(features.values()))
        return replace(self, found=found, left_over=self.left_over + [replace(s, id=self.key(s.id)) for s in failures])


def plan_source(
    name: str,
    path: Path,
    entries: Sequence[Entry],
    rows: Table | None,
    patient: str | None,
    out: Path | None,
    *,
    may_be_empty: bool = False,
) -> SourcePlan:
    """Return the source's files with their owners.

    A file is named like the main input's file or like its patient, or else some column of the table names it.
    """
    names = {entry.patient for entry in entries} | (set(rows.cells.to_numpy().ravel()) if rows else set())
    found = discover_inputs(path, names=names, outside=out)
    owners = _by_name(name, found.inputs, entries)
    if rows and len(owners) < len(found.inputs):
        owners = max(owners, _by_table(found.inputs, entries, rows, patient), key=len)
    if not owners and not (may_be_empty and len(entries) < FEW_CASES):
        raise SlidemixError(
            f"--source {name}: none of {some((file.id for file in found.inputs), 3)} belongs to one of the patients, "
            f"who are {some(dict.fromkeys(e.patient for e in entries), 3)}. Name its files like the patients or "
            "like the main input's files, or add a column of their names to the table."
        )
    left_over = [
        InputStatus(f"{name}/{file.id}", "skipped", UNOWNED, str(file.path))
        for file in found.inputs
        if file.id not in owners
    ]
    return SourcePlan(
        name, replace(found, inputs=[file for file in found.inputs if file.id in owners]), owners, left_over
    )


def _by_name(name: str, inputs: Sequence[FoundInput], entries: Sequence[Entry]) -> dict[str, Owner]:
    files = {tidy(e.input.id).casefold(): Owner(e.patient, e.input.id) for e in entries}
    patients = {tidy(e.patient).casefold(): Owner(e.patient) for e in entries}
    owners = {}
    for file in inputs:
        key = tidy(file.id).casefold()
        barcode = "" if tcga.tissue_of(file.id) == "normal" else (tcga.patient_of(file.id) or "").casefold()
        as_file, as_patient = files.get(key), patients.get(key) or patients.get(barcode)
        if as_file and as_patient and as_file.patient != as_patient.patient:
            raise SlidemixError(
                f"--source {name}: {file.id!r} could be the patient of that name, or a file of patient "
                f"{as_file.patient!r}. Give the patients ids that no file has."
            )
        if owner := as_file or as_patient:
            owners[file.id] = owner
    return owners


def _by_table(inputs: list[FoundInput], entries: Sequence[Entry], rows: Table, patient: str | None) -> dict[str, Owner]:
    by_row, patients = {entry.row: entry for entry in entries}, {entry.patient for entry in entries}
    owners = {}
    with suppress(SlidemixError):  # no column names them
        for matched in match(rows, inputs, TableConfig(patient=patient or NO_COLUMN)).entries:
            if main := by_row.get(matched.row):
                owners[matched.input.id] = Owner(main.patient, main.input.id)
            elif patient and matched.patient in patients:
                owners[matched.input.id] = Owner(matched.patient)
    return owners


@dataclass(frozen=True)
class SourceFiles:
    """A source's files, read once."""

    name: str
    spec: FeatureSpec
    files: dict[str, FeatureFile] = field(default_factory=dict)  # by `SourcePlan.key`
    owners: dict[str, Owner] = field(default_factory=dict)
    links: list[tuple[str, str]] = field(default_factory=list)  # patients who share content
    statuses: list[InputStatus] = field(default_factory=list)
    origin: Origin | None = None  # of one file
    means: dict[str, np.ndarray] = field(default_factory=dict)  # each file's mean feature
    sizes: dict[str, float] = field(default_factory=dict)  # of each file's features

    def mean_of(self, case: Case) -> np.ndarray:
        """Return the mean feature of the files that a case has from this source."""
        keys = case.sources[self.name]
        return np.average([self.means[key] for key in keys], 0, [self.files[key].instances for key in keys])


def read_source(
    plan: SourcePlan, writer: WorkingSetWriter | None = None, *, strict: bool = True, fitted_on: bool = True
) -> SourceFiles:
    """Return a source's files, read once. Unless `strict`, a damaged one fails alone and its patient lacks it.

    If anything is `fitted_on` the files, one on another scale counts as damaged.
    """
    if plan.found.kind != "features":
        raise SlidemixError(
            f"--source {plan.name} holds {plan.found.kind}, not features. Use `slidemix run`, or `embed` them first."
        )
    inputs = {plan.key(file.id): replace(file, id=plan.key(file.id)) for file in plan.found.inputs}
    owners = {plan.key(name): owner for name, owner in plan.owners.items()}
    files, bad = inspect_all(inputs.values(), writer)
    if fitted_on:
        files, bad = on_one_scale(files, bad)
    if (bad and strict) or not files:
        listing = "".join(f"\n  {inputs[key].path}: {cause}." for key, cause in list(bad.items())[:20])
        raise SlidemixError(f"--source {plan.name} has files that cannot be used. Mend or remove them:{listing}")
    repeats = find_repeats(list(files.values()), {key: owners[key].patient for key in files})
    statuses = []
    for key, file in inputs.items():
        if key in bad:
            statuses.append(InputStatus(key, "failed", bad[key], str(file.path)))
        elif key in repeats.skipped:
            statuses.append(InputStatus(key, "skipped", repeats.skipped[key], str(file.path)))
        else:
            statuses.append(InputStatus(key, "used", files[key].note, str(file.path)))
    spec, origin = common_spec(files.values()), next(iter(files.values())).origin
    means = {key: inspected.mean for key, inspected in files.items()}
    sizes = {key: size_of(inspected.magnitude) for key, inspected in files.items()}
    statuses += plan.left_over
    return SourceFiles(plan.name, spec, repeats.files, owners, repeats.links, statuses, origin, means, sizes)


def with_sources(cases: list[Case], sources: Sequence[SourceFiles], unit: str) -> list[Case]:
    """Return the cases, each with its files from every further source."""
    of_patient = defaultdict(list)
    for source in sources:
        for key in source.files:
            of_patient[source.name, source.owners[key].patient].append(key)

    def files(case: Case, source: SourceFiles) -> list[str]:
        keys = of_patient[source.name, case.patient]
        return [key for key in keys if unit == "patient" or source.owners[key].beside in (None, *case.files)]

    return [
        case.model_copy(update={"sources": {source.name: files(case, source) for source in sources}}) for case in cases
    ]


def files_of_sources(
    cases: Sequence[Case], sources: Sequence[SourceFiles]
) -> tuple[dict[str, FeatureFile], list[InputStatus]]:
    """Return the sources' files that some case has, and what became of every file."""
    owned = {name for case in cases for name in case.all_files}
    statuses = [
        replace(status, status="skipped", reason=UNOWNED)
        if status.status == "used" and status.id not in owned
        else status
        for source in sources
        for status in source.statuses
    ]
    return {key: file for source in sources for key, file in source.files.items() if key in owned}, statuses
