"""Which column of the table means what."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

USUAL_PATIENT_COLUMNS = (
    *("patient_id", "patient", "patient_name", "patient_number", "patient_no", "patient_code", "pat_id", "pid"),
    *("subject_id", "subject", "participant_id", "participant", "donor_id", "donor", "mrn"),
    *("bcr_patient_barcode", "case_id", "case", "case_submitter_id", "case_number", "case_no"),
)
USUAL_SITE_COLUMNS = ("site", "site_id", "hospital", "centre", "center", "institution")
MPP_COLUMNS = ("slide_mpp", "mpp")


def _listed(value: Any) -> Any:
    return [str(item) for item in value] if isinstance(value, list | tuple) else [value]


def _comma_separated(value: Any) -> Any:
    return _listed(value.split(",") if isinstance(value, str) else value)


Names = Annotated[list[str], BeforeValidator(_listed)]
CommaSeparated = Annotated[list[str], BeforeValidator(_comma_separated)]


class ColumnSettings(BaseModel):
    label: Names = []
    event: str | None = None
    classes: CommaSeparated = []
    id: str | None = None
    patient: str | None = None
    site: str | None = None
    covariates: CommaSeparated = []
    fold_column: str | None = None
    split_column: str | None = None
    sheet: str | None = None
    slide_table: Path | Any = None  # or a DataFrame
    unit: Literal["patient", "slide"] = "patient"

    def carried(self) -> Collection[str]:
        """The columns whose values each case takes along."""
        named = [*self.label, self.event, self.fold_column, self.split_column, *self.covariates]
        return dict.fromkeys(filter(None, named))
