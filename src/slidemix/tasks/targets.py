"""One model's tasks side by side, each with its own logits, and any of a case's labels missing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from slidemix.core.errors import SlidemixError
from slidemix.tasks.calls import Call
from slidemix.tasks.classification import Classification
from slidemix.tasks.config import AIMS, SurvivalConfig, TaskConfig
from slidemix.tasks.regression import Regression
from slidemix.tasks.survival import Survival
from slidemix.tasks.task import Calibration, TargetStats, Task
from slidemix.tasks.weighted import COMPARABLE

AnyTask = Annotated[Classification | Regression | Survival, Field(discriminator="kind")]
Array = TypeVar("Array", np.ndarray, Tensor)


@dataclass(frozen=True)
class EvidenceColumn:
    """A column of instances.csv that holds each instance's evidence for one thing."""

    target: str  # the label's column; empty if the run has only one
    subject: str  # a class, the label of a measurement, or "risk"
    unit: str

    @property
    def name(self) -> str:
        """Return the column's heading."""
        return f"{self.target}:evidence_{self.subject}" if self.target else f"evidence_{self.subject}"

    def shown(self, names: Mapping[str, str]) -> str:
        """Return what the evidence is for, in words, with a class under its name in `names`."""
        subject = names.get(self.subject, self.subject)
        return subject if self.target in ("", self.subject) else f"{self.target} {subject}"

    def title(self, names: Mapping[str, str]) -> str:
        """Return the title of a map or a chart of this evidence."""
        return f"Evidence for {self.shown(names)}"


