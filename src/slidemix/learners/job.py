"""Fitting as a piece of work that can be sent to another process, and the file that each model leaves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import Hardware
from slidemix.files import atomically, fingerprint
from slidemix.learners.catalogue import new_learner
from slidemix.learners.learner import History, State, TrainingData
from slidemix.learners.spec import ModelSpec
from slidemix.tasks.targets import Tasks

WEIGHTS = "model."


@dataclass(frozen=True)
class Job:
    """One model to fit."""

    path: Path
    spec: ModelSpec
    tasks: Tasks
    data: TrainingData
    machine: MachineConfig
    base_fingerprint: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        data, rows = self.data, self.data.train + self.data.validation
        described = [self.spec, data.config, *self.tasks, *data.stats]
        return fingerprint(
            [part.model_dump(exclude={"token_budget", "positive"}) for part in described],
            [[data.bags.names[row] for row in rows], data.targets[rows].tolist(), len(data.train), data.seed],
            self.machine.precision,
            self.base_fingerprint,
        )

    def is_in(self, path: Path) -> bool:
        try:
            return bool(read_record(path)["stamp"] == self.fingerprint)
        except (OSError, SafetensorError):
            return False


def run_jobs(jobs: Sequence[Job]) -> int:
    """Fit and save some models of one fold, and count them."""
    hardware = Hardware.choose(jobs[0].machine)
    learners = [new_learner(job.spec, job.tasks, hardware) for job in jobs]
    histories = learners[0].fit_fold(learners, [job.data for job in jobs])
    for job, learner, own in zip(jobs, learners, histories, strict=True):
        history = own or History()
        record = {
            "stamp": job.fingerprint,
            "training_loss": history.training_loss,
            "validation_loss": history.validation_loss,
            "best_epoch": history.best_epoch,
            "parameters": learner.count_parameters(),
        }
        tensors = {WEIGHTS + name: value.cpu().contiguous() for name, value in learner.save().items()}
        tensors["validation_expert_weights"] = torch.from_numpy(np.array(history.expert_weights, np.float32))
        with atomically(job.path) as partial:
            partial.write_bytes(save(tensors, {"record": json.dumps(record)}))
    return len(jobs)


def read_record(path: Path) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["record"])


def read_array(path: Path, name: str) -> np.ndarray:
    with safe_open(path, "np") as file:
        return file.get_tensor(name)


def read_weights(path: Path) -> State:
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(WEIGHTS)]  # noqa: SIM118  (not a dict)
        return {name.removeprefix(WEIGHTS): file.get_tensor(name).clone() for name in names}
