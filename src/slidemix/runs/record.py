"""run.json: what was trained, on whom, and with what."""

from functools import cache
from importlib.metadata import version
from operator import not_
from pathlib import Path
from platform import python_version
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from slidemix.bags.bags import FeatureFile
from slidemix.bags.clusters import Exclusion
from slidemix.bags.usual_sizes import UsualSizes
from slidemix.cohort.cases import Case
from slidemix.cohort.folds import Fold, Member
from slidemix.core.errors import SlidemixError
from slidemix.core.files import read_json, write_json
from slidemix.evaluation.recalibration import Recalibration
from slidemix.io.features.spec import FeatureSpec
from slidemix.learners.spec import ModelSpec
from slidemix.runs.migrations.records import migrate_record
from slidemix.runs.seen import TrainingProvenance
from slidemix.tasks.config import AIMS
from slidemix.tasks.targets import AnyTask, Tasks
from slidemix.tasks.task import Calibration

FORMAT_VERSION = 3
RECALIBRATED, BEFORE, SEEN = "model.slidemix", "predictions_before.csv", "seen.json"  # in a folder of `calibrate`
PACKAGES = ("slidemix", "torch", "timm", "transformers", "openslide-python", "numpy", "scikit-learn")


class ModelMetadata(BaseModel):
    """What a report says of the models. A folder of predictions carries a copy, as model.json."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    fingerprint: str = Field(alias="stamp")
    versions: dict[str, str]
    settings: dict[str, Any]
    features: FeatureSpec
    tasks: list[AnyTask]
    instance_types: list[str] = Field([], exclude_if=not_)  # of cells or tiles, if it classifies those
    missed_types: list[str] = Field([], exclude_if=not_)  # those of them that it mostly takes for others
    models: int
    training_patients: int
    calibrations: list[list[Calibration]] = Field([], alias="fitted")  # per fold and task
    recalibration: Recalibration | None = None
    exclusion: Exclusion | None = None
    unknown_patients: bool = False  # whether it learned from patients whom it cannot recognise
    ignores_gaps: bool = False  # whether merely having an input was kept from moving a prediction
    # Whether its predictions mark the cases that it was recalibrated on as training cases.
    merges_calibration_cases: bool = Field(False, exclude_if=not_)

    @model_validator(mode="after")
    def _tasks_as_calibrated(self) -> Self:
        """Tell the tasks what only their calibrations store, such as the horizons of survival."""
        if self.deciding:
            self.tasks = Tasks(self.tasks).as_calibrated(self.deciding[0])
        return self

    @property
    def may_use_gaps(self) -> bool:
        """Return whether it has further inputs, and merely having one can move a prediction."""
        return not self.ignores_gaps and bool(self.settings.get("source") or self.settings.get("clinical"))

    def is_aimed_otherwise(self, other: "ModelMetadata") -> bool:
        """Tell whether the two differ in a setting of the operating point, which they can with the same weights."""
        return any(self.settings.get(name) != other.settings.get(name) for name in AIMS)

    @property
    def deciding(self) -> list[list[Calibration]]:
        """Return the calibrations that decide the predictions: the recalibration's, or else each fold's."""
        return [self.recalibration.calibrations] if self.recalibration else self.calibrations

    @property
    def trained_fingerprint(self) -> str:
        """Return the fingerprint of the trained models, which a run shares with all its recalibrations."""
        return self.recalibration.model if self.recalibration else self.fingerprint


def load_metadata(folder: Path) -> ModelMetadata:
    """Return the description of the model that made a folder of predictions."""
    return ModelMetadata.model_validate(migrate_record(read_json(folder / "model.json")))


class Record(ModelMetadata):
    """The content of run.json: the models' description, with the cases, folds and files that they were trained on."""

    columns: dict[str, str | None]
    encoder_weights: str | None = None
    encoder_revision: str | None = None
    spec: ModelSpec = Field(alias="blueprint")
    source_sizes: dict[str, UsualSizes] = Field({}, exclude_if=not_)
    inherited: TrainingProvenance  # through a base
    folds: list[Fold]
    cases: list[Case]
    files: dict[str, FeatureFile] = Field(alias="parts")

    @model_validator(mode="after")
    def _inherit_unknown_patients(self) -> Self:
        self.unknown_patients = self.inherited.incomplete
        return self

    @property
    def members(self) -> list[Member]:
        """Return the models of the patients' labels. A run that only types instances has none."""
        return [member for fold in self.folds for member in fold.members] if self.tasks else []

    @property
    def mixes_calibration_patients(self) -> bool:
        """Return whether those whom it was recalibrated on are listed, unmarked, among its training patients."""
        return bool(self.recalibration and self.inherited.patients and not self.inherited.calibration)

    def save(self, folder: Path, home: Path) -> None:
        """Write run.json into `folder`. `home` is where the run will lie once it is whole."""
        content = self.model_dump(mode="json")
        for name, file in self.files.items():
            if file.path.is_relative_to(home):  # so that the folder can move
                content["parts"][name]["path"] = file.path.relative_to(home).as_posix()
        write_json(folder / "run.json", content)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        """Return the record of the finished run in `folder`, with its files' paths made whole."""
        path = folder / "run.json"
        if not path.is_file():
            raise SlidemixError(
                f"{folder} is not a finished run: it has no run.json. Give the --out of `train`, `tune` or `run`; "
                "if that was interrupted, the same command resumes it."
            )
        record = cls.read(path, folder, SlidemixError(f"{path} is damaged. Restore it, or train the run again."))
        for file in record.files.values():
            file.path = folder / file.path
        return record

    @classmethod
    def read(cls, path: Path, owner: Path, damaged: SlidemixError) -> "Record":
        """Return the record at `path`, of the run or package `owner`, in today's format; or raise `damaged`."""
        try:
            content = read_json(path)
            if content["format_version"] > FORMAT_VERSION:
                raise SlidemixError(f"{owner} was written by a newer slidemix. Upgrade slidemix to open it.")
            record = cls.model_validate(migrate_record(content))
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise damaged from error
        tasks_by_fold = [len(calibrations) for calibrations in record.calibrations]
        if not record.folds or tasks_by_fold != [len(record.tasks)] * len(record.folds):
            raise damaged
        return record


@cache
def current_versions() -> dict[str, str]:
    """Return the installed versions of Python and of the packages that can move a result."""
    return {"python": python_version()} | {package: version(package) for package in PACKAGES}
