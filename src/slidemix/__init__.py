"""Slide-level diagnosis: from slides and a spreadsheet to a validated classifier that shows its evidence.

Each command is a function here. They are imported at first use, since torch takes seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidemix.errors import SlidemixError

if TYPE_CHECKING:
    from slidemix.workflows.check import check
    from slidemix.workflows.compare import compare
    from slidemix.workflows.demo import demo
    from slidemix.workflows.embed import embed
    from slidemix.workflows.explain import explain
    from slidemix.workflows.models import build_model, load
    from slidemix.workflows.predict import predict
    from slidemix.workflows.report import report
    from slidemix.workflows.run import run
    from slidemix.workflows.train import train
    from slidemix.workflows.tune import tune
    from slidemix.workflows.view import view

__all__ = [
    "SlidemixError",
    "build_model",
    "check",
    "compare",
    "demo",
    "embed",
    "explain",
    "load",
    "predict",
    "report",
    "run",
    "train",
    "tune",
    "view",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'slidemix' has no attribute {name!r}")
    module = "models" if name in ("build_model", "load") else name
    return getattr(import_module(f"slidemix.workflows.{module}"), name)


def __dir__() -> list[str]:
    return __all__
