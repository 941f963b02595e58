"""Saved runs and bare models, for people's own code."""

from pathlib import Path
from typing import Any

from slidemix.errors import SlidemixError, unknown
from slidemix.models.catalogue import ModelSettings, build
from slidemix.models.model import BagModel
from slidemix.runs.run import Run
from slidemix.workflows._settings import resolve


def load(run: str | Path) -> Run:
    """Open a saved run."""
    return Run.load(run)


def build_model(name: str, in_features: int, outputs: int, **settings: Any) -> BagModel:
    """An untrained `torch.nn.Module` in the papers' shapes. Call it on a list of N × D tensors and read `.logits`."""
    for key in settings.keys() - ModelSettings.model_fields.keys():
        raise unknown("model setting", key, ModelSettings.model_fields)
    if settings.get("peaks") == "auto":
        raise SlidemixError('peaks="auto" needs a cohort. Give True or False.')
    return build(resolve(settings | {"model": name, "recipe": "moa-paper"}), in_features, outputs)
