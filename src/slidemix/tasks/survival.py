"""Time to an event, with censoring: one hazard for each of four intervals that hold equally many events."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from slidemix.errors import SlidemixError
from slidemix.tasks.config import TaskConfig
from slidemix.tasks.task import Calibration, TargetStats, Task, ratio
from slidemix.text import number

INTERVALS = 4
CHUNK_EVENTS = 512


class Survival(Task):
    """The model gives one log-odds shift, shared by the intervals, over the training patients' hazards.

    Unlike a Cox loss, this one is a sum over bags, so a step can be cut into micro-batches.
    """

    kind: Literal["survival"] = "survival"
    event: str

    headline: ClassVar[str] = "c_index"
    chance: ClassVar[float] = 0.5

    @property
    def outputs(self) -> int:
        return 1

    def encode(self, values: Mapping[str, str]) -> tuple[float, float]:
        time, event = number(values.get(self.label, "")), number(values.get(self.event, ""))
        return (np.nan, 0) if time is None or event is None or time < 0 else (time, event)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return (2 * targets[:, 1] + (targets[:, 0] > np.median(targets[:, 0]))).astype(int)

    def fit(self, targets: np.ndarray) -> TargetStats:
        """`prior` holds the intervals' ends, then their baseline log-odds."""
        event_times = targets[targets[:, 1] == 1, 0]
        if not len(event_times):
            raise SlidemixError(f"A fold has no training patient with an event in {self.event!r}. Check the column.")
        ends = np.quantile(event_times, np.arange(1, INTERVALS + 1) / INTERVALS)
        exposure, events = (part.sum(0).numpy() for part in _exposure(torch.tensor(targets), torch.tensor(ends)))
        return TargetStats(prior=[*ends, *np.log((events + 0.5) / (exposure - events + 0.5))])

    def loss(self, logits: Tensor, targets: Tensor, stats: TargetStats, balanced: bool) -> Tensor:
        ends, baseline = logits.new_tensor(stats.prior).chunk(2)
        exposure, events = _exposure(targets, ends)
        return binary_cross_entropy_with_logits(logits + baseline, events, exposure, reduction="none").sum(1)

    def estimate(self, logits: np.ndarray, stats: TargetStats) -> np.ndarray:
        """The mean, over the intervals' ends, of the probability that the event has happened."""
        hazards = expit(logits.astype(float) + stats.prior[INTERVALS:])
        return 1 - np.cumprod(1 - hazards, axis=1).mean(1, keepdims=True)

    def calibrate(
        self, estimates: np.ndarray, targets: np.ndarray, stats: TargetStats, config: TaskConfig
    ) -> Calibration:
        return Calibration(prior=stats.prior, threshold=float(np.median(estimates)), calibration_patients=len(targets))

    def truth_columns(self, targets: np.ndarray) -> dict[str, Any]:
        return {"label": targets[:, 0], "event": np.where(np.isnan(targets[:, 0]), np.nan, targets[:, 1])}

    def columns(self, estimates: np.ndarray, calibration: Calibration) -> dict[str, Any]:
        high = estimates[:, 0] > (0.5 if calibration.threshold is None else calibration.threshold)
        return {"risk": estimates[:, 0], "risk_group": np.where(high, "high", "low")}

    def metrics(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Harrell's C."""
        time, event, risk = (table[name].to_numpy(float) for name in ("label", "event", "risk"))
        concordant, comparable = np.zeros(len(weights)), np.zeros(len(weights))
        died = np.flatnonzero(event)
        for first in np.split(died, range(CHUNK_EVENTS, len(died), CHUNK_EVENTS)):
            outlived = (time[:, None] > time[first]) | ((time[:, None] == time[first]) & (event[:, None] == 0))
            agrees = outlived * (1 + np.sign(risk[first] - risk[:, None])) / 2
            concordant += (weights @ agrees * weights[:, first]).sum(1)
            comparable += (weights @ outlived.astype(float) * weights[:, first]).sum(1)
        return {"c_index": ratio(concordant, comparable)}

    def directions(self, pushes: np.ndarray) -> dict[str, np.ndarray]:
        return {"risk": pushes[:, 0]}


def _exposure(targets: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """n × intervals each: how much of the interval a patient was seen for, and whether the event fell in it."""
    time, event = targets[:, :1], targets[:, 1:]
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    interval = (time > ends[:-1]).sum(1, keepdim=True)
    events = event * (interval == torch.arange(len(ends), device=ends.device))
    return ((time - starts) / (ends - starts).clamp(min=1e-9)).clamp(0, 1).maximum(events), events
