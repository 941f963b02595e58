"""From the logits of one fold's models to that fold's calibrated prediction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slidemix.tasks.config import TaskConfig
from slidemix.tasks.targets import Tasks, known
from slidemix.tasks.task import Calibration, TargetStats

Estimates = list[np.ndarray]  # per task, n × k


def averaged(estimates: Sequence[Estimates]) -> Estimates:
    return [np.mean(own, axis=0) for own in zip(*estimates, strict=True)]


@dataclass(frozen=True)
class FoldPrediction:
    rows: Sequence[int]
    estimates: Estimates
    calibrations: Sequence[Calibration]
    ood_scores: np.ndarray


@dataclass(frozen=True)
class FoldEnsemble:
    """Models that predict together."""

    tasks: Tasks
    calibrations: Sequence[Calibration]

    @classmethod
    def calibrate(
        cls,
        tasks: Tasks,
        stats: Sequence[TargetStats],
        validations: Sequence[tuple[list[int], np.ndarray]],
        targets: np.ndarray,
        config: TaskConfig,
        patients: np.ndarray | None = None,
    ) -> "FoldEnsemble":
        """`validations` holds, for each model, rows that it did not train on and its logits for them."""
        rows = np.concatenate([own for own, _ in validations])
        estimates = tasks.estimates(np.concatenate([logits for _, logits in validations]), stats)
        calibrations = []
        for i, (task, own) in enumerate(zip(tasks, stats, strict=True)):
            per_case = pd.DataFrame(estimates[i], rows)[known(targets[rows], i)].groupby(level=0).mean()
            at = per_case.index.to_numpy()
            whose = None if patients is None else patients[at]
            calibrations.append(
                task.calibrate(per_case.to_numpy(), targets[at, i], own, config, whose)
                if len(at)
                else Calibration(prior=own.prior)
            )
        return cls(tasks, calibrations)

    def predict(self, rows: Sequence[int], logits: Sequence[np.ndarray], ood_scores: np.ndarray) -> FoldPrediction:
        """From the logits of some or all of the models."""
        mean = averaged([self.tasks.estimates(own, self.calibrations) for own in logits])
        estimates = [task.calibrated(own, c) for task, own, c in zip(self.tasks, mean, self.calibrations, strict=True)]
        return FoldPrediction(rows, estimates, self.calibrations, ood_scores)


def decide(tasks: Tasks, predictions: Sequence[FoldPrediction], targets: np.ndarray | None) -> pd.DataFrame:
    """Prediction columns, indexed by row. A case that several folds predicted gets their mean."""
    by_row = defaultdict(list)
    for number, prediction in enumerate(predictions):
        for position, row in enumerate(prediction.rows):
            by_row[row].append((number, position))
    by_folds = defaultdict(list)
    for row, places in by_row.items():
        by_folds[tuple(number for number, _ in places)].append(row)
    tables = []
    for numbers, rows in by_folds.items():
        own = [(predictions[n], [by_row[row][i][1] for row in rows]) for i, n in enumerate(numbers)]
        estimates = averaged([[estimate[at] for estimate in fold.estimates] for fold, at in own])
        calibrations = [Calibration.average(each) for each in zip(*(fold.calibrations for fold, _ in own), strict=True)]
        columns = tasks.columns(estimates, calibrations, None if targets is None else targets[rows])
        columns["unfamiliar"] = np.mean([fold.ood_scores[at] for fold, at in own], axis=0) > 1
        tables.append(pd.DataFrame(columns, index=rows))
    return pd.concat(tables).sort_index()
