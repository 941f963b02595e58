"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from torch import Tensor

from slidemix.tasks.config import TaskConfig


class TargetStats(BaseModel):
    """What a task takes from a fold's training patients, besides the models' weights."""

    prior: list[float]  # class shares; a measurement's mean and spread; the edges of time intervals


class Calibration(TargetStats):
    """And what it takes from the predictions for the fold's validation patients."""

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
    def encode(self, values: Mapping[str, str]) -> tuple[float, float]:
        """One case's target, from its row of the table."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Whole numbers that folds should share out evenly."""

    @abstractmethod
    def fit(self, targets: np.ndarray) -> TargetStats: ...

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor, stats: TargetStats, balanced: bool) -> Tensor:
        """Per bag."""

    def class_indices(self, targets: Tensor) -> Tensor | None:
        """For aggregators with class-based losses of their own."""
        return None

    @abstractmethod
    def estimate(self, logits: np.ndarray, stats: TargetStats) -> np.ndarray:
        """n × k values that can be averaged over models."""

    def calibrate(
        self, estimates: np.ndarray, targets: np.ndarray, stats: TargetStats, config: TaskConfig
    ) -> Calibration:
        """Learn from estimates for patients whom the estimating models did not train on."""
        return Calibration(prior=stats.prior)

    def calibrated(self, estimates: np.ndarray, calibration: Calibration) -> np.ndarray:
        return estimates

    @abstractmethod
    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]: ...

    @abstractmethod
    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        """The task's columns of predictions.csv, from calibrated estimates."""

    @abstractmethod
    def metrics(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric under each of R weightings of the table's n rows; NaN where it is undefined."""

    def directions(self, pushes: np.ndarray) -> dict[str, np.ndarray]:
        """What instances are evidence for, from how far each moves each logit: N × outputs."""
        return {self.label: pushes[:, 0]}


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 1e-12)
