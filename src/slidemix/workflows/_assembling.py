"""From an experiment's fitted models to its run folder: calibration, predictions, baselines and metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slidemix.cohort.cases import Case
from slidemix.cohort.folds import INNER_FOLDS, Fold, deal
from slidemix.evaluation.audit import CONTROL, PROBE, audit, shortcut_inputs, subgroups
from slidemix.evaluation.familiarity import Familiarity
from slidemix.evaluation.summary import summarise
from slidemix.features.bags import bag_size
from slidemix.files import write_csv, write_json
from slidemix.progress import progress
from slidemix.runs.histories import write_histories
from slidemix.runs.panel import Answer, Panel, decide
from slidemix.runs.record import Record, Seen, current_versions
from slidemix.runs.results import write_inputs
from slidemix.runs.run import Run, member_path, panel_path
from slidemix.training.job import read_array, read_record
from slidemix.training.linear import fit_linear
from slidemix.workflows._fitting import Experiment
from slidemix.workflows._study import Study

IDENTITY = ["id", "patient", "group", "site"]


def identities(cases: Sequence[Case]) -> pd.DataFrame:
    return pd.DataFrame([case.model_dump(include=set(IDENTITY)) for case in cases])[IDENTITY]


def _tabulate(study: Study, answers: Sequence[Answer], repeat: int, fold: str | pd.Series) -> pd.DataFrame:
    decided = decide(study.tasks, answers, study.targets)
    return identities(study.cases).assign(repeat=repeat, fold=fold).join(decided, how="inner")


def _held_out(study: Study, answers: Sequence[Answer]) -> pd.DataFrame:
    """One row per tested case and repeat, from one answer per fold."""
    tables = []
    for repeat in sorted({fold.repeat for fold in study.folds}):
        own = [(fold, answer) for fold, answer in zip(study.folds, answers, strict=True) if fold.repeat == repeat]
        tested_in = pd.concat(pd.Series(fold.name, fold.test) for fold, _ in own).groupby(level=0).agg(";".join)
        tables.append(_tabulate(study, [answer for _, answer in own], repeat, tested_in))
    return pd.concat(tables)


def _inner_masks(study: Study, fold: Fold) -> list[np.ndarray]:
    hands = deal(study.cases, study.strata, fold.pool, INNER_FOLDS, [fold.members[0].seed])
    return [np.isin(fold.pool, hand) for hand in hands]


def linear_answer(study: Study, fold: Fold, x: np.ndarray) -> Answer:
    """A linear model of `x`, fitted on the fold's pool, for its test cases."""
    targets, nobody = study.targets[fold.pool], np.zeros(len(fold.pool), bool)
    fitted = study.tasks.fit(targets)
    [linear] = fit_linear(x[fold.pool], targets, study.tasks, fitted, _inner_masks(study, fold), [nobody])
    return Answer(fold.test, study.tasks.estimates(linear(x[fold.test]), fitted), fitted, np.zeros(len(fold.test)))


def by_fold(study: Study, folds: Sequence[Fold], answers: Sequence[Answer]) -> pd.DataFrame:
    return pd.concat(_tabulate(study, [a], fold.repeat, fold.name) for fold, a in zip(folds, answers, strict=True))


def _panel(experiment: Experiment, fold: Fold) -> Panel:
    study, share = experiment.study, experiment.settings.linear_share
    means, targets, inner = study.moments[0], study.targets[fold.pool], _inner_masks(study, fold)
    fitted = study.tasks.fit(targets)
    left_out = [np.isin(fold.pool, member.validation) for member in fold.members]
    linear = fit_linear(means[fold.pool], targets, study.tasks, fitted, inner, left_out) if share else []
    panel = Panel(study.tasks, fitted, linear, share, Familiarity.fit(means[fold.pool], inner))
    validations = [
        (m.validation, read_array(member_path(experiment.path, m), "validation_logits")) for m in fold.members
    ]
    return panel.calibrated_on(validations, means, study.targets, experiment.settings)


