"""From the logits of one fold's networks to that fold's calibrated answer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slidemix.tasks.targets import Tasks, known
from slidemix.tasks.task import DecisionSettings, Fitted

Estimates = list[np.ndarray]  # per task, n × k


def averaged(estimates: Sequence[Estimates]) -> Estimates:
    return [np.mean(own, axis=0) for own in zip(*estimates, strict=True)]


@dataclass(frozen=True)
class Panel:
    """Models that answer together."""

    tasks: Tasks
    fitted: Sequence[Fitted]

    def estimates(self, logits: Sequence[np.ndarray]) -> Estimates:
        """From the logits of some or all of the models."""
        mean = averaged([self.tasks.estimates(own, self.fitted) for own in logits])
        return [task.calibrated(own, fitted) for task, own, fitted in zip(self.tasks, mean, self.fitted, strict=True)]

    def calibrated_on(
        self, validations: Sequence[tuple[list[int], np.ndarray]], targets: np.ndarray, settings: DecisionSettings
    ) -> "Panel":
        """`validations` holds, for each model, rows that it did not train on and its logits for them."""
        rows = np.concatenate([own for own, _ in validations])
        estimates = self.tasks.estimates(np.concatenate([logits for _, logits in validations]), self.fitted)
        fitted = []
        for i, (task, own) in enumerate(zip(self.tasks, self.fitted, strict=True)):
            per_case = pd.DataFrame(estimates[i], rows)[known(targets[rows], i)].groupby(level=0).mean()
            truth = targets[per_case.index.to_numpy(), i]
            fitted.append(task.calibrate(per_case.to_numpy(), truth, own, settings) if len(truth) else own)
        return Panel(self.tasks, fitted)


@dataclass(frozen=True)
class Answer:
    """One panel's answer for some cases."""

    rows: Sequence[int]
    estimates: Estimates
    fitted: Sequence[Fitted]
    strangeness: np.ndarray


def decide(tasks: Tasks, answers: Sequence[Answer], targets: np.ndarray | None) -> pd.DataFrame:
    """Prediction columns, indexed by row. A case that several panels answered gets their mean."""
    by_row = defaultdict(list)
    for number, answer in enumerate(answers):
        for position, row in enumerate(answer.rows):
            by_row[row].append((number, position))
    by_panels = defaultdict(list)
    for row, places in by_row.items():
        by_panels[tuple(number for number, _ in places)].append(row)
    tables = []
    for numbers, rows in by_panels.items():
        own = [(answers[n], [by_row[row][i][1] for row in rows]) for i, n in enumerate(numbers)]
        estimates = averaged([[estimate[at] for estimate in answer.estimates] for answer, at in own])
        fitted = [Fitted.average(folds) for folds in zip(*(answer.fitted for answer, _ in own), strict=True)]
        columns = tasks.columns(estimates, fitted, None if targets is None else targets[rows])
        columns["unfamiliar"] = np.mean([answer.strangeness[at] for answer, at in own], axis=0) > 1
        tables.append(pd.DataFrame(columns, index=rows))
    return pd.concat(tables).sort_index()
