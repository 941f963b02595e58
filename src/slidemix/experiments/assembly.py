"""From an experiment's scores to its run folder: calibration, predictions, baselines and metrics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from slidemix.cohort.cases import Case
from slidemix.cohort.folds import Fold
from slidemix.evaluation.audit import CONTROL, PROBE, audit, shortcut_inputs
from slidemix.evaluation.covariates import subgroups
from slidemix.evaluation.ensemble import FoldEnsemble, FoldPrediction, decide
from slidemix.evaluation.ood import OodDetector
from slidemix.evaluation.summary import summarise
from slidemix.experiments.experiment import Experiment
from slidemix.experiments.inputs_alone import gains, tables_alone
from slidemix.experiments.scoring import Scores
from slidemix.files import write_csv, write_json
from slidemix.learners.job import read_record
from slidemix.learners.ridge import fit_linear
from slidemix.output import MODELS
from slidemix.progress import counted
from slidemix.runs.histories import write_histories
from slidemix.runs.record import Record, current_versions
from slidemix.runs.run import SavedRun, member_path, model_files, ood_path
from slidemix.runs.seen import Seen
from slidemix.status import write_inputs
from slidemix.study.study import Study
from slidemix.tasks.config import TaskConfig

IDENTITY = ["id", "patient", "group", "site"]
PART = "part: "  # before the name of a stack's part, among the predictors


def identities(cases: Sequence[Case]) -> pd.DataFrame:
    return pd.DataFrame([(case.id, case.patient, case.group, case.site) for case in cases], columns=IDENTITY)


def _tabulate(study: Study, predictions: Sequence[FoldPrediction], repeat: int, fold: str | pd.Series) -> pd.DataFrame:
    decided = decide(study.tasks, predictions, study.targets)
    return identities(study.cases).assign(repeat=repeat, fold=fold).join(decided, how="inner")


def _held_out(study: Study, predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    """One row per tested case and repeat, from one prediction per fold."""
    tables = []
    for repeat in sorted({fold.repeat for fold in study.folds}):
        own = [pair for pair in zip(study.folds, predictions, strict=True) if pair[0].repeat == repeat]
        tested_in = pd.concat(pd.Series(fold.name, fold.test) for fold, _ in own).groupby(level=0).agg(";".join)
        tables.append(_tabulate(study, [prediction for _, prediction in own], repeat, tested_in))
    return pd.concat(tables)


def _inner_masks(study: Study, fold: Fold) -> list[np.ndarray]:
    return [np.isin(fold.pool, rows) for rows in study.inner_folds(fold)]


def linear_prediction(study: Study, fold: Fold, x: np.ndarray) -> FoldPrediction:
    """A linear model of `x` for the fold's test cases, calibrated as a learner is so that pooling is fair to it."""
    pool, inner = np.array(fold.pool), _inner_masks(study, fold)
    stats = study.tasks.fit(study.targets[pool])
    left_out = [np.zeros(len(pool), bool), *inner]
    whole, *parts = fit_linear(x[pool], study.targets[pool], study.tasks, stats, inner, left_out)
    validations = [(pool[mask].tolist(), part(x[pool[mask]])) for mask, part in zip(inner, parts, strict=True)]
    ensemble = FoldEnsemble.calibrate(study.tasks, stats, validations, study.targets, TaskConfig())
    return ensemble.predict(fold.test, [whole(x[fold.test])], np.zeros(len(fold.test)))


def by_fold(study: Study, folds: Sequence[Fold], predictions: Sequence[FoldPrediction]) -> pd.DataFrame:
    return pd.concat(_tabulate(study, [p], fold.repeat, fold.name) for fold, p in zip(folds, predictions, strict=True))


def _fold_predictions(
    experiment: Experiment, scores: Scores, fold: Fold
) -> tuple[FoldPrediction, dict[str, FoldPrediction]]:
    """That of all the fold's members, and that of each part that is reported as a fold."""
    study, bags = experiment.study, experiment.study.working_set
    patients = [study.cases[row].group for row in fold.pool]
    detector = OodDetector.fit(bags.fair_samples(fold.pool), patients, _inner_masks(study, fold))
    detector.save(ood_path(experiment.folder.work, fold))
    validations, tested = [], defaultdict(list)
    for member in fold.members:
        validations.append((member.validation, scores.of(member, member.validation).logits))
        tested[member.reported_as].append(scores.of(member, fold.test).logits)
    stats = study.tasks.fit(study.targets[fold.pool])
    config, whose = experiment.settings.study.tasks, np.array([case.group for case in study.cases])
    ensemble = FoldEnsemble.calibrate(study.tasks, stats, validations, study.targets, config, whose)
    ood_scores = detector.ood_score(bags.fair_samples(fold.test))
    parts = {part: ensemble.predict(fold.test, logits, ood_scores) for part, logits in tested.items()}
    return ensemble.predict(fold.test, [*chain(*tested.values())], ood_scores), parts


def _part_predictions(study: Study, scores: Scores, fold: Fold) -> dict[str, FoldPrediction]:
    """What each part of a stack predicts alone."""
    stats, predictions = study.tasks.fit(study.targets[fold.pool]), {}
    tested = [scores.of(member, fold.test).parts for member in fold.members]
    for name, logits in scores.held_out_parts(fold).items():
        ensemble = FoldEnsemble.calibrate(
            study.tasks, stats, [(scores.validated(fold), logits)], study.targets, TaskConfig()
        )
        predictions[name] = ensemble.predict(fold.test, [own[name] for own in tested], np.zeros(len(fold.test)))
    return predictions


