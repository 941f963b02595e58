"""How long a study's stages will take on this machine, and how much memory they need."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from math import ceil

import numpy as np
import torch

from slidemix.cohort.folds import Fold
from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import Hardware, cores
from slidemix.execution.pool import Pool
from slidemix.experiments.experiment import WORTH_PROCESSES
from slidemix.features.batch import BagBatch
from slidemix.features.sampling import KEPT_INSTANCES
from slidemix.learners.catalogue import tuned_part
from slidemix.learners.config import TrainingConfig
from slidemix.learners.neural.inference import forward
from slidemix.learners.neural.learner import build_network
from slidemix.learners.spec import ModelSpec
from slidemix.registry import LEARNERS

TIMED_INSTANCES = 2048
EPOCHS_PER_PATIENCE = 1.6  # from the first epoch that counts to the stop
THREAD_GAIN = 0.7  # of each further thread, on products of this size
# On a laptop's core:
START_SECONDS, REPORT_SECONDS, FOLD_SECONDS, CASE_SECONDS, VALUE_SECONDS = 4.0, 2.0, 0.4, 1.5e-3, 2.5e-9
PROCESS_BYTES, BAG_COPIES, ACTIVATIONS = 0.65e9, 3, 24


def _seconds(work: Callable[[], object]) -> float:
    """The second of two calls: the first prepares the kernels."""
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class StudyCost:
    sizes: Sequence[int]
    folds: Sequence[Fold]
    spec: ModelSpec
    config: TrainingConfig
    machine: MachineConfig

    @cached_property
    def _kept(self) -> np.ndarray:
        return np.minimum(self.sizes, KEPT_INSTANCES if self.config.step_instances else np.inf)

    @cached_property
    def _seen(self) -> np.ndarray:
        """Each bag's instances in a step."""
        config, sizes = self.config, np.array(self.sizes)
        small = sizes * (config.least_kept + max(config.least_kept, config.most_kept)) / 2
        return np.where(sizes <= config.subsample_up_to, small, np.minimum(self._kept, config.step_instances or np.inf))

    @cached_property
    def _workers(self) -> int:
        models = sum(len(fold.members) for fold in self.folds)
        return Pool.choose(self.machine, models, worth_starting=models * self._kept.sum() > WORTH_PROCESSES).workers

    @cached_property
    def _network_seconds(self) -> tuple[float, float]:
        """Training and then scoring with all the cores, from one timed step on generated bags."""
        spec, config, hardware = tuned_part(self.spec)[1], self.config, Hardware.choose(self.machine)
        if spec.config.model in LEARNERS:
            return 0, 0
        fold = self.folds[0]
        patients = len(fold.train(fold.members[0]))
        steps = config.steps(patients)
        size = ceil(min(self._seen.mean(), TIMED_INSTANCES))
        count = max(1, min(patients // steps, TIMED_INSTANCES // size))
        with torch.random.fork_rng(devices=[]):
            model = build_network(spec).to(hardware.device)
            bags = torch.randn(count, size, spec.in_features).unbind()

            def step() -> None:
                with hardware.autocast(), torch.enable_grad():
                    total = model.train()(BagBatch.pack(bags).to(hardware.device)).logits.sum()
                total.backward()
                total.item()

            trained, scored = (
                _seconds(work) / (count * size)
                for work in (step, lambda: forward(model, BagBatch.pack(bags), hardware))
            )
        first = config.first_counted(patients, model.aggregator.warmup_epochs)
        epochs = min(config.epochs, first + EPOCHS_PER_PATIENCE * (config.patience or config.epochs))
        members = [(fold, member) for fold in self.folds for member in fold.members]
        epoch = sum(
            trained * self._seen[fold.train(member)].sum() + scored * self._kept[member.validation].sum()
            for fold, member in members
        )
        whole = sum(np.take(self.sizes, member.validation + fold.test).sum() for fold, member in members)
        on_cpu = hardware.device.type == "cpu"
        one_thread = 1 + THREAD_GAIN * (torch.get_num_threads() - 1) if on_cpu and self._workers > 1 else 1
        return epochs * epoch * one_thread / self._workers, scored * whole

    @property
    def reading_seconds(self) -> float:
        return VALUE_SECONDS * sum(self.sizes) * self.spec.in_features / min(cores(), 4)

    @property
    def stages(self) -> dict[str, float]:
        """Seconds, by the name of the stage's progress bar."""
        training, scoring = self._network_seconds
        per_fold = sum(FOLD_SECONDS + CASE_SECONDS * len(fold.pool) for fold in self.folds)
        return {
            "Training": training + per_fold / 2 + START_SECONDS * (self._workers > 1),
            "Predicting": scoring + self.reading_seconds,
            "Calibrating and auditing": per_fold / 2 + REPORT_SECONDS,
        }

    @property
    def peak_bytes(self) -> float:
        """Over all processes. The working set is shared, and the workers have ended before whole bags are scored."""
        width, hidden = self.spec.in_features, self.spec.config.width
        kept = np.minimum(self.sizes, KEPT_INSTANCES)
        working_set = width * (kept * np.where(kept < self.sizes, 2, 4)).sum()
        step = max(min(self.config.token_budget, self.config.step_bags * self._seen.mean()), self._seen.max())
        workers = self._workers * (PROCESS_BYTES * (self._workers > 1) + 4 * step * (2 * width + ACTIVATIONS * hidden))
        return float(PROCESS_BYTES + working_set + max(workers, 4 * max(self.sizes) * width * BAG_COPIES))

    def __str__(self) -> str:
        seconds = START_SECONDS + self.reading_seconds + sum(self.stages.values())
        rounded = timedelta(seconds=round(float(f"{seconds:.2g}")))
        return f"Training will take about {rounded} and {self.peak_bytes / 1e9:.1f} GB of memory on this machine."
