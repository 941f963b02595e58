"""run.json: what was trained, on whom, and with what."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from pydantic import BaseModel, ValidationError

from slidemix.cohort.cases import Case
from slidemix.cohort.folds import Fold
from slidemix.errors import SlidemixError
from slidemix.features.bags import Part
from slidemix.features.description import Description
from slidemix.files import read_json, write_json
from slidemix.tasks.targets import AnyTask
from slidemix.tasks.task import Fitted
from slidemix.training.blueprint import Blueprint

FORMAT_VERSION = 1
PACKAGES = ("slidemix", "torch", "timm", "transformers", "openslide-python", "numpy", "scikit-learn")


class Seen(BaseModel):
    """Who a model has learned from, by id and by content."""

    patients: list[str] = []
    digests: list[str] = []

    @classmethod
    def of(cls, cases: Iterable[Case], parts: dict[str, Part], inherited: Iterable["Seen"] = ()) -> "Seen":
        patients, digests = set[str](), set[str]()
        for case in cases:
            patients.add(case.patient)
            digests.update(*(parts[file].digests.union(parts[file].cell_sample) for file in case.files))
        for seen in inherited:
            patients.update(seen.patients)
            digests.update(seen.digests)
        return cls(patients=sorted(patients), digests=sorted(digests))

    def among(self, cases: Iterable[Case], parts: dict[str, Part], *, by_id: bool) -> list[Case]:
        """The cases of patients who were seen."""
        cases, patients, digests = list(cases), set(self.patients if by_id else ()), set(self.digests)

        def is_known(part: Part) -> bool:
            # One shared cell may be a blank picture; two are the same smear.
            return bool(part.digests & digests) or len(digests.intersection(part.cell_sample)) > 1

        groups = {c.group for c in cases if c.patient in patients or any(is_known(parts[f]) for f in c.files)}
        return [case for case in cases if case.group in groups]


class About(BaseModel):
    """What a report says of the models. A folder of predictions carries a copy, as model.json."""

    format_version: int = FORMAT_VERSION
    stamp: str
    versions: dict[str, str]
    settings: dict[str, Any]
    features: Description
    tasks: list[AnyTask]
    models: int
    training_patients: int


class Record(About):
    columns: dict[str, str | None]
    encoder_weights: str | None = None
    encoder_revision: str | None = None
    blueprint: Blueprint
    inherited: Seen  # through a base
    fitted: list[list[Fitted]]  # per fold and task
    folds: list[Fold]
    cases: list[Case]
    parts: dict[str, Part]

    def save(self, folder: Path) -> None:
        content = self.model_dump(mode="json")
        for name, part in self.parts.items():
            if part.path.is_relative_to(folder):  # so that the folder can move
                content["parts"][name]["path"] = part.path.relative_to(folder).as_posix()
        write_json(folder / "run.json", content)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        path = folder / "run.json"
        if not path.is_file():
            raise SlidemixError(
                f"{folder} is not a finished run: it has no run.json. Give the --out of `train`, `tune` or `run`; "
                "if that was interrupted, the same command resumes it."
            )
        try:
            content = read_json(path)
            if content["format_version"] > FORMAT_VERSION:
                raise SlidemixError(f"{folder} was written by a newer slidemix. Upgrade slidemix to open it.")
            record = cls.model_validate(content)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise SlidemixError(f"{path} is damaged. Restore it, or train the run again.") from error
        for part in record.parts.values():
            part.path = folder / part.path
        return record


def current_versions() -> dict[str, str]:
    return {"python": python_version()} | {package: version(package) for package in PACKAGES}
