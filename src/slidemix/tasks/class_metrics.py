"""Classification metrics under many weightings of the patients at once, as a bootstrap needs.

`weights` is R × n. Classes that a set of patients lacks are left out of macro averages; a set with a
single class has no AUROC, balanced accuracy, macro-F1 or κ.
"""

import numpy as np

from slidemix.tasks.task import ratio

CALIBRATION_BINS = 10


def binary_auroc(positive: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(score)
    ties = np.unique(score[order], return_index=True)[1]
    positives = np.add.reduceat((weights * positive)[:, order], ties, axis=1)
    negatives = np.add.reduceat((weights * ~positive)[:, order], ties, axis=1)
    wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return ratio(wins, positives.sum(1) * negatives.sum(1))


def auroc(labels: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With more than two classes, the mean of each against the rest."""
    classes = [1] if p.shape[1] == 2 else range(p.shape[1])
    return _macro(np.stack([binary_auroc(labels == c, p[:, c], weights) for c in classes], axis=1))


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    """R × true × predicted."""
    one_hot = np.eye(classes)[predicted]
    return np.stack([weights[:, labels == c] @ one_hot[labels == c] for c in range(classes)], axis=1)


def from_confusion(counts: np.ndarray, *, ordered: bool) -> dict[str, np.ndarray]:
    hits, true, called = counts.diagonal(axis1=1, axis2=2), counts.sum(2), counts.sum(1)
    several = np.where((true > 0).sum(1) > 1, 1, np.nan)
    recall, precision = ratio(hits, true), ratio(hits, called)
    metrics = {
        "accuracy": ratio(hits.sum(1), true.sum(1)),
        "balanced_accuracy": several * _macro(recall),
        "macro_f1": several * _macro(f1(counts)),
    }
    if ordered:
        grades = np.arange(counts.shape[1])
        cost = (grades[:, None] - grades) ** 2
        expected = np.einsum("ri,ij,rj->r", true, cost, called)
        metrics["quadratic_kappa"] = several * (1 - ratio((counts * cost).sum((1, 2)) * true.sum(1), expected))
    if counts.shape[1] == 2:
        metrics |= {"sensitivity": recall[:, 1], "specificity": recall[:, 0]}
        metrics |= {"ppv": precision[:, 1], "npv": precision[:, 0]}
    return metrics


def f1(counts: np.ndarray) -> np.ndarray:
    return ratio(2 * counts.diagonal(axis1=1, axis2=2), counts.sum(2) + counts.sum(1))


def confidence_and_outcome(labels: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability whose calibration is judged: the positive class's, or else the likeliest class's."""
    return (p[:, 1], labels == 1) if p.shape[1] == 2 else (p.max(1), labels == p.argmax(1))


def calibration(labels: np.ndarray, p: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    confidence, outcome = confidence_and_outcome(labels, p)
    bins = np.eye(CALIBRATION_BINS)[np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)]
    squared = ((p - np.eye(p.shape[1])[labels]) ** 2).sum(1) / (2 if p.shape[1] == 2 else 1)
    return {
        "brier": mean(squared, weights),
        "calibration_error": ratio(np.abs(weights @ (bins * (outcome - confidence)[:, None])).sum(1), weights.sum(1)),
    }


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(weights @ values, weights.sum(1))


def _macro(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(1))
