"""Everything needed to build a run's model again, in any process."""

from pydantic import BaseModel, ConfigDict, Field

from slidemix.models.config import ModelConfig, TuningConfig


class ModelSpec(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, frozen=True)

    config: ModelConfig = Field(alias="settings")
    in_features: int
    outputs: int
    tuning: TuningConfig | None = None
    base_outputs: int | None = None
