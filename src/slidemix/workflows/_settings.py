"""All settings in one flat namespace: the same names in Python, on the command line and in a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError

from slidemix.cohort.columns import ColumnSettings, Names
from slidemix.cohort.folds import FoldSettings
from slidemix.encoders.store import EmbeddingSettings
from slidemix.errors import SlidemixError, choose, unknown
from slidemix.execution.pool import ExecutionSettings
from slidemix.models.catalogue import ModelSettings, parse_name
from slidemix.models.cls_tuning import TuningSettings
from slidemix.tasks.task import DecisionSettings
from slidemix.training.recipe import FROZEN_RECIPES, RECIPES, TrainingSettings

Part = TypeVar("Part", bound=BaseModel)

OPEN_AFTER_TRAINING = {*ColumnSettings.model_fields, *ExecutionSettings.model_fields} - {"fold_column", "split_column"}
OPEN_AFTER_TRAINING |= {"weights", "slide_mpp", "kind", "slides", "distinct_ids", "overwrite"}


class Settings(
    FoldSettings,
    EmbeddingSettings,
    ModelSettings,
    TuningSettings,
    TrainingSettings,
    DecisionSettings,
    ExecutionSettings,
):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    recipe: str = "default"
    task: Names = Field(["classification"])  # one for all labels, or one each
    base: Path | None = None
    base_model: NonNegativeInt | None = None
    distinct_ids: bool = False
    slides: Path | None = None
    perplexity: PositiveFloat = 30
    overwrite: bool = False

    def part(self, kind: type[Part]) -> Part:
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    def for_record(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"slide_table", "overwrite", "ray", "workers"})


def read_config(config: str | Path | None) -> dict[str, Any]:
    if config is None:
        return {}
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SlidemixError(f"--config {config} is not a readable TOML file: {error}.") from error


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """What the user set: the file named by `config`, and over it the other options."""
    flags = {name: value for name, value in options.items() if value is not None and name != "config"}
    return {name.replace("-", "_"): value for name, value in read_config(options.get("config")).items()} | flags


def resolve(options: Mapping[str, Any], *, frozen_base: bool = False) -> Settings:
    """The recipe, under what the user set."""
    own = given(options)
    recipe = choose("recipe", name := str(own.get("recipe", "default")), RECIPES)
    if frozen_base:
        recipe = recipe | FROZEN_RECIPES.get(name, {})
    try:
        settings = Settings(**(recipe | own))
    except ValidationError as error:
        raise _explained(error.errors()[0]) from None
    parse_name(settings)
    return settings


def _explained(problem: Any) -> SlidemixError:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown("setting", name, Settings.model_fields)
    if problem["type"] == "literal_error":
        return unknown(name, str(problem["input"]), problem["ctx"]["expected"].split("'")[1::2])
    return SlidemixError(f"The setting {name} cannot be {problem['input']!r}. {problem['msg']}.")


def resolve_for_run(options: Mapping[str, Any], trained: Mapping[str, Any]) -> Settings:
    """For using a saved run, which has settled the encoder, the tiles and the model."""
    if fixed := sorted((given(options).keys() & Settings.model_fields.keys()) - OPEN_AFTER_TRAINING):
        raise SlidemixError(f"The run has settled {', '.join(fixed)}. Leave it out.")
    return resolve({"unit": trained["unit"]} | given(options))
