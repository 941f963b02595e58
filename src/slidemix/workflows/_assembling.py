"""From an experiment's fitted models to its run folder: calibration, predictions, baselines and metrics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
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
from slidemix.progress import counted
from slidemix.runs.histories import write_histories
from slidemix.runs.panel import Answer, Panel, decide
from slidemix.runs.record import Record, Seen, current_versions
from slidemix.runs.results import write_inputs
from slidemix.runs.run import Run, familiarity_path, member_path
from slidemix.tasks.task import DecisionSettings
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
    """A linear model of `x` for the fold's test cases, calibrated as the network is so that pooling is fair to it."""
    pool, inner = np.array(fold.pool), _inner_masks(study, fold)
    fitted = study.tasks.fit(study.targets[pool])
    whole, *parts = fit_linear(x[pool], study.targets[pool], study.tasks, fitted, inner)
    validations = [(pool[mask].tolist(), part(x[pool[mask]])) for mask, part in zip(inner, parts, strict=True)]
    panel = Panel(study.tasks, fitted).calibrated_on(validations, study.targets, DecisionSettings())
    return Answer(fold.test, panel.estimates([whole(x[fold.test])]), panel.fitted, np.zeros(len(fold.test)))


def by_fold(study: Study, folds: Sequence[Fold], answers: Sequence[Answer]) -> pd.DataFrame:
    return pd.concat(_tabulate(study, [a], fold.repeat, fold.name) for fold, a in zip(folds, answers, strict=True))


def _fold_answers(experiment: Experiment, fold: Fold) -> tuple[Answer, dict[str, Answer]]:
    """The answer of all the fold's members, and that of each part that is reported as a fold."""
    study, means = experiment.study, experiment.study.moments[0]
    familiarity = Familiarity.fit(means[fold.pool], _inner_masks(study, fold))
    familiarity.save(familiarity_path(experiment.path, fold))
    validations, tested = [], defaultdict(list)
    for member in fold.members:
        path = member_path(experiment.path, member)
        validations.append((member.validation, read_array(path, "validation_logits")))
        tested[member.reported_as].append(read_array(path, "test_logits"))
    panel = Panel(study.tasks, study.tasks.fit(study.targets[fold.pool]))
    panel = panel.calibrated_on(validations, study.targets, experiment.settings)

    def answer(logits: list[np.ndarray]) -> Answer:
        return Answer(fold.test, panel.estimates(logits), panel.fitted, familiarity.strangeness(means[fold.test]))

    return answer([*chain(*tested.values())]), {part: answer(logits) for part, logits in tested.items()}


def assemble(experiment: Experiment, control: Run | None = None) -> Run:
    """Write the run, run.json last. `control` is set beside the model along with the linear baselines."""
    study, settings, path = experiment.study, experiment.settings, experiment.path
    inputs = {PROBE: study.moments[0]} | shortcut_inputs(
        study.cases, list(map(bag_size, study.bags)), settings.covariates
    )
    answers, parts = [], []
    baselines = defaultdict(list)
    for fold in counted(study.folds, "Calibrating and auditing", "folds"):
        whole, by_part = _fold_answers(experiment, fold)
        answers.append(whole)
        parts += [_tabulate(study, [answer], fold.repeat, part) for part, answer in by_part.items()]
        for name, x in inputs.items():
            baselines[name].append(linear_answer(study, fold, x))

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
        file
        for fold in study.folds
        for file in (familiarity_path(path, fold), *(member_path(path, m) for m in fold.members))
    }
    for outdated in set(path.glob("models/r*-f*.safetensors")) - current:
        outdated.unlink()
    Record(
        stamp=experiment.stamp,
        versions=current_versions(),
        settings=settings.for_record() | experiment.blueprint.settings.model_dump(),
        columns=study.columns,
        features=study.description,
        encoder_weights=study.origin.weights_path if study.origin else None,
        encoder_revision=study.origin.weights_revision if study.origin else None,
        tasks=list(study.tasks),
        models=sum(len(fold.members) for fold in study.folds),
        training_patients=len({study.cases[row].patient for fold in study.folds for row in fold.pool}),
        blueprint=experiment.blueprint,
        inherited=experiment.bases.seen if experiment.bases else Seen(),
        fitted=[list(answer.fitted) for answer in answers],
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
