"""What all pages share."""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from slidemix.files import write_text
from slidemix.plotting import save_figure

METRIC_NAMES = {
    "auroc": "AUROC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "quadratic_kappa": "Quadratic κ",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
    "coverage": "True class is plausible",
    "set_size": "Plausible classes per case",
    "r2": "R²",
    "mae": "Mean absolute error",
    "correlation": "Correlation",
    "c_index": "C-index",
}
LEADING_METRICS = (
    "auroc",
    "balanced_accuracy",
    "accuracy",
    "macro_f1",
    "quadratic_kappa",
    "r2",
    "mae",
    "correlation",
    "c_index",
)


def embedded_svg(figure: Figure, path: Path) -> str:
    """Save the figure, and give the address that holds it whole."""
    save_figure(figure, path)
    return "data:image/svg+xml;base64," + base64.b64encode(path.read_bytes()).decode()


def embedded_picture(picture: Image.Image, longest_px: int) -> str:
    small, encoded = picture.convert("RGB"), BytesIO()
    small.thumbnail((longest_px, longest_px))
    small.save(encoded, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def with_interval(figure: dict[str, Any] | None, signed: bool = False) -> str:
    if not figure or figure["value"] is None:
        return "undefined"
    value, low, high = (
        f"{figure[key]:{'+' if signed else ''}.3f}".replace("-", "−") for key in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})"


def render(template: str, **context: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("slidemix.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["interval"] = with_interval
    return pages.get_template(template).render(names=METRIC_NAMES, **context)


def write_page(path: Path, template: str, **context: Any) -> None:
    write_text(path, render(template, **context))