def assemble(experiment: Experiment, scores: Scores, control: SavedRun | None = None) -> None:
    """Write the run, run.json last. `control` is set beside the model along with the linear baselines."""
    study, path, bags = experiment.study, experiment.folder.work, experiment.study.working_set
    drawn = [sum(file.drawn.area for file in bag if file.drawn) for bag in study.bags]
    inputs = {PROBE: bags.means} | shortcut_inputs(
        study.cases, bags.sizes, experiment.settings.study.table.covariates, drawn
    )
    predictions, parts, baselines = [], [], defaultdict(list)
    for fold in counted(study.folds, "Calibrating and auditing", "folds"):
        whole, by_part = _fold_predictions(experiment, scores, fold)
        predictions.append(whole)
        parts += [_tabulate(study, [own], fold.repeat, part) for part, own in by_part.items()]
        for name, x in inputs.items():
            baselines[name].append(linear_prediction(study, fold, x))
        for name, prediction in _part_predictions(study, scores, fold).items():
            baselines[PART + name].append(prediction)

    held_out, per_fold = _held_out(study, predictions), pd.concat(parts)
    compared = {name: _held_out(study, own) for name, own in baselines.items()}
    alone = tables_alone(study, scores, partial(_held_out, study))
    if control:
        compared[CONTROL] = (
            control.table("baseline_predictions.csv").query("predictor == 'model'").drop(columns="predictor")
        )
    write_csv(path / "fold_predictions.csv", per_fold)
    write_csv(
        path / "baseline_predictions.csv",
        pd.concat({"model": held_out} | compared | alone, names=["predictor"]).reset_index(level=0),
    )
    write_json(path / "metrics.json", _metrics(experiment, held_out, per_fold, compared, alone, scores.shares))
    routing = {m.name: scores.of(m, fold.test).expert_weights for fold in study.folds for m in fold.members}
    write_histories(path, study.folds, [case.id for case in study.cases], routing)
    write_inputs(path, study.statuses)
    write_csv(path / "predictions.csv", held_out.query("repeat == 0").drop(columns=["repeat", *IDENTITY[1:]]))
    for outdated in set(path.glob(MODELS)).difference(model_files(path, study.folds)):
        outdated.unlink()
    _record(experiment, predictions).save(path, experiment.folder.path)


def _record(experiment: Experiment, predictions: Sequence[FoldPrediction]) -> Record:
    study, features = experiment.study, experiment.study.features
    as_used = experiment.spec.config.flat() | features.model_dump(include={"mpp", "tile_px"}, exclude_none=True)
    as_used |= {"clinical": [column.name for column in study.clinical], "source": list(study.sources)}
    as_used["one_vector"] = experiment.spec.one_vector
    return Record(
        fingerprint=experiment.fingerprint,
        versions=current_versions(),
        settings=experiment.settings.for_record() | as_used,
        columns=study.columns,
        features=features,
        exclusion=study.exclusion,
        encoder_weights=study.origin.weights_path if study.origin else None,
        encoder_revision=study.origin.weights_revision if study.origin else None,
        tasks=list(study.tasks),
        models=sum(len(fold.members) for fold in study.folds),
        training_patients=len({study.cases[row].patient for fold in study.folds for row in fold.pool}),
        spec=experiment.spec,
        inherited=experiment.bases.seen if experiment.bases else Seen(),
        calibrations=[list(prediction.calibrations) for prediction in predictions],
        folds=study.folds,
        cases=study.cases,
        files=study.files,
    )


def _metrics(
    experiment: Experiment,
    held_out: pd.DataFrame,
    per_fold: pd.DataFrame,
    compared: Mapping[str, pd.DataFrame],
    alone: Mapping[str, pd.DataFrame],
    shares: Sequence[np.ndarray],
) -> dict[str, Any]:
    study, tasks = experiment.study, experiment.study.tasks
    levels = subgroups(study.cases, experiment.settings.study.table.covariates)
    targets = {}
    for i, task in enumerate(tasks):
        own = tasks.view(task, held_out)
        if len(own):
            others = {name: tasks.view(task, table) for name, table in compared.items()}
            audited = audit(task, own, others)
            stack = {
                name.removeprefix(PART): {
                    task.headline: audited.pop(name)[task.headline],
                    "weight": float(np.mean(shares, axis=0)[part, i]),
                }
                for part, name in enumerate([name for name in others if name.startswith(PART)])
            }
            summary = summarise(task, own, tasks.view(task, per_fold), levels)
            targets[task.label] = summary | {"audit": audited} | ({"stack": stack} if stack else {})
            targets[task.label] |= gains(study, task, own, {name: tasks.view(task, t) for name, t in alone.items()})
    parameters = read_record(member_path(experiment.folder.work, study.folds[0].members[0]))["parameters"]
    metrics = {"targets": targets, "parameters": parameters, "unfamiliar": float(held_out["unfamiliar"].mean())}
    return metrics | ({"cautions": study.cautions} if study.cautions else {})
