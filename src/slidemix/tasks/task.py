"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from torch import Tensor


class DecisionSettings(BaseModel):
    coverage: float = Field(0.95, gt=0.5, lt=1)
    sensitivity: float | None = Field(None, gt=0, le=1)


class Fitted(BaseModel):
    """What a task takes from a fold's training patients, besides the models' weights."""

    prior: list[float]  # class shares; a measurement's mean and spread; the edges of time intervals
    slope: float = 1.0
    offsets: list[float] = []
    plausible_from: float = 0.0  # the least probability of a plausible class
    threshold: float | None = None  # on the positive class's probability, or on risk
    calibration_patients: int = 0

    @classmethod
    def average(cls, folds: Sequence[Self]) -> Self:
        """For deciding on the mean of several folds' calibrated estimates."""
        thresholds = [fold.threshold for fold in folds if fold.threshold is not None]
        return cls(
            prior=np.mean([fold.prior for fold in folds], axis=0).tolist(),
            plausible_from=float(np.mean([fold.plausible_from for fold in folds])),
            threshold=float(np.mean(thresholds)) if thresholds else None,
        )


class Task(BaseModel, ABC):
    """Targets are n × 2 arrays: the value, NaN where it is missing, and a second number if one is needed."""

    label: str

    headline: ClassVar[str]  # the metric that comparisons use
    chance: ClassVar[float]

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def encode(self, cells: Mapping[str, str]) -> tuple[float, float]:
        """One case's target, from its table cells."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Whole numbers that folds should share out evenly."""

    @abstractmethod
    def fit(self, targets: np.ndarray) -> Fitted: ...

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor, fitted: Fitted, balanced: bool) -> Tensor:
        """Per bag."""

    def class_indices(self, targets: Tensor) -> Tensor | None:
        """For aggregators with class-based losses of their own."""
        return None

    @abstractmethod
    def estimate(self, logits: np.ndarray, fitted: Fitted) -> np.ndarray:
        """n × k values that can be averaged over models."""

    def calibrate(
        self, estimates: np.ndarray, targets: np.ndarray, fitted: Fitted, settings: DecisionSettings
    ) -> Fitted:
        """Learn from estimates for patients whom the estimating models did not train on."""
        return fitted

    def calibrated(self, estimates: np.ndarray, fitted: Fitted) -> np.ndarray:
        return estimates

    @abstractmethod
    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]: ...

    @abstractmethod
    def columns(self, estimates: np.ndarray, fitted: Fitted) -> dict[str, Any]:
        """The task's columns of predictions.csv, from calibrated estimates."""

    @abstractmethod
    def metrics(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric under each of R weightings of the table's n rows; NaN where it is undefined."""

    def directions(self, logits: Tensor) -> dict[str, Tensor]:
        """What an instance can be evidence for, from one bag's logits."""
        return {self.label: logits.mean()}


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 1e-12)
