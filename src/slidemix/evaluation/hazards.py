"""Survival as journals report it: risk groups, a log-rank test, and hazard ratios from Cox models."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2, norm, rankdata
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from slidemix.evaluation.covariates import MOST_LEVELS, in_order, is_measurement
from slidemix.tasks.survival import groups_among, one_per_patient

SCORE, GROUP = "Risk score", "Risk group"
DIVERGED = 5.0  # a standard error, per standard deviation, that only an infinite hazard ratio gives
NOT_ESTIMABLE: Any = dict.fromkeys(("value", "low", "high", "p", "proportional_p"))


@dataclass(frozen=True)
class Variable:
    name: str
    values: pd.Series
    levels: list[str]  # the reference first; none for a measurement
    unit: str = "per unit"

    @property
    def terms(self) -> list[str]:
        return self.levels[1:] if self.levels else [self.unit]

    def column(self, term: str) -> pd.Series:
        return (self.values == term if self.levels else self.values).astype(float)


def survival_analysis(table: pd.DataFrame, covariates: pd.DataFrame) -> dict[str, Any]:
    """`table` holds a survival task's columns, a row for each case."""
    table = one_per_patient(table).set_index("id").astype({"label": float, "event": float})
    groups = groups_among(table)
    score = Variable(SCORE, table["risk"] / (table["risk"].std() or 1), [], "per standard deviation")
    grouped = Variable(GROUP, table["risk_group"], groups)
    known = {name: own for name, own in covariates.loc[table.index].items() if own.nunique() > 1}
    # A hazard ratio for each of dozens of hospitals cannot be estimated. Each gets a baseline hazard of its own.
    many = [name for name, own in known.items() if not is_measurement(own) and own.nunique() > MOST_LEVELS]
    others = [_covariate(name, own) for name, own in known.items() if name not in many]
    complete = table[covariates.loc[table.index, list(known)].notna().all(axis=1)]
    strata = covariates.loc[complete.index].groupby(many).ngroup() if many else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what does not converge is reported as not estimable
        alone = [_cox(table[own.values.notna()], [own])[0] for own in (score, grouped, *others)]
        adjusted = _cox(complete, [score, *others], strata) if known else []
        adjusted[1:1] = _cox(complete, [grouped, *others], strata)[:1] if known else []
        return {
            "patients": len(table),
            "events": int(table["event"].sum()),
            "groups": [{"name": name} | _course(table[table["risk_group"] == name]) for name in groups],
            "log_rank": _log_rank(table),
            "adjusted_for": list(known),
            "stratified_by": many,
            "adjusted_patients": len(complete),
            "adjusted_events": int(complete["event"].sum()),
            "hazard_ratios": [
                {"variable": own.name, "term": term, "reference": own.levels[0] if own.levels else None}
                | {"alone": alone[i].get(term, NOT_ESTIMABLE)}
                | ({"adjusted": adjusted[i].get(term, NOT_ESTIMABLE)} if known else {})
                for i, own in enumerate((score, grouped, *others))
                for term in own.terms
            ],
        }


def _covariate(name: str, values: pd.Series) -> Variable:
    if is_measurement(values):
        # Per day of age, every hazard ratio would read 1.00.
        step = 1 if 0.3 <= values.std() < 30 else 10 ** np.floor(np.log10(values.std()))
        return Variable(name, values / step, [], "per unit" if step == 1 else f"per {step:g} units")
    counts = values.value_counts()
    commonest = max(in_order(values), key=counts.__getitem__)
    return Variable(name, values, [commonest, *(level for level in in_order(values) if level != commonest)])


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _course(group: pd.DataFrame) -> dict[str, Any]:
    """The median time to the event. It, or a limit, is None where the curve does not fall that far."""
    median: Any = (np.nan,) * 3
    if group["event"].any():
        curve = SurvfuncRight(group["label"], group["event"])
        median = (curve.quantile(0.5), *curve.quantile_ci(0.5))
    limits = dict(zip(("value", "low", "high"), map(_finite, median), strict=True))
    return {"patients": len(group), "events": int(group["event"].sum()), "median": limits}


def _log_rank(table: pd.DataFrame) -> dict[str, float] | None:
    at_risk = table[table["label"] >= table.loc[table["event"] == 1, "label"].min()]
    if (groups := at_risk["risk_group"].nunique()) < 2:
        return None
    try:
        statistic, _ = survdiff(at_risk["label"], at_risk["event"], pd.factorize(at_risk["risk_group"])[0])
    except np.linalg.LinAlgError:
        return None
    test = {"chi2": float(statistic), "df": groups - 1, "p": float(chi2.sf(statistic, groups - 1))}
    return test if np.isfinite(statistic) else None


def _cox(table: pd.DataFrame, variables: list[Variable], strata: pd.Series | None = None) -> list[dict[str, Any]]:
    """One model of all the variables: for each, the hazard ratios of those of its terms that have one."""
    results: list[dict[str, Any]] = [{} for _ in variables]
    for own in variables:
        if own.levels:  # a level without events has a hazard of 0, so it tells nothing about the others
            values = own.values[table.index]
            table = table[values.isin(values[table["event"] == 1])]
    if not table["event"].any():
        return results
    terms, x, unreported = _design(table.index, variables)
    if not terms:
        return results
    spreads = x.std(0)
    model = PHReg(
        table["label"].to_numpy(),
        (x - x.mean(0)) / spreads,
        table["event"].to_numpy(),
        strata=None if strata is None else strata[table.index].to_numpy(),
        ties="efron",
    )
    try:
        fit = model.fit(method="bfgs", gtol=1e-8, maxiter=200)
    except (np.linalg.LinAlgError, ValueError):
        return results
    each = zip(terms, fit.params, fit.bse, spreads, _proportionality(fit), strict=True)
    for (i, term), slope, error, spread, proportional in each:
        ratios = np.exp((slope + norm.ppf([0.5, 0.025, 0.975]) * error) / spread)
        if i not in unreported and error < DIVERGED and np.isfinite(ratios).all():
            results[i][term] = dict(zip(("value", "low", "high"), ratios.tolist(), strict=True))
            results[i][term] |= {"p": float(2 * norm.sf(abs(slope / error))), "proportional_p": _finite(proportional)}
    return results


def _design(rows: pd.Index, variables: list[Variable]) -> tuple[list[tuple[int, str]], np.ndarray, set[int]]:
    """The terms that say something new, their columns, and the variables whose reference is thereby lost."""
    terms: list[tuple[int, str]] = []
    x, unreported = np.empty((len(rows), 0)), set()
    for i, own in enumerate(variables):
        for term in own.terms:
            column = own.column(term)[rows].to_numpy()
            if np.linalg.matrix_rank(np.c_[np.ones(len(rows)), x, column]) > len(terms) + 1:
                terms.append((i, term))
                x = np.c_[x, column]
            elif column.any():
                unreported.add(i)
    return terms, x, unreported


def _proportionality(fit: Any) -> np.ndarray:
    """Grambsch and Therneau's P for a trend of each term's Schoenfeld residuals over the rank of time.

    statsmodels has the residuals and not the test.
    """
    died = fit.model.status == 1
    ranks, covariance = rankdata(fit.model.endog[died]), fit.cov_params()
    ranks -= ranks.mean()
    trend = covariance @ (ranks @ fit.schoenfeld_residuals[died])
    return chi2.sf(died.sum() * trend**2 / (np.diag(covariance) * (ranks @ ranks)), 1)
