"""Whom a model has learned from, by id and by content."""

from collections.abc import Collection, Mapping, Sequence
from operator import not_
from pathlib import Path

from pydantic import BaseModel, Field

from slidemix.bags.bags import FeatureFile
from slidemix.bags.sketches import blanks_among, near_copies
from slidemix.cohort import tcga
from slidemix.cohort.cases import Case

UNKNOWN_PATIENTS = (
    "The model came from a package, which cannot recognise its own training patients. If any of them are among these, "
    "the figures are too high."
)


class TrainingProvenance(BaseModel):
    """The patients and files that a model has learned from, kept so that it can recognise them again."""

    patients: list[str] = []
    files: list[str] = []
    digests: list[str] = []
    sketches: list[str] = []
    holders: list[str] = []  # the patient of each sketch
    incomplete: bool = False  # it learned from a package, which does not say whom it saw
    calibration: "TrainingProvenance | None" = Field(None, exclude_if=not_)  # those of them whom only `calibrate` used

    @classmethod
    def load(cls, path: Path) -> "TrainingProvenance":
        """Return the provenance that is saved in a file."""
        return cls.model_validate_json(path.read_bytes())

    @classmethod
    def of(
        cls, cases: Collection[Case], files: Mapping[str, FeatureFile], inherited: "TrainingProvenance"
    ) -> "TrainingProvenance":
        """Return the provenance of a model that learned from these cases, on top of what it `inherited`."""
        used = [files[name] for case in cases for name in case.files]
        sketched = sorted({*inherited._sketched, *_sketched(cases, files).values()})
        return cls(
            patients=sorted({*inherited.patients, *(case.patient for case in cases)}),
            files=sorted({*inherited.files, *(file.id for file in used)}),
            digests=sorted(set(inherited.digests).union(*(file.digests.union(file.cell_sample) for file in used))),
            sketches=[sketch for sketch, _ in sketched],
            holders=[patient for _, patient in sketched],
            incomplete=inherited.incomplete,
        )

    @property
    def _sketched(self) -> list[tuple[str, str]]:
        return list(zip(self.sketches, self.holders or self.sketches, strict=True))

    def without_blanks(self, cases: Collection[Case], files: Mapping[str, FeatureFile]) -> dict[str, FeatureFile]:
        """Return the cases' files, but for nearly empty ones, which resemble a seen file without being its copy."""
        asked = _sketched(cases, files)
        names = list(asked)
        blanks = {names[index] for index in blanks_among(list(asked.values()), self._sketched)}
        return {
            name: files[name]
            for case in cases
            for name in case.files
            if name not in blanks or name in self.files or files[name].origin_digest in self.digests
        }

    def rows_among(self, cases: Sequence[Case], files: Mapping[str, FeatureFile], *, by_id: bool) -> set[int]:
        """Return the rows of the cases whose patients were seen, as told by their files and, `by_id`, their names."""
        known_files = self._known_by_content(self.without_blanks(cases, files))
        groups = {case.group for case in cases if known_files.intersection(case.files)}
        if by_id:
            groups |= {case.group for case in self._known_by_id(cases)}
        return {row for row, case in enumerate(cases) if case.group in groups}

    def _known_by_content(self, files: Mapping[str, FeatureFile]) -> set[str]:
        """Return the names of the files that are copies, or near copies, of a seen one."""
        sketches = {name: file.sketch for name, file in files.items() if file.sketch}
        names = list(sketches)
        known = {names[index] for index, _ in near_copies(list(sketches.values()), self.sketches)}
        digests = set(self.digests)
        for name, file in files.items():
            # One shared cell may be a blank picture; two are the same smear.
            if file.digests & digests or len(digests.intersection(file.cell_sample)) > 1:
                known.add(name)
        return known

    def _known_by_id(self, cases: Sequence[Case]) -> list[Case]:
        """Return the cases that have a seen patient's id or TCGA barcode."""
        patients = {name.casefold() for name in self.patients}
        file_names = {name.casefold() for name in self.files}
        barcodes = set(map(tcga.patient_of, self.files)) - {None}
        return [
            case
            for case in cases
            if case.patient.casefold() in patients
            or barcodes.intersection(map(tcga.patient_of, case.files))
            # Where no table gives a file its patient, it goes by its own name.
            or (case.patient in case.files and case.patient.casefold() in file_names)
        ]


def _sketched(cases: Collection[Case], files: Mapping[str, FeatureFile]) -> dict[str, tuple[str, str]]:
    """Return the sketch and the patient of each of the cases' files that has a sketch, by the file's name."""
    return {name: (sketch, case.patient) for case in cases for name in case.files if (sketch := files[name].sketch)}
