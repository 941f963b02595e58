"""The report's pictures of cases and slides, and its table of patients."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from slidemix.extraction.masks import mask_picture
from slidemix.reporting.style import embedded_picture
from slidemix.tasks.classification import Classification
from slidemix.tasks.task import Task

MOST_ERRORS = 6
MOST_MASKS = 1000


def confident_errors(task: Task, table: pd.DataFrame) -> pd.DataFrame:
    """The wrong diagnoses that were given the highest probability, as `confidence`."""
    if not isinstance(task, Classification):
        return table.iloc[:0]
    labels, predicted, p = task.arrays(table)
    return table.assign(confidence=p[range(len(p)), predicted])[labels != predicted].nlargest(MOST_ERRORS, "confidence")


def case_pictures(own: Path | None) -> list[str]:
    """From a case's folder of explanations, if it has one."""
    if own is None:
        return []
    paths = sorted(own.glob("heatmap*.png"))[:2] + list(own.glob("gallery.png"))
    return [embedded_picture(Image.open(path), 1400) for path in paths]


def contact_sheet(feature_files: Iterable[Path]) -> list[dict[str, str]]:
    files = [path for path in feature_files if path.exists()][:MOST_MASKS]
    side = 260 if len(files) <= 200 else 130  # which keeps a thousand of them to about 8 MB
    pictures = ((path.stem, mask_picture(path)) for path in files)
    return [{"id": name, "picture": embedded_picture(picture, side)} for name, picture in pictures if picture]


def patient_table(predictions: pd.DataFrame) -> dict[str, Any]:
    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else ""
        return ("" if pd.isna(value) else f"{value:.3f}") if isinstance(value, float) else str(value)

    return {
        "columns": [{"name": name, "numeric": predictions[name].dtype == float} for name in predictions],
        "rows": [list(map(shown, row)) for row in predictions.astype(object).to_numpy().tolist()],
    }
