"""What all figures and pages share."""

import base64
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from slidemix.files import atomically, write_text

# Okabe and Ito's colours, and colour maps that every kind of colour vision can read.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
ATTENTION_MAP, EVIDENCE_MAP = "viridis", "RdBu_r"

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

_SETTINGS: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "slidemix",
    "text.parse_math": False,  # a $ in a label is a dollar
}


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in an SVG the browser supplies it
        yield


def save_figure(figure: Figure, path: Path) -> None:
    with atomically(path) as partial:
        if path.suffix == ".svg":
            figure.savefig(partial, format="svg", metadata={"Date": None, "Creator": None})
        else:
            figure.savefig(partial, format="png", dpi=100, pil_kwargs={"compress_level": 3})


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


def write_page(path: Path, template: str, **context: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("slidemix.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["interval"] = with_interval
    write_text(path, pages.get_template(template).render(names=METRIC_NAMES, **context))
