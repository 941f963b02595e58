"""Whether features come from another encoder than a run's, where no file says which made them.

An encoder's features each have a usual level and a usual spread. Another site, scanner or organ moves them, and leaves
much of the pattern of one or both. Another encoder leaves none of either.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import linregress, median_abs_deviation, spearmanr

from slidemix.bags.sampling import BagSample
from slidemix.bags.scales import usual_reach
from slidemix.evaluation.ood import OodDetector

MIN_PATIENTS = 3  # fewer are flagged, since one odd slide can look like this
MIN_FEATURES, OUTLYING = 16, 5
MIN_KEPT = 0.2  # of the pattern
SURE = 3.0  # standard errors
OTHER_SCALE = 5.0
FOREIGN, FOREIGN_WHEN_CENTRED = 1.5, 2.5  # median out-of-distribution scores


def _kept(centre: np.ndarray, mean: np.ndarray) -> tuple[float, float]:
    """Return the slope of a mean feature on the training centre, and its standard error."""
    # A few large features, such as a column in another unit, must not decide.
    usual = np.all([np.abs(x - np.median(x)) <= OUTLYING * _width(x) for x in (centre, mean)], axis=0)
    if usual.sum() < MIN_FEATURES or not np.ptp(centre[usual]):
        return 1.0, np.inf
    line = linregress(centre[usual].astype(float), mean[usual].astype(float))
    return float(line.slope), float(np.nan_to_num(line.stderr))


def _width(values: np.ndarray) -> float:
    return float(median_abs_deviation(values, scale="normal"))


def lacks_pattern(centre: np.ndarray, mean: np.ndarray) -> bool:
    """Say whether a mean feature surely has next to none of the training centre's pattern."""
    slope, error = _kept(centre, mean)
    return abs(slope) < max(MIN_KEPT, min(SURE * error, 0.6)) and 1 - slope > SURE * error


def _plainness(mean: np.ndarray, spread: np.ndarray, patients: int) -> float:
    """Return the strength of the pattern in an average over so many patients. Chance alone gives about 1."""
    return float(_width(mean) * np.sqrt(patients) / max(np.median(spread), 1e-12))


def is_odd_source(centre: np.ndarray, training_patients: int, mean: np.ndarray, has_usual_size: bool = False) -> bool:
    """Say whether one patient's mean feature has next to none of the training centre's pattern.

    If it `has_usual_size`, it may have the pattern far smaller, as a patient with low counts does.
    """
    has_pattern = _plainness(centre, np.array(_width(mean)), training_patients) > 2
    if not (has_pattern and lacks_pattern(centre, mean)):
        return False
    slope, error = _kept(centre, mean)
    return not (has_usual_size and slope > SURE * error and _width(mean) < _width(centre) / 2)


def of_usual_size(means: np.ndarray) -> np.ndarray:
    """Return which patients' mean features may speak for their cohort. A far larger one would outweigh the others."""
    sizes = np.median(np.abs(means), axis=1)
    return (sizes <= max(OTHER_SCALE, usual_reach(sizes)) * np.median(sizes)) | (np.median(sizes) == 0)


def is_rescaled(centre: np.ndarray, mean: np.ndarray) -> bool:
    """Say whether a mean feature surely has the training centre's pattern on another scale."""
    slope, error = _kept(centre, mean)
    return slope - SURE * error > OTHER_SCALE or SURE * error < slope < 1 / OTHER_SCALE - SURE * error


def is_other_source(centre: np.ndarray, training_patients: int, means: np.ndarray) -> bool:
    """Say whether these patients' mean features are another encoder's, for an input of which the centre is known."""
    if len(means) < MIN_PATIENTS:
        return False
    mean, spread = means.mean(0), means.std(0, ddof=1)
    trained, new = _plainness(centre, spread, training_patients), _plainness(mean, spread, len(means))
    if trained > SURE and lacks_pattern(centre, mean):
        return new > SURE or all(lacks_pattern(centre, patient) for patient in means)
    slope, error = _kept(centre, mean)
    is_larger = _width(mean) > 2 * _width(centre) and abs(slope) < SURE * error
    is_noise = 1 / 1.5 < trained < 1.5  # a centre of zero, to which any shift adds a pattern
    return not is_noise and (is_rescaled(centre, mean) or (new > SURE and is_larger))


def is_other_tissue(detector: OodDetector, bags: Sequence[BagSample]) -> bool:
    """Say whether the main input is so unlike the training cohort's that a source may well be, too."""
    slope, error = _kept(detector.centre, np.mean([bag.mean for bag in bags], axis=0))
    return bool(np.median(detector.ood_score(bags)) > 1 or (MIN_KEPT / 2 < slope < 0.7 and 1 - slope > SURE * error))


def is_other_encoder(detector: OodDetector, training_patients: int, bags: Sequence[BagSample]) -> bool:
    """Say whether these patients' bags are another encoder's, or the same one's on another scale."""
    varies = np.isfinite(detector.spread)  # a feature that was constant in training has an infinite one
    if len(bags) < MIN_PATIENTS or not varies.any():
        return False
    means, centre = np.stack([bag.mean for bag in bags]), detector.centre
    mean, gain = means.mean(0), np.median((means.std(0, ddof=1) / detector.spread)[varies])
    is_same_scale = 1 / 3 < gain < 3
    has_pattern = _plainness(centre, detector.spread[varies], training_patients) > SURE
    if has_pattern and is_rescaled(centre, mean) and not is_same_scale:
        return True
    slope, error = _kept(centre, mean)
    if (has_pattern and is_same_scale and slope > max(SURE * error, MIN_KEPT)) or _vary_alike(detector.spread, bags):
        return False
    is_foreign = np.median(detector.ood_score(bags)) > FOREIGN
    if has_pattern and lacks_pattern(centre, mean):
        return bool(is_foreign or gain < 1 / OTHER_SCALE)
    # With no pattern to go by: a shifted cohort looks familiar once its shift, and a modest gain, are taken away.
    gain = np.clip(gain, 1, 2)
    centred = [BagSample((bag.mean - mean) / gain + centre, (bag.instances - mean) / gain + centre) for bag in bags]
    return bool(is_foreign and np.median(detector.ood_score(centred)) > FOREIGN_WHEN_CENTRED)


def _vary_alike(spread: np.ndarray, bags: Sequence[BagSample]) -> bool:
    """Say whether the features that varied most in training do so here."""
    new = np.concatenate([bag.instances for bag in bags]).std(0)
    if not (np.ptp(spread) and np.ptp(new)):
        return False
    return bool(spearmanr(spread, new)[0] > max(MIN_KEPT, SURE / np.sqrt(len(spread))))
