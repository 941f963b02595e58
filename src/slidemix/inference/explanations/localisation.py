"""How well the evidence falls inside the drawn regions. It is saved as localisation.json, for the report."""

from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t
from sklearn.metrics import roc_auc_score

from slidemix.cohort.cases import Case
from slidemix.core.files import write_json
from slidemix.inference.explanations.cases import CaseToExplain, held_out_members
from slidemix.inference.explanations.explainer import Explainer
from slidemix.inference.explanations.explanation import Explanation
from slidemix.progress import counted
from slidemix.regions.drawn import unpacked
from slidemix.tasks.targets import EvidenceColumn, Tasks, known

LOCALISATION = "localisation.json"
MAX_CASES = 200
TOP_SHARE = 0.1


def write_localisation(explainer: Explainer, cases: Sequence[tuple[CaseToExplain, Case]], folder: Path) -> None:
    """Write localisation.json, if there are drawings. Each case comes with its patient and labels."""
    (folder / LOCALISATION).unlink(missing_ok=True)
    if not any(file.drawn for case, _ in cases for file in case.bag.files):
        return
    telling = [
        (case, labelled)
        for case, labelled in cases
        if _has_both_sides(case) and held_out_members(explainer.run, case.row)
    ]
    sample = telling[:: max(1, ceil(len(telling) / MAX_CASES))]
    scores = pd.DataFrame(
        {"patient": labelled.group} | row
        for case, labelled in counted(sample, "Scoring the evidence against the regions", "cases")
        for row in _scores(case, explainer.explain(case), _true_evidence(explainer.run.tasks, labelled))
    )
    by_pair: Any = scores.groupby(["region", "score"]) if len(scores) else ()
    write_json(folder / LOCALISATION, {"scores": [_summary(region, score, rows) for (region, score), rows in by_pair]})


def _sides(case: CaseToExplain) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield, for each slide and class, which of the tiles in use lie inside, if some do and some do not."""
    for number, file in enumerate(case.bag.files):
        for name, inside in file.drawn.inside.items() if file.drawn else ():
            if 0 < (is_inside := unpacked(inside)[file.held]).mean() < 1:
                yield number, name, is_inside


def _has_both_sides(case: CaseToExplain) -> bool:
    return any(True for _ in _sides(case))


def _true_evidence(tasks: Tasks, case: Case) -> list[str]:
    """Return the evidence columns of the case's true classes, where known. A wrong call moves no region."""
    targets = tasks.encode([case.values]) if any(case.values.get(task.label) for task in tasks) else None
    return [
        EvidenceColumn(tasks.target(task), task.class_names[int(targets[0, i, 0])], task.evidence_unit).name
        for i, task in enumerate(tasks)
        if targets is not None and task.class_names and known(targets, i)[0]
    ]


def _scores(case: CaseToExplain, explanation: Explanation, wanted: list[str]) -> Iterator[dict[str, Any]]:
    summary, instances = explanation.summary, explanation.instances
    evidence = [name for name in wanted if name in instances]
    for number, region, inside in _sides(case):
        view = summary.views[number]
        for column in [*(evidence or [summary.main_evidence]), "attention"]:
            values = instances[column].to_numpy()[view.start : view.stop]
            top = values >= np.sort(values)[-max(1, round(TOP_SHARE * len(values)))]
            figures = {"auroc": roc_auc_score(inside, values), "top": inside[top].mean(), "share": inside.mean()}
            yield {"region": region, "score": column} | figures


def _summary(region: str, score: str, slides: pd.DataFrame) -> dict[str, Any]:
    patients = slides.groupby("patient")[["auroc", "top", "share"]].mean()
    counts = {"region": region, "score": score, "slides": len(slides), "patients": len(patients)}
    return counts | {name: _mean(values.to_numpy()) for name, values in patients.items()}


def _mean(values: np.ndarray) -> dict[str, float | None]:
    """Return the mean with Student's interval, widened by one more patient at either extreme in case all are alike."""
    if len(values) < 2:
        return {"value": float(values.mean()), "low": None, "high": None}
    reach = t.ppf(0.975, len(values) - 1) * np.r_[values, 0, 1].std(ddof=1) / np.sqrt(len(values))
    low, high = np.clip([values.mean() - reach, values.mean() + reach], 0, 1).tolist()
    return {"value": float(values.mean()), "low": low, "high": high}
