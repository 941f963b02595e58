"""A measurement."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from slidemix.cohort.cases import Case
from slidemix.cohort.clinical import values_by_patient
from slidemix.cohort.codes import without_codes
from slidemix.cohort.labels import refuse_unclear_numbers
from slidemix.cohort.matching import Entry
from slidemix.cohort.measurements import bare
from slidemix.cohort.usual_range import UsualRange
from slidemix.core.errors import SlidemixError
from slidemix.core.text import number
from slidemix.tasks.calibration import SLOPE_RANGE
from slidemix.tasks.calls import Call, MeasurementCall
from slidemix.tasks.config import TaskConfig
from slidemix.tasks.task import Calibration, Forecast, TargetStats, Task
from slidemix.tasks.weighted import EVEN_WEIGHT, FoldScores, Metric, binned, distinct, mean, patient_numbers, ratio

LARGE_ERROR = 3  # times the typical one. Errors have no bound, so this stands in for the worst that a patient could add
SLOPE_SD = 0.5  # how far from 1 a measurement's slope is expected to lie


class Regression(Task):
    """A label that is a number. The model predicts it in standard deviations from the training mean."""

    kind: Literal["regression"] = "regression"

    headline: ClassVar[str] = "r2"
    chance: ClassVar[float] = 0.0
    association: ClassVar[str] = "correlation"
    evidence_unit: ClassVar[str] = "standard deviations"

    @property
    def outputs(self) -> int:
        return 1

    @property
    def score_columns(self) -> list[str]:
        return ["predicted"]

    def encode(self, values: Mapping[str, str]) -> tuple[float, float]:
        value = number(values.get(self.label, ""))
        return np.nan if value is None else value, 0

    def clean_cells(
        self, entries: Sequence[Entry], event_values: Sequence[str], as_written: Sequence[str]
    ) -> list[dict[str, str]]:
        entries = without_codes(entries, [self.label], as_written)
        cells = [(entry.row, bare(entry.values.get(self.label, ""))) for entry in entries]  # 37% is 37
        refuse_unclear_numbers(self.label, cells)
        return [self._usable_label({self.label: text}) for _, text in cells]

    def refuse_other_unit(
        self, heading: str, new: Sequence[Case], trained: Sequence[Case], calibrations: Sequence[Calibration]
    ) -> None:
        values = values_by_patient(new, self.label)
        centre, spread = np.mean([calibration.prior for calibration in calibrations], axis=0)
        usual = UsualRange.of(values_by_patient(trained, self.label)) or UsualRange.guessed(centre, spread, values)
        if usual and not usual.two_values and usual.is_another_unit(values):
            raise SlidemixError(
                f"Column {heading!r} is typically {np.median(values):.4g} here, and was about {usual.typical:.3g} "
                "in training. Give it in the unit that the run was trained on. If it is so already, add "
                f"--as-written {heading!r}."
            )

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.digitize(targets[:, 0], np.quantile(targets[:, 0], [0.25, 0.5, 0.75]))

    def fit(self, targets: np.ndarray) -> TargetStats:
        return TargetStats(prior=[targets[:, 0].mean(), targets[:, 0].std() or 1.0])

    def loss(self, logits: Tensor, targets: Tensor, stats: TargetStats, balanced: bool) -> Tensor:
        centre, spread = stats.prior
        return (logits[:, 0] - (targets[:, 0] - centre) / spread).square() / 2

    def estimate(self, logits: np.ndarray, stats: TargetStats) -> np.ndarray:
        centre, spread = stats.prior
        return centre + spread * logits.astype(float)

    def recalibrate(
        self, estimates: np.ndarray, targets: np.ndarray, config: TaskConfig, patients: np.ndarray
    ) -> list[Calibration]:
        slope, offset = _line(estimates[:, 0], targets[:, 0], len(set(patients)))
        return [Calibration(prior=self.fit(targets).prior, slope=slope, offsets=[offset])]

    def calibrated(self, estimates: np.ndarray, calibration: Calibration) -> np.ndarray:
        """Return the estimates on the calibration's line, which only a recalibration moves."""
        return calibration.slope * estimates + sum(calibration.offsets)

    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]:
        return {"label": targets[:, 0]}

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        return {"predicted": estimates[:, 0]}

    def call(self, cells: Mapping[str, Any], target: str) -> MeasurementCall:
        return MeasurementCall(target=target, value=cells["predicted"], label=cells.get("label"))

    def forecasts(self, table: pd.DataFrame) -> list[Forecast]:
        true, predicted = table["label"].to_numpy(float), table["predicted"].to_numpy(float)
        return [Forecast("", predicted, true, np.ones(len(true)), is_probability=False, unit=true.std() / 2 or 1.0)]

    def centred_within(self, table: pd.DataFrame, groups: list[Any]) -> pd.DataFrame:
        """Return the centred table, since R² in a few patients has no lower bound and so cannot be averaged."""
        numbers = table[["label", "predicted"]].astype(float)
        return table.assign(**numbers - numbers.groupby(groups).transform("mean"))

    def calls_differ(self, before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
        """Count a change from half of the labels' standard deviation, since every estimate changes a little."""
        return (before["predicted"] - after["predicted"]).abs() > after["label"].std() / 2

    def label_doubt(self, call: Call, stats: TargetStats) -> float | None:
        _, spread = stats.prior
        return None if call.error is None else call.error / (call.error + spread)

    def _without_fold(self, scores: FoldScores) -> np.ndarray:
        return scores.standardised()

    def _evened(self, table: pd.DataFrame, folds: np.ndarray) -> pd.DataFrame:
        """Mark the table, so that R² is taken within its folds."""
        return table.assign(**{EVEN_WEIGHT: 1.0})

    def measure(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, Metric]:
        true, predicted = table["label"].to_numpy(float), table["predicted"].to_numpy(float)
        [scores], centre, unit = self.scores(table), true.mean(), true.std() or 1.0
        y, x = (true - centre) / unit, scores.standardised()
        folds, total = scores.folds.max() + 1, weights.sum(1)
        sizes = binned(scores.folds, folds, weights)  # folds × R

        def fold_means(values: np.ndarray) -> np.ndarray:
            return binned(scores.folds, folds, weights, values) / sizes.clip(min=1e-300)

        def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            """Return it within folds, since a fold's models lean towards the other folds' mean."""
            return mean(a * b, weights) - (sizes * fold_means(a) * fold_means(b)).sum(0) / total

        error = (true - predicted) / unit
        if EVEN_WEIGHT in table:
            r2 = 1 - ratio(covariance(error, error), covariance(y, y))
        else:
            r2 = 1 - ratio(mean(error**2, weights), mean(y**2, weights) - mean(y, weights) ** 2)
        spreads = np.sqrt(np.abs(covariance(y, y) * covariance(x, x)))
        correlation = ratio(covariance(y, x), np.where(spreads > 1e-7, spreads, 0))
        patients, large = distinct(patient_numbers(table)), LARGE_ERROR * np.sqrt(np.mean((true - predicted) ** 2))
        # A large error mostly comes with an unusual label, which adds to the spread, so it costs a weak model less.
        fall = (large / unit) ** 2 * max(abs(r2[0]), 0.1)
        return {
            "r2": Metric(r2, patients / 2, least=r2[0] - fall, smooth=True),
            "mae": Metric(mean(np.abs(true - predicted), weights), patients, most=large, smooth=True),
            "correlation": Metric(correlation, patients / 2, least=-1, smooth=True),
        }


def _line(predicted: np.ndarray, true: np.ndarray, patients: int) -> tuple[float, float]:
    """Return the least-squares line, whose slope stays positive, and near 1 until the patients show otherwise."""
    (spread, shared), _ = patients * np.cov(predicted, true, ddof=0)
    prior = np.var(true - predicted) / SLOPE_SD**2
    slope = float(np.clip((shared + prior) / (spread + prior), *SLOPE_RANGE)) if spread + prior else 1.0
    return slope, float(true.mean() - slope * predicted.mean())
