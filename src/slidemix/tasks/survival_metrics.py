"""The metrics of a survival model: over the whole follow-up, and at one time."""

import numpy as np

from slidemix.tasks.weighted import Metric, binned, calibration_error, distinct, mean, ranking, ratio

CHUNK_EVENTS = 512


def c_index(time: np.ndarray, event: np.ndarray, risk: np.ndarray, weights: np.ndarray, patients: np.ndarray) -> Metric:
    """Harrell's."""
    concordant, comparable = np.zeros(len(weights)), np.zeros(len(weights))
    died = np.flatnonzero(event)
    for first in np.split(died, range(CHUNK_EVENTS, len(died), CHUNK_EVENTS)):
        outlived = (time > time[first, None]) | ((time == time[first, None]) & ~event)
        agrees = outlived * (1 + np.sign(risk[first, None] - risk)) / 2
        concordant += (agrees @ weights.T * weights.T[first]).sum(0)
        comparable += (outlived.astype(float) @ weights.T * weights.T[first]).sum(0)
    return Metric(ratio(concordant, comparable), min(distinct(patients), 1.5 * distinct(patients[event])), smooth=True)


def at_horizon(
    horizon: float, time: np.ndarray, event: np.ndarray, survival: np.ndarray, weights: np.ndarray, patients: np.ndarray
) -> dict[str, Metric]:
    """Uno's cumulative/dynamic AUROC, Graf's Brier score, and calibration."""
    failed = event & (time <= horizon)
    known = failed | (time >= horizon)
    predicted = Metric(mean(survival, weights), distinct(patients), smooth=True)
    if not (survivors := distinct(patients[known & ~failed])):
        names = ("auroc", "brier", "calibration_error", "observed_survival")
        return dict.fromkeys(names, predicted.unless(True)) | {"predicted_survival": predicted}
    weights = (weights.T[known] / _still_followed(np.minimum(time, horizon), ~known, weights)[known]).T
    failed, risk, patients = failed[known], 1 - survival[known], patients[known]
    observed = mean(~failed, weights)
    followed = survivors / observed[0]  # the few who were followed that long stand for all the censored
    return {
        "auroc": ranking(failed, risk, weights, patients)[0],
        "brier": Metric(mean((failed - risk) ** 2, weights), followed, smooth=True),
        "calibration_error": calibration_error(risk, failed, weights, patients),
        "observed_survival": Metric(observed, followed),
        "predicted_survival": predicted,
    }


def _still_followed(time: np.ndarray, censored: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """n × R: the Kaplan–Meier chance of not being censored before one's own time. At a tie, events come first."""
    times = np.unique(time[censored])
    earlier = np.searchsorted(times, time)
    lost = binned(earlier, len(times) + 1, weights, censored)[:-1]
    later = binned(earlier, len(times) + 1, weights)[::-1].cumsum(0)[::-1][1:]
    return np.vstack([np.ones(len(weights)), (later / (later + lost)).cumprod(0)])[earlier]
