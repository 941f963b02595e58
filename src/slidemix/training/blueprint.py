"""Everything needed to build a run's model again, in any process."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field

from slidemix.models.catalogue import AGGREGATORS, ModelSettings, build
from slidemix.models.cls_tuning import TuningSettings, cls_tuned
from slidemix.models.model import BagModel


class Blueprint(BaseModel):
    settings: ModelSettings
    in_features: int
    outputs: int
    tuning: TuningSettings | None = None
    base_outputs: int | None = None
    # Workers get the catalogue with the work, since a user may have added to it.
    catalogue: dict[str, Callable[..., Any]] = Field(default_factory=lambda: dict(AGGREGATORS), exclude=True)

    def build(self, base_state: dict[str, Any] | None = None) -> BagModel:
        AGGREGATORS.update(self.catalogue)
        model = build(self.settings, self.in_features, self.base_outputs or self.outputs)
        if base_state:
            model.load_state_dict(base_state)
        return cls_tuned(model, self.outputs, self.tuning) if self.tuning else model
