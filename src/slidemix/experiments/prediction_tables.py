"""From folds' predictions to tables with a row for each case."""

from collections.abc import Sequence

import pandas as pd

from slidemix.cohort.cases import Case
from slidemix.cohort.folds import Fold
from slidemix.evaluation.ensemble import FoldPrediction, decide
from slidemix.study.study import Study

IDENTITY = ["id", "patient", "group", "site"]


def identities(cases: Sequence[Case]) -> pd.DataFrame:
    return pd.DataFrame([(case.id, case.patient, case.group, case.site) for case in cases], columns=IDENTITY)


def tabulate(study: Study, predictions: Sequence[FoldPrediction], repeat: int, fold: str | pd.Series) -> pd.DataFrame:
    decided = decide(study.tasks, predictions, study.targets)
    return identities(study.cases).assign(repeat=repeat, fold=fold).join(decided, how="inner")


def held_out_table(study: Study, predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    """One row per tested case and repeat, from one prediction per fold."""
    tables = []
    for repeat in sorted({fold.repeat for fold in study.folds}):
        own = [pair for pair in zip(study.folds, predictions, strict=True) if pair[0].repeat == repeat]
        tested_in = pd.concat(pd.Series(fold.name, fold.test) for fold, _ in own).groupby(level=0).agg(";".join)
        tables.append(tabulate(study, [prediction for _, prediction in own], repeat, tested_in))
    return pd.concat(tables)


def by_fold(study: Study, folds: Sequence[Fold], predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    return pd.concat(tabulate(study, [p], fold.repeat, fold.name) for fold, p in zip(folds, predictions, strict=True))
