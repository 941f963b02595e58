"""From folds' predictions to tables with a row for each case."""

from collections.abc import Sequence

import pandas as pd

from slidemix.cohort.cases import identities
from slidemix.cohort.folds import Fold
from slidemix.evaluation.ensemble import FoldPrediction, decide
from slidemix.study.study import Study


def tabulate(study: Study, predictions: Sequence[FoldPrediction], repeat: int, fold: str | pd.Series) -> pd.DataFrame:
    """Return a row for each case that the predictions cover, with their mean and the call that follows from it."""
    return _identified(study, decide(study.tasks, predictions, study.targets), repeat, fold)


def _identified(study: Study, decided: pd.DataFrame, repeat: object, fold: object) -> pd.DataFrame:
    """Return the rows with the columns that say whose each is. `repeat` and `fold` hold for all, or go by row."""
    whose = identities([study.cases[row] for row in decided.index]).set_axis(decided.index)
    return pd.concat([whose.assign(repeat=repeat, fold=fold), decided], axis=1)


def mean_predictions(study: Study, predictions: Sequence[FoldPrediction], repeat: int = 0) -> pd.DataFrame:
    """Return a row for each case that a repeat tested, with the mean of the folds that did. Each has a prediction."""
    tested = {fold.name: each for fold, each in zip(study.folds, predictions, strict=True) if fold.repeat == repeat}
    names = pd.concat(pd.Series(name, each.rows, dtype=str) for name, each in tested.items())
    return tabulate(study, list(tested.values()), repeat, names.groupby(level=0).agg(";".join))


def held_out_table(study: Study, predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    """Return the rows that are scored, from one prediction for each fold.

    Cases are compared only with those that the same models predicted. So where given splits overlap in part, a case
    has a row for each split that tests it.
    """
    repeats = sorted({fold.repeat for fold in study.folds})
    if len({tuple(fold.test) for fold in study.folds}) == 1:
        return pd.concat(mean_predictions(study, predictions, repeat) for repeat in repeats)
    table = by_fold(study, study.folds, predictions)
    return table.sort_index(kind="stable").sort_values("repeat", kind="stable")


def by_fold(study: Study, folds: Sequence[Fold], predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    """Return a row for each case and each fold that tested it."""
    decided = [decide(study.tasks, [prediction], study.targets) for prediction in predictions]
    tested_by = [fold for fold, rows in zip(folds, decided, strict=True) for _ in rows.index]
    return _identified(study, pd.concat(decided), [f.repeat for f in tested_by], [f.name for f in tested_by])
