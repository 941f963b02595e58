from pathlib import Path
from typing import Any

from slidemix.runs.folder import claim
from slidemix.runs.run import Run
from slidemix.workflows._generated import write_cohort
from slidemix.workflows._settings import given
from slidemix.workflows.run import run


def demo(out: str | Path = "demo", *, patients: int = 30, **options: Any) -> Run:
    """Generate a small cohort of slides with planted lesions in `out/cohort`, and put it through `run`."""
    with claim(out, "run", overwrite=bool(options.get("overwrite"))) as folder:
        cohort = folder.path / "cohort"
        write_cohort(cohort, patients)
        return run(
            cohort / "slides",
            cohort / "labels.csv",
            label="diagnosis",
            out=out,
            **({"encoder": "resnet18", "epochs": 40} | given(options)),
        )
