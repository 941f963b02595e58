"""From the logits of one fold's networks to that fold's calibrated answer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from slidemix.evaluation.familiarity import Familiarity
from slidemix.files import atomically
from slidemix.tasks.targets import Tasks, known
from slidemix.tasks.task import DecisionSettings, Fitted
from slidemix.training.linear import Linear

Estimates = list[np.ndarray]  # per task, n × k


def averaged(estimates: Sequence[Estimates]) -> Estimates:
    return [np.mean(own, axis=0) for own in zip(*estimates, strict=True)]


@dataclass(frozen=True)
class Panel:
    tasks: Tasks
    fitted: Sequence[Fitted]
    linear: Sequence[Linear]  # one beside each network, on the bag's mean feature
    linear_share: float
    familiarity: Familiarity

    def _uncalibrated(self, member: int, logits: np.ndarray, means: np.ndarray) -> Estimates:
        if self.linear:
            logits = (1 - self.linear_share) * logits + self.linear_share * self.linear[member](means)
        return self.tasks.estimates(logits, self.fitted)

    def estimates(self, logits: dict[int, np.ndarray], means: np.ndarray) -> Estimates:
        """From the logits of some or all members, by their position."""
        mean = averaged([self._uncalibrated(member, own, means) for member, own in logits.items()])
        return [task.calibrated(own, fitted) for task, own, fitted in zip(self.tasks, mean, self.fitted, strict=True)]

    def calibrated_on(
        self,
        validations: Sequence[tuple[list[int], np.ndarray]],
        means: np.ndarray,
        targets: np.ndarray,
        settings: DecisionSettings,
    ) -> "Panel":
        """`validations` holds each member's validation rows and its logits for them."""
        rows = np.concatenate([own for own, _ in validations])
        each = [self._uncalibrated(i, logits, means[own]) for i, (own, logits) in enumerate(validations)]
        cases, position, counts = np.unique(rows, return_inverse=True, return_counts=True)
        fitted = []
        for i, task in enumerate(self.tasks):
            sums = np.zeros((len(cases), each[0][i].shape[1]))
            np.add.at(sums, position, np.concatenate([own[i] for own in each]))
            labelled = known(targets[cases], i)
            estimates, truth = (sums / counts[:, None])[labelled], targets[cases][labelled, i]
            fitted.append(task.calibrate(estimates, truth, self.fitted[i], settings) if len(truth) else self.fitted[i])
        return replace(self, fitted=fitted)

    def save(self, path: Path) -> None:
        arrays = asdict(self.familiarity) | {
            "linear_weight": np.array([linear.weight for linear in self.linear]),
            "linear_bias": np.array([linear.bias for linear in self.linear]),
            "linear_share": np.array([self.linear_share]),
        }
        with atomically(path) as partial:
            partial.write_bytes(save({name: np.ascontiguousarray(array, float) for name, array in arrays.items()}))

    @classmethod
    def load(cls, path: Path, tasks: Tasks, fitted: Sequence[Fitted]) -> "Panel":
        arrays = load_file(path)
        linear = list(map(Linear, arrays["linear_weight"], arrays["linear_bias"]))
        familiarity = Familiarity(*(arrays[field.name] for field in fields(Familiarity)))
        return cls(tasks, fitted, linear, arrays["linear_share"].item(), familiarity)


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
