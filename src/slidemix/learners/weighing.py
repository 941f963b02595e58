"""Weights for several sets of logits, from cases that none of them was trained on."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize

from slidemix.tasks.task import TargetStats, Task

LEAST_SLOPE = 0.02  # so that a small cohort's bad luck never leaves a model that says the same of everyone
SLOPE_PRIOR = 1.0  # in patients
EQUAL_PRIOR = 20.0  # in patients: how firmly the weights are held to being equal


@dataclass(frozen=True)
class HeldOut:
    """One task's targets for n held-out cases, NaN where the label is missing."""

    task: Task
    targets: np.ndarray
    stats: TargetStats

    def fit(
        self, logits: np.ndarray, start: np.ndarray, pull: float, least: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """M weights for n × M × outputs logits, pulled towards `start`, and a bias for each output."""
        known = ~np.isnan(self.targets[:, 0])
        parts, targets, count = torch.tensor(logits[known], dtype=torch.float64), self.targets[known], len(start)
        prior = torch.tensor(np.r_[start, np.zeros(self.task.outputs)])
        pulls = torch.tensor([pull] * count + [SLOPE_PRIOR] * self.task.outputs)

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            free = torch.tensor(values, requires_grad=True)
            with torch.enable_grad():
                joined = free[:count] @ parts + free[count:]
                loss = self.task.loss(joined, torch.tensor(targets), self.stats, balanced=True).sum()
                total = loss + (pulls * (free - prior).square()).sum() / 2
                return total.item(), torch.autograd.grad(total, free)[0].numpy()

        bounds = [(least, None)] * count + [(None, None)] * self.task.outputs
        best = minimize(objective, prior.numpy(), jac=True, bounds=bounds, options={"ftol": 1e-7}).x
        return best[:count], best[count:]

    def weigh(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `fit`, in two steps. Each learner is first scaled by how far it can be believed, which quietens one
        that knows nothing. Only then are equal weights a fair start."""
        count = logits.shape[1]
        slopes = np.concatenate(
            [self.fit(logits[:, [i]], np.ones(1), SLOPE_PRIOR, LEAST_SLOPE)[0] for i in range(count)]
        )
        weights, bias = self.fit(logits * slopes[:, None], np.full(count, 1 / count), EQUAL_PRIOR)
        return weights * slopes, bias
