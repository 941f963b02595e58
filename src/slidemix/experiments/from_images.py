"""A study that starts from slides or cells."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slidemix.errors import SlidemixError
from slidemix.extraction.cohort import embed_all
from slidemix.extraction.config import PreparationConfig
from slidemix.output import Folder
from slidemix.settings import Settings
from slidemix.slides.config import TilingConfig
from slidemix.sources import Found
from slidemix.study.plan import Plan


def refuse_unused_embedding(plan: Plan, input: str | Path, options: Mapping[str, Any]) -> None:
    names = "encoder", *TilingConfig.model_fields, *PreparationConfig.model_fields
    unused = [name for name in names if options.get(name)]
    if plan.kind == "features" and unused:
        raise SlidemixError(
            f"{input} holds features already, so {', '.join(unused)} cannot apply. Give the images, or leave it out."
        )


def embedded_plan(plan: Plan, settings: Settings, folder: Folder) -> Plan:
    """The plan on feature files, which go to the run's folder."""
    if plan.kind == "features":
        return plan
    embedded = embed_all(
        Found(plan.kind, plan.root, [entry.source for entry in plan.entries], []),
        folder.path / "features",
        settings.embedding,
        settings.machine,
        {entry.source.id: entry.slide_mpp for entry in plan.entries},
        overwrite=settings.overwrite,
        within=folder,
    )
    return plan.with_features(embedded.features, embedded.failures)
