"""Whom a model has learned from, by id and by content."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from slidemix.cohort.cases import Case
from slidemix.features.bags import FeatureFile
from slidemix.features.sketches import near_copies

UNKNOWN_PATIENTS = (
    "The model came from a package, which cannot recognise its own training patients. If any of them are among these, "
    "the figures are too high."
)


class Seen(BaseModel):
    patients: list[str] = []
    digests: list[str] = []
    sketches: list[str] = []
    incomplete: bool = False  # it learned from a package, which does not say whom it saw

    @classmethod
    def of(cls, cases: Iterable[Case], files: Mapping[str, FeatureFile], inherited: "Seen") -> "Seen":
        patients, digests, sketches = set(inherited.patients), set(inherited.digests), set(inherited.sketches)
        for case in cases:
            patients.add(case.patient)
            for file in map(files.__getitem__, case.files):
                digests.update(file.digests, file.cell_sample)
                sketches.update(filter(None, [file.sketch]))
        found = {"patients": sorted(patients), "digests": sorted(digests), "sketches": sorted(sketches)}
        return inherited.model_copy(update=found)

    def rows_among(self, cases: Sequence[Case], files: Mapping[str, FeatureFile], *, by_id: bool) -> set[int]:
        """The rows of the cases whose patients were seen."""
        patients, digests = set(self.patients if by_id else ()), set(self.digests)
        sketched = [(name, file.sketch) for name, file in files.items() if file.sketch]
        copies = {sketched[i][0] for i, _ in near_copies([sketch for _, sketch in sketched], self.sketches)}

        def is_known(file: FeatureFile) -> bool:
            # One shared cell may be a blank picture; two are the same smear.
            return file.id in copies or bool(file.digests & digests) or len(digests.intersection(file.cell_sample)) > 1

        groups = {c.group for c in cases if c.patient in patients or any(is_known(files[f]) for f in c.files)}
        return {row for row, case in enumerate(cases) if case.group in groups}