def _answer(experiment: Experiment, fold: Fold, panel: Panel, part: str | None = None) -> Answer:
    """Of the fold's members, or of those reported as `part`."""
    means = experiment.study.moments[0][fold.test]
    logits = {
        i: read_array(member_path(experiment.path, member), "test_logits")
        for i, member in enumerate(fold.members)
        if part in (None, member.reported_as)
    }
    return Answer(fold.test, panel.estimates(logits, means), panel.fitted, panel.familiarity.strangeness(means))


def assemble(experiment: Experiment, control: Run | None = None) -> Run:
    """Write the run, run.json last. `control` is set beside the model along with the linear baselines."""
    study, settings, path = experiment.study, experiment.settings, experiment.path
    inputs = {PROBE: study.moments[0]} | shortcut_inputs(
        study.cases, list(map(bag_size, study.bags)), settings.covariates
    )
    panels, answers, parts = [], [], []
    baselines: dict[str, list[Answer]] = {name: [] for name in inputs}
    with progress("Calibrating and auditing", len(study.folds), "folds") as advance:
        for fold in study.folds:
            panels.append(panel := _panel(experiment, fold))
            panel.save(panel_path(path, fold))
            answers.append(_answer(experiment, fold, panel))
            for part in dict.fromkeys(member.reported_as for member in fold.members):
                parts.append(_tabulate(study, [_answer(experiment, fold, panel, part)], fold.repeat, part))
            for name, x in inputs.items():
                baselines[name].append(linear_answer(study, fold, x))
            advance(1)

    held_out, per_fold = _held_out(study, answers), pd.concat(parts)
    compared = {name: _held_out(study, own) for name, own in baselines.items()}
    if control:
        compared[CONTROL] = (
            control.table("baseline_predictions.csv").query("predictor == 'model'").drop(columns="predictor")
        )
    write_csv(path / "predictions.csv", held_out.query("repeat == 0").drop(columns=["repeat", *IDENTITY[1:]]))
    write_csv(path / "fold_predictions.csv", per_fold)
    write_csv(
        path / "baseline_predictions.csv",
        pd.concat({"model": held_out} | compared, names=["predictor"]).reset_index(level=0),
    )
    write_json(path / "metrics.json", _metrics(experiment, held_out, per_fold, compared))
    write_histories(path, study.folds, [case.id for case in study.cases])
    write_inputs(path, study.fates)
    current = {
        file for fold in study.folds for file in (panel_path(path, fold), *(member_path(path, m) for m in fold.members))
    }
    for outdated in set(path.glob("models/r*-f*.safetensors")) - current:
        outdated.unlink()
    Record(
        stamp=experiment.stamp,
        versions=current_versions(),
        settings=settings.for_record() | experiment.blueprint.settings.model_dump(),
        columns=study.columns,
        features=study.description,
        encoder_weights=study.encoder_weights,
        tasks=list(study.tasks),
        models=sum(len(fold.members) for fold in study.folds),
        training_patients=len({study.cases[row].patient for fold in study.folds for row in fold.pool}),
        blueprint=experiment.blueprint,
        inherited=experiment.bases.seen if experiment.bases else Seen(),
        fitted=[list(panel.fitted) for panel in panels],
        folds=study.folds,
        cases=study.cases,
        parts=study.parts,
    ).save(path)
    return Run.load(path)


def _metrics(
    experiment: Experiment, held_out: pd.DataFrame, per_fold: pd.DataFrame, compared: Mapping[str, pd.DataFrame]
) -> dict[str, Any]:
    study, tasks = experiment.study, experiment.study.tasks
    levels = subgroups(study.cases, experiment.settings.covariates)
    targets = {}
    for task in tasks:
        own = tasks.view(task, held_out)
        if len(own):
            others = {name: tasks.view(task, table) for name, table in compared.items()}
            targets[task.label] = summarise(task, own, tasks.view(task, per_fold), levels) | {
                "audit": audit(task, own, others)
            }
    parameters = read_record(member_path(experiment.path, study.folds[0].members[0]))["parameters"]
    return {"targets": targets, "parameters": parameters, "unfamiliar": float(held_out["unfamiliar"].mean())}
