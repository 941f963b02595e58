"""Any task as weighted least squares, which is one Newton step from the model that knows nothing.

The responses are centred one-hot labels for classes, the value itself for a measurement, and martingale residuals
for survival. So a learner that can fit least squares needs no code for any task.
"""

from collections.abc import Sequence

import numpy as np
import torch

from slidemix.tasks.task import TargetStats, Task


def responses(task: Task, targets: np.ndarray, stats: TargetStats) -> tuple[np.ndarray, np.ndarray]:
    """n × outputs responses and n weights, which have a mean of 1 and are 0 where the label is missing."""
    logits = torch.zeros(len(targets), task.outputs, dtype=torch.float64, requires_grad=True)
    with torch.enable_grad():
        loss = task.loss(logits, torch.tensor(targets).nan_to_num(), stats, balanced=True).sum()
        [gradient] = torch.autograd.grad(loss, logits, create_graph=True)
        curvature = sum(
            torch.autograd.grad(column.sum(), logits, retain_graph=True)[0][:, i] for i, column in enumerate(gradient.T)
        )
    weights = np.abs(np.asarray(curvature)) / task.outputs * ~np.isnan(targets[:, 0])
    values = np.divide(-gradient.detach().numpy(), weights[:, None], np.zeros(logits.shape), where=weights[:, None] > 0)
    return values, weights / max(weights.mean(), 1e-12)


def held_out_ridge(
    kernel: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    penalties: Sequence[float],
    inner: Sequence[np.ndarray],
    left_out: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Kernel ridge's n × outputs coefficients without the rows of each mask in `left_out`.

    The masks `inner` cross-validate the penalty. Every fit follows from one eigendecomposition by the block-inverse
    formula, where scikit-learn's KernelRidge would solve each anew.
    """
    root = np.sqrt(weights)[:, None]
    eigenvalues, vectors = np.linalg.eigh(root * kernel * root.T)
    rotated = vectors.T @ (root * values)

    def residuals(penalty: float, mask: np.ndarray) -> np.ndarray:
        scaled = vectors[mask] / (eigenvalues.clip(min=0) + penalty)
        return np.linalg.solve(scaled @ vectors[mask].T, scaled @ rotated)

    best = min(penalties, key=lambda penalty: sum(np.square(residuals(penalty, mask)).sum() for mask in inner))
    inverse = vectors / (eigenvalues.clip(min=0) + best)
    return [
        root * ~mask[:, None] * (inverse @ (rotated - vectors[mask].T @ residuals(best, mask))) for mask in left_out
    ]
