"""Setting a model beside simpler ones, and beside things that should not predict the label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slidemix.cohort.cases import Case
from slidemix.cohort.labels import reads_as_missing, usual_spellings
from slidemix.evaluation.bootstrap import Bootstrap, estimate, split_by
from slidemix.tasks.task import Task
from slidemix.text import number

PROBE, CONTROL = "linear probe", "head-only control"
MOST_LEVELS = 10
# A shortcut does about as well as the model if it gets this share of the model's lead over chance.
ABOUT_AS_WELL = 0.8


def _numbers(values: Sequence[str]) -> np.ndarray | None:
    """The values as a measurement, NaN where missing; None if they are categories."""
    present = {value for value in values if value and not reads_as_missing(value)}
    if len(present) <= MOST_LEVELS or any(number(value) is None for value in present):
        return None
    return np.array([number(value) for value in values], float)


def _levels(values: Sequence[str]) -> list[str]:
    return list(map(usual_spellings(values).__getitem__, values))


def _design(values: Sequence[str], numbers: np.ndarray | None = None) -> np.ndarray:
    if numbers is None:
        return pd.get_dummies(pd.Series(_levels(values))).to_numpy(float)
    standard = np.nan_to_num((numbers - np.nanmean(numbers)) / np.nanstd(numbers))
    return np.c_[standard, standard**2]


def shortcut_inputs(cases: Sequence[Case], sizes: Sequence[int], covariates: Sequence[str]) -> dict[str, np.ndarray]:
    """What each shortcut model sees. Those that are the same for everyone are left out."""
    inputs = {}
    if len({case.site for case in cases}) > 1:
        inputs["site"] = _design([case.site for case in cases])
    if len(set(sizes)) > 1:
        inputs["bag size"] = _design([], np.log(sizes))
    for name in covariates:
        if len(set(values := [case.values[name] for case in cases])) > 1:
            inputs[name] = _design(values, _numbers(values))
    return {f"{name} alone": x for name, x in inputs.items()}


def subgroups(cases: Sequence[Case], covariates: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each case's level of each covariate; a measurement is cut at its median."""
    groups = {}
    for name in covariates:
        levels = _levels([case.values[name] for case in cases])
        if (numbers := _numbers(levels)) is not None:
            cut = np.nanmedian(numbers)
            levels = ["" if np.isnan(x) else f"above {cut:g}" if x > cut else f"up to {cut:g}" for x in numbers]
        if len(set(levels)) <= 5 * MOST_LEVELS:
            groups[name] = {case.id: level for case, level in zip(cases, levels, strict=True)}
    return groups


def audit(task: Task, model: pd.DataFrame, others: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """Each other predictor's pooled headline metric, and the model's paired lead over it."""
    bootstrap = Bootstrap(model["group"])

    def draws(table: pd.DataFrame) -> np.ndarray:
        return bootstrap.draws(task, split_by(table, "repeat"))[task.headline]

    ours, results = draws(model), {}
    for name, table in others.items():
        theirs = draws(table)
        own, lead = estimate(theirs), estimate(ours - theirs)
        beats_chance = own["low"] is not None and own["low"] > task.chance
        close = (lead["low"] or 0) <= 0 or theirs[:, 0].mean() - task.chance >= ABOUT_AS_WELL * (
            ours[:, 0].mean() - task.chance
        )
        results[name] = {
            task.headline: own,
            "model_lead": lead,
            "is_shortcut": bool(name not in (PROBE, CONTROL) and beats_chance and close),
        }
    return results
