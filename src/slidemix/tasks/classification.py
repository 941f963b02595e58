"""Classes, and grades."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from slidemix.errors import SlidemixError, some
from slidemix.tasks import class_metrics
from slidemix.tasks.calibration import fit_rescaling, lower_bound, rescaled
from slidemix.tasks.config import TaskConfig
from slidemix.tasks.task import Calibration, TargetStats, Task
from slidemix.text import spelling_key


class Classification(Task):
    """Logits say nothing of how common a class is: the training shares are added outside the model.

    So weighting the classes in the loss leaves the probabilities unskewed.
    """

    kind: Literal["classification", "ordinal"] = "classification"
    classes: list[str]
    ordered: bool = False
    positive: str | None = None  # the last of two classes, where the user or the words leave no doubt

    headline: ClassVar[str] = "auroc"
    chance: ClassVar[float] = 0.5

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def encode(self, values: Mapping[str, str]) -> tuple[float, float]:
        keys, key = list(map(spelling_key, self.classes)), spelling_key(values.get(self.label, ""))
        return keys.index(key) if key in keys else np.nan, 0

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0].astype(int)

    def fit(self, targets: np.ndarray) -> TargetStats:
        counts = np.bincount(self.strata(targets), minlength=self.outputs)
        if absent := [name for name, count in zip(self.classes, counts, strict=True) if not count]:
            raise SlidemixError(
                f"A fold has no training patient of class {some(absent)} ({self.label}). "
                "Change the split, or leave the class out with --classes."
            )
        return TargetStats(prior=(counts / counts.sum()).tolist())

    def loss(self, logits: Tensor, targets: Tensor, stats: TargetStats, balanced: bool) -> Tensor:
        labels, shares = targets[:, 0].long(), logits.new_tensor(stats.prior)
        logits = logits if balanced else logits + shares.log()
        loss = cross_entropy(logits, labels, reduction="none")
        if self.kind == "ordinal":  # the ranked probability score: a far miss costs more than a near one
            loss = loss + (logits.softmax(1) - one_hot(labels, self.outputs)).cumsum(1).square().sum(1)
        return loss / (self.outputs * shares[labels]) if balanced else loss

    def class_indices(self, targets: Tensor) -> Tensor:
        return targets[:, 0].long()

    def estimate(self, logits: np.ndarray, stats: TargetStats) -> np.ndarray:
        return softmax(logits.astype(float) + np.log(stats.prior), axis=1)

    def calibrate(
        self, estimates: np.ndarray, targets: np.ndarray, stats: TargetStats, config: TaskConfig
    ) -> Calibration:
        labels = self.strata(targets)
        slope, offsets = fit_rescaling(estimates, labels, np.array(stats.prior))
        calibration = Calibration(
            prior=stats.prior, slope=slope, offsets=offsets.tolist(), calibration_patients=len(labels)
        )
        p = self.calibrated(estimates, calibration)
        calibration.plausible_from = lower_bound(p[np.arange(len(p)), labels], config.coverage)
        if config.sensitivity and self.outputs == 2:
            positives = p[labels == 1, 1]
            calibration.threshold = lower_bound(positives, config.sensitivity) or float(positives.min(initial=1))
        return calibration

    def calibrated(self, estimates: np.ndarray, calibration: Calibration) -> np.ndarray:
        return rescaled(estimates, np.array(calibration.prior), calibration.slope, np.array(calibration.offsets or 0))

    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]:
        return {"label": ["" if np.isnan(value) else self.classes[int(value)] for value in targets[:, 0]]}

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        predicted = (estimates / calibration.prior).argmax(1)
        if calibration.threshold is not None:
            predicted = (estimates[:, 1] >= calibration.threshold).astype(int)
        plausible = estimates >= calibration.plausible_from
        plausible[np.arange(len(estimates)), predicted] = True
        names = np.array(self.classes, dtype=object)
        return {
            "predicted": names[predicted],
            **{f"p_{name}": estimates[:, i] for i, name in enumerate(self.classes)},
            "plausible": [";".join(names[row]) for row in plausible],
        }

    def arrays(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """True and predicted class indices, and probabilities."""
        labels, predicted = (pd.Index(self.classes).get_indexer(table[name]) for name in ("label", "predicted"))
        return labels, predicted, table[[f"p_{name}" for name in self.classes]].to_numpy(float)

    def metrics(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        labels, predicted, p = self.arrays(table)
        counts = class_metrics.confusion(labels, predicted, self.outputs, weights)
        plausible = np.array([[f";{name};" in f";{cell};" for name in self.classes] for cell in table["plausible"]])
        return {
            "auroc": class_metrics.auroc(labels, p, weights),
            **class_metrics.from_confusion(counts, ordered=self.ordered),
            **class_metrics.calibration(labels, p, weights),
            "coverage": class_metrics.mean(plausible[np.arange(len(p)), labels], weights),
            "set_size": class_metrics.mean(plausible.sum(1), weights),
            **{f"f1_{name}": f1 for name, f1 in zip(self.classes, class_metrics.f1(counts).T, strict=True)},
        }

    def directions(self, pushes: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.classes, pushes.T - pushes.mean(1), strict=True))
