"""The types of cells or tiles: how well they are told apart and counted, and each case's differential."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from slidemix.instances.metrics import MIN_COUNTED, TypeScores
from slidemix.instances.tables import SavedTypes
from slidemix.reporting.blocks import Block, Cell, Heading, Interval, Plot, Supplementary, Table, Text
from slidemix.reporting.cohorts import Report
from slidemix.reporting.figures.agreement import bland_altman_figure, limits_of_agreement
from slidemix.reporting.figures.classes import confusion_figure
from slidemix.reporting.instance_types import evidence_by_call, noun_of

MIN_AGREEING_CASES = 3


def instance_types(report: Report) -> Iterator[Block]:
    """Yield the section on types, if the model gives them."""
    if not (types := report.cohort.types):
        return
    noun, metrics = noun_of(report.cohort.metadata), types.metrics
    yield Heading(f"{noun.capitalize()} types and differentials")
    yield Text(
        f"Predicted types are model-labelled. In each fold, networks with one hidden layer learnt from the training "
        f"patients' labelled {noun}s. Each left some of these patients out, on whom the probabilities were calibrated "
        f"and the confusions measured. A {noun}'s call also draws on similar {noun}s of its case, and on the case as a "
        f"whole. A differential is the case's mean probabilities, corrected for those confusions. {metrics.note}",
        "quiet",
    )
    if scores := metrics.scores:
        yield from _typing(scores, metrics.types, noun)
        yield from _agreement(scores, metrics.types, noun)
    yield from _evidence(report, types, noun)
    unfamiliar = set(report.cohort.predictions.query("unfamiliar")["id"])
    rows: list[list[Cell]] = [
        [str(id), metrics.instances[str(id)], "yes" if id in unfamiliar else "no", *shares.tolist()]
        for id, shares in types.differentials.iterrows()
    ]
    caption = (
        "Each model-labelled type's share of each case, as in differential.csv. Doubt those of a case that is out of "
        "distribution, since the classifier's known confusions may not hold for it."
    )
    header = ["id", f"{noun.capitalize()}s", "Out of distribution", *metrics.types]
    listing: list[Block] = [Heading("Differentials", 3), Table("Differentials", caption, header, rows, sortable=True)]
    yield from [Supplementary(listing)] if report.cohort.is_scored else listing


def _typing(scores: TypeScores, names: list[str], noun: str) -> Iterator[Block]:
    confusion = np.array(scores.confusion)
    yield Text(f"Accuracy is {Interval(scores.accuracy)}, and balanced accuracy {Interval(scores.balanced_accuracy)}.")
    labels, predicted = (numbers.ravel().repeat(confusion.ravel()) for numbers in np.indices(confusion.shape))
    caption = f"The confusion matrix of the held-out patients' labelled {noun}s. Colour is the share of each row."
    yield Plot("instance-confusion", caption, partial(confusion_figure, names, labels, predicted))
    columns = names, confusion.sum(1).tolist(), map(Interval, scores.recall), map(Interval, scores.precision)
    caption = "How well each type is found. The 95% intervals resample the patients."
    yield Table("Types", caption, ["Type", "Labelled", "Recall", "Precision"], list(zip(*columns, strict=True)))


def _agreement(scores: TypeScores, names: list[str], noun: str) -> Iterator[Block]:
    yield Heading("Agreement with the given counts", 3)
    if len(scores.counts) < MIN_AGREEING_CASES:
        yield Text(f"Too few held-out cases have {MIN_COUNTED} labelled {noun}s, so there are no counts to agree with.")
        return
    given, estimated = scores.shares
    caption = (
        f"Bland–Altman plots of the {len(given)} held-out cases with at least {MIN_COUNTED} labelled {noun}s, of which "
        "both shares are taken. The lines are the mean difference and the 95% limits of agreement."
    )
    yield Plot("bland-altman", caption, partial(bland_altman_figure, names, given, estimated))
    rows: list[list[Cell]] = [
        [name, float(share), float(np.abs(differences).mean()), *limits_of_agreement(differences)]
        for name, share, differences in zip(names, given.mean(0), (estimated - given).T, strict=True)
    ]
    header = ["Type", "Mean given share", "Mean absolute error", "Mean difference", "Lower limit", "Upper limit"]
    yield Table("Count agreement", "The model-labelled share less the given one, over the same cases.", header, rows)


def _evidence(report: Report, types: SavedTypes, noun: str) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [report.name(call), name, share, evidence]
        for call, table in evidence_by_call(types).items()
        for name, share, evidence in table.sort_values("evidence", ascending=False).to_numpy().tolist()
    ]
    if rows:
        yield Heading("Evidence by type", 3)
        caption = (
            f"How far all the {noun}s of each model-labelled type move the prediction, in logits or in a "
            "measurement's standard deviations, as the mean over the cases with each call. "
            "evidence_by_type.csv has each case."
        )
        yield Table("Evidence by type", caption, ["Call", "Type", f"Share of {noun}s", "Evidence"], rows)