@dataclass(frozen=True)
class Tasks:
    """All the labels that one model predicts. Their targets are n × tasks × 2."""

    tasks: Sequence[AnyTask]

    def __iter__(self) -> Iterator[AnyTask]:
        return iter(self.tasks)

    @property
    def outputs(self) -> int:
        """Return the number of logits of all the tasks together."""
        return sum(task.outputs for task in self)

    @property
    def classes(self) -> list[list[str]]:
        """Return the classes of each task that has them."""
        return [task.class_names for task in self if task.class_names]

    @property
    def binary(self) -> list[Classification]:
        """Return the tasks that have two classes."""
        return [task for task in self if isinstance(task, Classification) and task.outputs == 2]

    @property
    def survival(self) -> list[Survival]:
        """Return the tasks that are times to an event."""
        return [task for task in self if isinstance(task, Survival)]

    def split(self, logits: Array) -> list[Array]:
        """Return each task's share of the logits."""
        ends = np.cumsum([task.outputs for task in self])
        return [logits[..., end - task.outputs : end] for task, end in zip(self, ends, strict=True)]

    def encode(self, values: Sequence[Mapping[str, str]]) -> np.ndarray:
        """Return the targets of cases with these rows of the table."""
        return np.array([[task.encode(row) for task in self] for row in values], float).reshape(
            len(values), len(self.tasks), 2
        )

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a number for each combination of the tasks' strata. Folds share each number out evenly."""
        each = np.full(targets.shape[:2], -1)
        for i, task in enumerate(self):
            if (rows := known(targets, i)).any():
                each[rows, i] = task.strata(targets[rows, i])
        return np.unique(each, axis=0, return_inverse=True)[1]

    def fit(self, targets: np.ndarray) -> list[TargetStats]:
        """Return what each task takes from the training patients' targets."""
        for i, task in enumerate(self):
            if not known(targets, i).any():
                raise SlidemixError(f"A fold has no training patient with a value of {task.label!r}. Check the column.")
        return [task.fit(targets[known(targets, i), i]) for i, task in enumerate(self)]

    def check_calibration(self, targets: np.ndarray, patients: Sequence[str], config: TaskConfig) -> None:
        """Refuse, before any training, what a fold's validation cases cannot support."""
        self._refuse_stray_options(config)
        for i, task in enumerate(self):
            by_patient = pd.DataFrame(targets[:, i]).assign(patient=list(patients)).dropna().drop_duplicates()
            task.check_calibration(by_patient[[0, 1]].to_numpy(), config)

    def refuse_unfit_aims(self, settings: Mapping[str, Any]) -> None:
        """Refuse a sensitivity, a specificity or a prevalence among the settings, unless it is clear of what."""
        for name in (name for name in AIMS if name != "positive" and settings.get(name)):
            if not self.binary:
                raise SlidemixError(f"--{name} needs a label with two classes. Leave it out.")
            if unclear := [task for task in self.binary if task.positive is None]:
                raise SlidemixError(
                    f"--{name} needs to know which class of {unclear[0].label!r} is to be found, "
                    f"{' or '.join(map(repr, unclear[0].classes))}. Name it with --positive when you train "
                    "or calibrate."
                )
        if settings.get("prevalence") and len(self.binary) > 1:
            raise SlidemixError(
                "--prevalence is that of one label, and this model has several with two classes. Leave it out, or "
                "train on one --label."
            )

    def adapted(self, calibrations: Sequence[Calibration], config: SurvivalConfig) -> list[Calibration]:
        """Return a fold's calibrations, with the risk groups and horizons that a prediction asks for."""
        self._refuse_stray_options(config)
        return [task.adapted(calibration, config) for task, calibration in zip(self, calibrations, strict=True)]

    def as_calibrated(self, calibrations: Sequence[Calibration]) -> list[AnyTask]:
        """Return the tasks that read and score all the columns which a fold's calibrations give."""
        return [task.as_calibrated(calibration) for task, calibration in zip(self, calibrations, strict=True)]

    def _refuse_stray_options(self, config: SurvivalConfig) -> None:
        if (config.horizon or config.risk_groups) and not self.survival:
            raise SlidemixError("--horizon and --risk-groups belong to a model of --task survival. Leave them out.")

    def loss(self, logits: Tensor, targets: Tensor, stats: Sequence[TargetStats], balanced: bool) -> Tensor:
        """Return each bag's mean loss over the tasks, to which a missing label adds nothing."""
        present, filled = ~targets[:, :, 0].isnan(), targets.nan_to_num()
        losses = [
            task.loss(task_logits, filled[:, i], stats[i], balanced) * present[:, i]
            for i, (task, task_logits) in enumerate(zip(self, self.split(logits), strict=True))
        ]
        return torch.stack(losses).mean(0)

    def class_indices(self, targets: Tensor) -> Tensor | None:
        """Return each target's class, if the model's only task has classes."""
        return self.tasks[0].class_indices(targets[:, 0]) if len(self.tasks) == 1 else None

    def estimates(self, logits: np.ndarray, stats: Sequence[TargetStats]) -> list[np.ndarray]:
        """Return each task's estimates, which can be averaged over models."""
        each = zip(self, self.split(logits), stats, strict=True)
        return [task.estimate(task_logits, task_stats) for task, task_logits, task_stats in each]

    def target(self, task: Task) -> str:
        """Return the task's label if it must be told from others, and else nothing."""
        return task.label if len(self.tasks) > 1 else ""

    def prefix(self, task: Task) -> str:
        """Return what the names of a task's columns start with."""
        return f"{task.label}:" if len(self.tasks) > 1 else ""

    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]:
        """Return the columns of predictions.csv that hold the labels."""
        each = ((self.prefix(task), task.truth_columns(targets[:, i])) for i, task in enumerate(self))
        return {prefix + name: values for prefix, columns in each for name, values in columns.items()}

    def columns(
        self, estimates: Sequence[np.ndarray], calibration: Sequence[Calibration], targets: np.ndarray | None
    ) -> dict[str, Any]:
        """Return all the tasks' columns of predictions.csv, with the labels if `targets` are given."""
        columns: dict[str, Any] = {}
        for i, task in enumerate(self):
            truth = {} if targets is None else task.truth_columns(targets[:, i])
            named = truth | task.columns(estimates[i], calibration[i])
            columns |= {self.prefix(task) + name: values for name, values in named.items()}
        return columns

    def calls(self, row: Mapping[str, Any]) -> list[Call]:
        """Return each task's call in a row of predictions.csv. An empty row, of a case not predicted, has none."""
        calls: list[Call] = []
        for task in self:
            prefix = self.prefix(task)
            cells = {
                name.removeprefix(prefix): value
                for name, value in row.items()
                if name.startswith(prefix) and not pd.isna(value) and value != ""
            }
            if task.score_columns[0] in cells:
                calls.append(task.call(cells, self.target(task)))
        return calls

    @property
    def evidence_columns(self) -> list[EvidenceColumn]:
        """Return the evidence columns of instances.csv, in their order."""
        return [
            EvidenceColumn(self.target(task), subject, task.evidence_unit)
            for task in self
            for subject in task.evidence_subjects
        ]

    def evidence_behind(self, call: Call) -> list[EvidenceColumn]:
        """Return the evidence columns of a call's label, starting with the one that speaks for the call."""
        columns = [column for column in self.evidence_columns if column.target == call.target]
        return sorted(columns, key=lambda column: column.subject != call.value)

    def evidence(self, logit_contributions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the values of the `evidence_columns` by name, from how far each instance moves each logit."""
        each = [task.evidence(of_task) for task, of_task in zip(self, self.split(logit_contributions), strict=True)]
        return {column.name: values for column, values in zip(self.evidence_columns, np.hstack(each).T, strict=True)}

    def ranked_as(self, table: pd.DataFrame, ranking: pd.DataFrame) -> pd.DataFrame:
        """Return the table with its cases ranked by the scores of another, which has the same index."""
        columns = [self.prefix(task) + column for task in self for column in task.score_columns]
        return table.join(ranking[columns].add_suffix(COMPARABLE))

    def plain(self, task: Task, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with the task's columns under their plain names."""
        return table.rename(columns=lambda name: name.removeprefix(self.prefix(task)))

    def without_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table without any of the `truth_columns`."""
        return table.drop(columns=list(self.truth_columns(self.encode([]))), errors="ignore")

    def labelled(self, table: pd.DataFrame) -> list[tuple[AnyTask, pd.DataFrame]]:
        """Return each task of which some row has the label, with its `view`. The table may have no labels at all."""
        views = [(task, self.view(task, table)) for task in self if f"{self.prefix(task)}label" in table]
        return [(task, rows) for task, rows in views if len(rows)]

    def view(self, task: Task, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that have the task's label, with its columns under their plain names."""
        plain = self.plain(task, table)
        return plain[plain["label"].notna() & (plain["label"] != "")]


def known(targets: np.ndarray, task: int) -> np.ndarray:
    """Return, for each case, whether it has a label of that task."""
    return ~np.isnan(targets[:, task, 0])
