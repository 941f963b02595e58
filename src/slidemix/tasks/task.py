"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import not_
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from scipy.stats.contingency import chi2_contingency, crosstab
from torch import Tensor

from slidemix.cohort.cases import Case
from slidemix.cohort.matching import Entry
from slidemix.tasks.calls import Call
from slidemix.tasks.config import SurvivalConfig, TaskConfig
from slidemix.tasks.thresholds import ClassThresholds
from slidemix.tasks.weighted import COMPARABLE, FoldScores, Metric, fold_numbers

FOLDS_DIFFER = 0.1  # the P below which folds are taken to differ in their outcomes

Patients = np.ndarray | None  # each case's patient; None where every case is a patient


class TargetStats(BaseModel):
    """What a task takes from a fold's training patients, besides the models' weights."""

    prior: list[float]  # class shares; a measurement's mean and spread; the edges of time intervals


class SurvivalCurve(BaseModel):
    """A patient's cumulative hazard is the baseline's, times a power of what their risk implies."""

    slope: float
    times: list[float]
    hazards: list[float]
    followed_until: float


class Calibration(TargetStats):
    """What a task takes from the predictions for a fold's validation patients, besides its `TargetStats`."""

    calibration_patients: int = 0
    slope: float = 1.0
    offsets: list[float] = []
    plausible_from: list[float] | float = 0.0  # the least probability in a set: each class's, or one for all
    threshold: float | None = None  # on the probability of `threshold_class`; without `risk_quantiles`, on risk
    threshold_class: int = 1
    rule_in: float | None = Field(None, exclude_if=lambda cut: cut is None)  # the other class's, if both have an aim
    thresholds: list[ClassThresholds] = Field([], exclude_if=not_)  # of each of two classes
    risk_quantiles: list[float] = []  # evenly spaced, from the least to the greatest
    risk_groups: int = 2
    curve: SurvivalCurve | None = None
    horizons: list[float] = []

    @classmethod
    def average(cls, folds: Sequence[Self]) -> Self:
        """Return the calibration that decides on the mean of several folds' calibrated estimates."""

        def mean(name: str) -> Any:
            values = [value for fold in folds if (value := getattr(fold, name)) not in (None, [])]
            return np.mean(np.broadcast_arrays(*values), axis=0).tolist() if values else getattr(folds[0], name)

        shared = folds[0].model_dump(include={"threshold_class", "risk_groups", "horizons"})
        averaged = ("prior", "plausible_from", "threshold", "rule_in", "risk_quantiles")
        return cls(**shared, **{name: mean(name) for name in averaged})


@dataclass(frozen=True)
class Forecast:
    """A number that a model states of each case, beside what came true, for judging its calibration."""

    subject: str  # the class or the horizon; empty for a measurement
    stated: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray  # 0 where the outcome is unknown
    is_probability: bool = True
    unit: float = 1.0  # the size of a difference that counts as much as one unit of log-odds


