"""Which clusters carry a run's evidence for each class."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import t

from slidemix.atlas.cohort import AtlasCohort
from slidemix.explanations.calls import calls
from slidemix.explanations.cases import new_cases, voters
from slidemix.explanations.explainer import Explainer
from slidemix.explanations.explanation import Explanation, current_explanations
from slidemix.features.clusters import Clusters
from slidemix.progress import counted

COLUMNS = ["evidence_for", "cluster", "patients", "evidence", "low", "high", "share_of_evidence", "share_of_instances"]


def cluster_evidence(explainer: Explainer, cohort: AtlasCohort, clusters: Clusters) -> pd.DataFrame:
    """Means over patients. A case of the run's cohort is explained by models that did not train on it."""
    run, count, groups = explainer.run, len(clusters.names), cohort.groups
    saved, rows = current_explanations(run.path), []
    for case in counted([c for c in new_cases(run, cohort, {}) if voters(run, c.row)], "Explaining", "cases"):
        trained = None if case.row is None else run.record.cases[case.row]
        is_saved = trained and case.id in saved and [file.id for file in case.bag] == trained.files
        explanation = Explanation.load(saved[case.id]) if is_saved else explainer.explain(case)
        assigned = explanation.layout.as_found(case.bag).clusters(clusters)
        for name, values in _spoken_for(explanation):
            sums = {
                "evidence": values,
                "positive": np.maximum(values, 0),
                "instances": np.full(len(values), 1 / len(values)),
            }
            own = pd.DataFrame({key: np.bincount(assigned, own, count) for key, own in sums.items()})
            rows.append(
                own.assign(
                    evidence_for=name, cluster=own.index + 1, patient=trained.group if trained else groups[case.id]
                )
            )
    if not rows:
        return pd.DataFrame(columns=COLUMNS)
    patients = (
        pd.concat(rows).groupby(["evidence_for", "cluster", "patient"]).mean().groupby(["evidence_for", "cluster"])
    )
    table = patients.mean().assign(patients=patients.size())
    margin = patients["evidence"].sem() * t.ppf(0.975, table["patients"] - 1)
    return table.assign(
        low=table["evidence"] - margin,
        high=table["evidence"] + margin,
        share_of_evidence=table["positive"] / table["positive"].groupby("evidence_for").transform("sum"),
        share_of_instances=table["instances"],
    ).reset_index()[COLUMNS]


def _spoken_for(explanation: Explanation) -> Iterator[tuple[str, np.ndarray]]:
    """The evidence for a case's own class, which is the predicted one where the run has no label for it.

    For a measurement or a risk, the evidence of those cases in which it sums to more than nothing.
    """
    for call in calls(explanation.summary.prediction):
        start = f"{call.target}:evidence_" if call.target else "evidence_"
        columns = {
            name.removeprefix(start): own.to_numpy()
            for name, own in explanation.instances.items()
            if name.startswith(start)
        }
        if call.probabilities:
            own = str(call.label or call.value)
            yield f"{call.target} {own}".strip(), columns[own]
        else:
            yield from ((f"higher {name}", values) for name, values in columns.items() if values.sum() > 0)