class Task(BaseModel, ABC):
    """One label to predict: its loss, its calibration, its columns of predictions.csv and its metrics.

    Targets are n × 2 arrays: the value, NaN where it is missing, and a second number if one is needed.
    """

    label: str
    kind: str

    headline: ClassVar[str]  # the metric that comparisons use
    chance: ClassVar[float]
    call_column: ClassVar[str] = "predicted"  # the column of predictions.csv that holds a case's answer
    association: ClassVar[str] = ""  # a metric with the same `chance` that shows a weak link sooner, if there is one
    evidence_unit: ClassVar[str] = "logits"
    why_unusable: ClassVar[str] = "is missing, a code for unknown, negative or has no event"  # said of a skipped label

    @property
    @abstractmethod
    def outputs(self) -> int:
        """Return the number of logits that a model gives for this task."""

    @property
    @abstractmethod
    def score_columns(self) -> list[str]:
        """Return the columns of predictions.csv by which cases are ranked."""

    @property
    def class_names(self) -> list[str]:
        """Return the classes that a target's value is an index into. A label that is a number has none."""
        return []

    @property
    def event_column(self) -> str | None:
        """Return the table's column from which a target's second number is read, if there is one."""
        return None

    def introduction(self) -> str | None:
        """Return a sentence on how the label was understood, if a user should check that."""
        return None

    def scores(self, table: pd.DataFrame) -> list[FoldScores]:
        """Return the table's scores in each of the `score_columns`."""
        return [FoldScores.of(table, column) for column in self.score_columns]

    def comparable(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add scores that hold across folds, for groups that are too small to be ranked within each fold."""
        if not fold_numbers(table).any():
            return table
        each = zip(self.score_columns, self.scores(table), strict=True)
        return table.assign(**{column + COMPARABLE: self._without_fold(scores) for column, scores in each})

    def evened(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return one repeat's predictions so that no figure depends on how its folds differ in their outcomes.

        Stratified folds do not differ, and their table comes back as it is. Held-out sites often do.
        """
        if not (folds := fold_numbers(table)).any():
            return table
        counts = crosstab(folds, self.strata(self.targets_in(table))).count
        differ = counts.shape[1] > 1 and chi2_contingency(counts, correction=False).pvalue < FOLDS_DIFFER
        return self._evened(table, folds) if differ else table

    @abstractmethod
    def _evened(self, table: pd.DataFrame, folds: np.ndarray) -> pd.DataFrame:
        """Return the table with the column `EVEN_WEIGHT`, and whatever else evens its folds out."""

    def targets_in(self, table: pd.DataFrame) -> np.ndarray:
        """Return the targets of a table of predictions."""
        return np.column_stack([table["label"], table.get("event", np.zeros(len(table)))]).astype(float)

    def _without_fold(self, scores: FoldScores) -> np.ndarray:
        return scores.percentiles()

    @abstractmethod
    def encode(self, values: Mapping[str, str]) -> tuple[float, float]:
        """Return one case's target, from its row of the table."""

    def clean_cells(
        self, entries: Sequence[Entry], event_values: Sequence[str], as_written: Sequence[str]
    ) -> list[dict[str, str]]:
        """Return the task's cells of each entry as `encode` reads them, with a label that cannot be used made empty."""
        return [self._usable_label(entry.values) for entry in entries]

    def _usable_label(self, values: Mapping[str, str]) -> dict[str, str]:
        return {self.label: "" if np.isnan(self.encode(values)[0]) else values[self.label]}

    def refuse_other_unit(
        self, heading: str, new: Sequence[Case], trained: Sequence[Case], calibrations: Sequence[Calibration]
    ) -> None:
        """Refuse new labels, found under `heading`, in another unit than in training.

        A package has no `trained` cases, so there only its folds' `calibrations` tell of the unit.
        """
        return

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a whole number for each target. Folds share each number out evenly."""

    @abstractmethod
    def fit(self, targets: np.ndarray) -> TargetStats:
        """Return what the loss and the estimates need to know of the training patients' targets."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor, stats: TargetStats, balanced: bool) -> Tensor:
        """Return the loss of each bag."""

    def class_indices(self, targets: Tensor) -> Tensor | None:
        """Return each target's class, if there are classes, for aggregators with class-based losses."""
        return None

    @abstractmethod
    def estimate(self, logits: np.ndarray, stats: TargetStats) -> np.ndarray:
        """Return n × k values that can be averaged over models."""

    def check_calibration(self, targets: np.ndarray, config: TaskConfig) -> None:
        """Refuse what these calibration patients, a row each, cannot support."""
        return

    def calibrate(
        self,
        estimates: np.ndarray,
        targets: np.ndarray,
        stats: TargetStats,
        config: TaskConfig,
        patients: Patients = None,
    ) -> Calibration:
        """Learn from estimates for cases that their models did not train on."""
        return Calibration(prior=stats.prior)

    def recalibrate(
        self, estimates: np.ndarray, targets: np.ndarray, config: TaskConfig, patients: np.ndarray
    ) -> list[Calibration]:
        """Return the calibrations that, applied in turn, suit calibrated estimates to another hospital's patients."""
        return [self.calibrate(estimates, targets, self.fit(targets), config, patients)]

    def outcomes_to_calibrate(self, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by its name, which targets have each outcome that a recalibration must see some of."""
        return {}

    def within_reach(self, targets: np.ndarray, config: TaskConfig) -> TaskConfig:
        """Return the settings, with any aim lowered to what these calibration patients can support."""
        return config

    def aimed(self, calibration: Calibration, config: TaskConfig) -> Calibration:
        """Return the calibration with the thresholds that are asked for, which need no new fit."""
        return calibration

    def adapted(self, calibration: Calibration, config: SurvivalConfig) -> Calibration:
        """Return the calibration with the risk groups and horizons that are asked for, which need no new fit."""
        return calibration

    def as_calibrated(self, calibration: Calibration) -> Self:
        """Return the task that reads and scores all the columns which this calibration gives."""
        return self

    def anonymous(self, calibration: Calibration) -> Calibration:
        """Return a calibration that predicts the same, and holds no single patient's label."""
        return calibration

    def calibrated(self, estimates: np.ndarray, calibration: Calibration) -> np.ndarray:
        """Return the estimates after the calibration."""
        return estimates

    @abstractmethod
    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]:
        """Return the columns of predictions.csv that hold the labels."""

    @abstractmethod
    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        """Return the task's columns of predictions.csv, from calibrated estimates."""

    @abstractmethod
    def call(self, cells: Mapping[str, Any], target: str) -> Call:
        """Return what a case's `columns` and any `truth_columns` say. `target` names the label among several."""

    @abstractmethod
    def measure(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, Metric]:
        """Return each metric under each of R weightings of the table's n rows. The first is the observed one."""

    def measure_headline(self, table: pd.DataFrame, weights: np.ndarray) -> Metric:
        """Return only the `headline` metric of `measure`."""
        return self.measure(table, weights)[self.headline]

    def metrics(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return only the values of `measure`."""
        return {name: metric.values for name, metric in self.measure(table, weights).items()}

    def forecasts(self, table: pd.DataFrame) -> list[Forecast]:
        """Return what the table states that can be well or badly calibrated."""
        return []

    def has_outcome(self, table: pd.DataFrame) -> pd.Series | None:
        """Return which rows have the outcome that tables count, such as the event, or None if there is no such one."""
        return None

    @property
    def sensitivity_metrics(self) -> list[str]:
        """Return the metrics that say how often the positive class is found or, where there is none, each class."""
        return []

    def centred_within(self, table: pd.DataFrame, groups: list[Any]) -> pd.DataFrame | None:
        """Return the table less its groups' means, or None if the `headline` is to be averaged over groups instead."""
        return None

    def calls_differ(self, before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
        """Return in which rows two models' predictions for the same cases give different answers."""
        return before[self.call_column] != after[self.call_column]

    def label_doubt(self, call: Call, stats: TargetStats) -> float | None:
        """Return how much a held-out call speaks against its label, from 0 to 1, where one case can show that."""
        return call.error

    def confident_errors(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the few wrong calls that were given the highest probability, with that as `confidence`."""
        return table.iloc[:0]

    def lacking(self, table: pd.DataFrame) -> list[str]:
        """Return the classes without which the table's overall figures cannot be set beside another table's."""
        return []

    def without(self, classes: Sequence[str]) -> Self:
        """Return the task as it is scored on cases that are of none of these classes."""
        return self

    @property
    def evidence_subjects(self) -> list[str]:
        """Return what an instance can be evidence for."""
        return [self.label]

    def evidence(self, logit_contributions: np.ndarray) -> np.ndarray:
        """Return N × subjects values of evidence, from how far each instance moves each logit (N × outputs)."""
        return logit_contributions
