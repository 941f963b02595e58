"""From an experiment's scores to its run folder: calibration, predictions, baselines and metrics."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from slidemix.cohort.cases import IDENTITY
from slidemix.cohort.folds import Fold
from slidemix.core.execution.libraries import release_freed_memory
from slidemix.core.execution.threads import side_by_side
from slidemix.core.files import atomically, fingerprint, write_csv
from slidemix.evaluation.assessment import PROBE_PART, HeldOutPredictions, assess
from slidemix.evaluation.audit import DIFFERENTIAL
from slidemix.evaluation.covariates import subgroups
from slidemix.evaluation.ensemble import FoldEnsemble, FoldPrediction
from slidemix.evaluation.ood import OodDetector
from slidemix.evaluation.operating_points import Deciders, with_operating_points
from slidemix.evaluation.results import Metrics
from slidemix.instances.metrics import InstanceMetrics
from slidemix.io.output import MODELS
from slidemix.io.smears.cells import write_cells
from slidemix.io.status import write_inputs
from slidemix.learners.job import EXPERT_WEIGHTS, read_array, read_record
from slidemix.progress import counted
from slidemix.runs.record import Record, current_versions
from slidemix.runs.run import SavedRun, member_path, model_files, ood_path
from slidemix.runs.seen import TrainingProvenance
from slidemix.study.study import Study
from slidemix.tasks.task import Calibration
from slidemix.training.baselines import (
    inner_masks,
    linear_prediction,
    part_predictions,
    rival_predictions,
    tables_of_inputs_alone,
)
from slidemix.training.experiment import Experiment
from slidemix.training.instance_types import learn_types
from slidemix.training.prediction_tables import held_out_table, mean_predictions, tabulate
from slidemix.training.scoring import Scores
from slidemix.training.succession.changes import write_changes

_ByName = dict[str, FoldPrediction]


def _fit_detector(experiment: Experiment, fold: Fold) -> np.ndarray:
    """Save the fold's out-of-distribution detector, and return its scores of the fold's test cases."""
    study, bags = experiment.study, experiment.study.working_set
    patients = [study.cases[row].group for row in fold.pool]
    path = ood_path(experiment.folder.work, fold)
    key = fingerprint(path.name, bags.names, patients, fold.pool, fold.test, study.inner_folds(fold))
    earlier, ood_scores = study.detectors.get(key, (None, np.empty(0)))
    if earlier and earlier.exists():  # it knows no model and no label, so another run's serves
        with atomically(path) as partial:
            shutil.copyfile(earlier, partial)
        return ood_scores
    detector = OodDetector.fit(bags.fair_samples(fold.pool), patients, inner_masks(study, fold))
    detector.save(path)
    study.detectors[key] = ood_path(experiment.folder.path, fold), detector.ood_score(bags.fair_samples(fold.test))
    return study.detectors[key][1]


def _fold_predictions(experiment: Experiment, scores: Scores, fold: Fold) -> tuple[FoldPrediction, _ByName]:
    """Return the prediction of all the fold's members, and that of each group of them that is reported as a fold."""
    study, ood_scores = experiment.study, _fit_detector(experiment, fold)
    validations, tested = [], defaultdict(list)
    for member in fold.members:
        validations.append((member.validation, scores.of(member, member.validation).logits))
        tested[member.reported_as].append(scores.of(member, fold.test).logits)
    stats = study.tasks.fit(study.targets[fold.pool])
    config, groups = experiment.settings.study.tasks, np.array([case.group for case in study.cases])
    ensemble = FoldEnsemble.calibrate(study.tasks, stats, validations, study.targets, config, groups)
    reported = {name: ensemble.predict(fold.test, logits, ood_scores) for name, logits in tested.items()}
    return ensemble.predict(fold.test, [*chain(*tested.values())], ood_scores), reported


def assemble(experiment: Experiment, scores: Scores, control: SavedRun | None = None) -> list[FoldPrediction]:
    """Write the run's results, and return the folds' predictions. `control` is set beside the model as a baseline."""
    study, path, covariates = experiment.study, experiment.folder.work, experiment.settings.study.table.covariates
    differentials = learn_types(study, experiment.folder)

    def predict(fold: Fold) -> tuple[FoldPrediction, _ByName, _ByName, _ByName]:
        whole, reported = _fold_predictions(experiment, scores, fold)
        parts = part_predictions(study, scores, fold)
        probe = whole if experiment.spec.config.model == PROBE_PART else parts.get(PROBE_PART)
        return whole, reported, rival_predictions(study, fold, covariates, probe), parts

    release_freed_memory()
    predictions, fold_tables, rivals_by_fold, parts_by_fold = [], [], [], []
    folds = enumerate(counted(study.folds, "Calibrating and auditing", "folds"))
    predicted = side_by_side(predict, study.folds)
    for (number, fold), (whole, reported, rivals, parts) in zip(folds, predicted, strict=True):
        predictions.append(whole)
        fold_tables += [tabulate(study, [prediction], fold.repeat, name) for name, prediction in reported.items()]
        if differentials:  # in square roots, a count's noise is alike for rare and common types
            rivals[DIFFERENTIAL] = linear_prediction(study, fold, np.sqrt(differentials[number]))
        rivals_by_fold.append(rivals)
        parts_by_fold.append(parts)

    release_freed_memory()
    per_fold, rival_tables = pd.concat(fold_tables), _held_out_tables(study, rivals_by_fold)
    if control and experiment.bases:
        rival_tables[experiment.bases.control_name] = control.held_out_predictions()
    held_out = HeldOutPredictions(
        model=held_out_table(study, predictions),
        rivals=rival_tables,
        parts=_held_out_tables(study, parts_by_fold),
        inputs_alone=tables_of_inputs_alone(study, experiment.spec, scores),
    )
    write_csv(path / "fold_predictions.csv", per_fold)
    write_csv(path / "baseline_predictions.csv", held_out.table())
    metrics, settings = _metrics(experiment, held_out, per_fold, scores), experiment.settings.study.tasks.flat()
    deciders = Deciders.by_fold(study.folds, [prediction.calibrations for prediction in predictions])
    targets = with_operating_points(metrics.targets, study.tasks, held_out.model, deciders, settings)
    metrics.replace(targets=targets).save(path)
    routing = {m.name: scores.of(m, fold.test).expert_weights for fold in study.folds for m in fold.members}
    _write_histories(path, study.folds, [case.id for case in study.cases], routing)
    return predictions


def _held_out_tables(study: Study, by_fold: Sequence[_ByName]) -> dict[str, pd.DataFrame]:
    """Return each predictor's held-out rows, from every fold's predictions."""
    return {name: held_out_table(study, [of_fold[name] for of_fold in by_fold]) for name in by_fold[0]}


def assemble_types_alone(experiment: Experiment) -> None:
    """Write a run that learns the types of instances, and no label of the patients."""
    folds = experiment.study.folds
    learn_types(experiment.study, experiment.folder)
    Metrics(targets={}).save(experiment.folder.work)
    close_run(experiment, [FoldPrediction(fold.test, [], [], _fit_detector(experiment, fold)) for fold in folds])


def close_run(experiment: Experiment, predictions: Sequence[FoldPrediction]) -> None:
    """Write inputs.csv and predictions.csv, remove the models of earlier work, and write run.json."""
    study, path = experiment.study, experiment.folder.work
    record = record_of(experiment, [prediction.calibrations for prediction in predictions], path)
    write_inputs(path, study.statuses)
    if study.features.cell_rule:
        write_cells(path, [(file.id, file.path) for file in study.files.values()])
    write_csv(path / "predictions.csv", mean_predictions(study, predictions).drop(columns=["repeat", *IDENTITY[1:]]))
    if experiment.history:
        write_changes(experiment, record, held_out_table(study, predictions))
    for outdated in set(path.glob(MODELS)).difference(model_files(path, record)):
        outdated.unlink()
    record.save(path, experiment.folder.path)


def _write_histories(
    folder: Path, folds: Sequence[Fold], ids: Sequence[str], routing: Mapping[str, np.ndarray | None]
) -> None:
    """Write the losses and routing by epoch. `routing` holds each member's expert weights for its test cases."""
    losses, final, by_epoch = [], [], []
    for fold in folds:
        for member in fold.members:
            path = member_path(folder, member)
            record = read_record(path)
            if not len(epochs := np.arange(len(record["training_loss"]))):
                continue
            curves = {name: record[name] for name in ("training_loss", "validation_loss")}
            losses.append(
                pd.DataFrame(
                    {"member": member.name, "epoch": epochs, **curves, "chosen": epochs == record["best_epoch"]}
                )
            )
            if (weights := routing[member.name]) is not None:
                final.append(_routing(weights, member=member.name, id=[ids[row] for row in fold.test]))
                names = [ids[row] for row in member.validation]
                weights = np.concatenate(read_array(path, EXPERT_WEIGHTS))
                by_epoch.append(
                    _routing(weights, member=member.name, epoch=epochs.repeat(len(names)), id=names * len(epochs))
                )
    for name, tables in (("history", losses), ("routing", final), ("routing_by_epoch", by_epoch)):
        if tables:
            write_csv(folder / f"{name}.csv", pd.concat(tables))


def _routing(weights: np.ndarray, **keys: object) -> pd.DataFrame:
    return pd.DataFrame(keys | {f"expert_{i}": column for i, column in enumerate(weights.T.astype(float).round(4))})


def record_of(experiment: Experiment, calibrations: Sequence[Sequence[Calibration]], results: Path) -> Record:
    """Return its run.json, with these calibrations of each fold and task. `results` holds its other files."""
    study, features = experiment.study, experiment.study.features
    as_used = experiment.spec.config.flat() | features.model_dump(include={"mpp", "tile_px"}, exclude_none=True)
    as_used |= {"clinical": [column.name for column in study.clinical], "source": list(study.sources)}
    as_used |= {"one_vector": experiment.spec.one_vector, "learners": experiment.spec.main_learners}
    if experiment.history.previous:
        as_used["previous"] = True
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
        instance_types=study.instance_labels.types if study.instance_labels else [],
        missed_types=list(InstanceMetrics.load(results).missed) if study.instance_labels else [],
        ignores_gaps=True,
        models=sum(len(fold.members) for fold in study.folds),
        training_patients=len({study.cases[row].patient for fold in study.folds for row in fold.pool}),
        spec=experiment.spec,
        source_sizes=dict(study.source_sizes),
        inherited=experiment.bases.seen if experiment.bases else TrainingProvenance(),
        calibrations=list(map(list, calibrations)),
        folds=study.folds,
        cases=study.cases,
        files=study.files,
    )


def _metrics(experiment: Experiment, held_out: HeldOutPredictions, per_fold: pd.DataFrame, scores: Scores) -> Metrics:
    study, tasks = experiment.study, experiment.study.tasks
    covariates = subgroups(study.cases, experiment.settings.study.table.covariates)
    clinical, summaries = [column.name for column in study.clinical], {}
    part_inputs = {part.name: part.input for part in experiment.spec.parts}
    shares = [scores.of_fold(fold)[0].part_shares for fold in study.folds]
    for i, task in enumerate(tasks):
        if len((of_task := held_out.view(tasks, task)).model):
            weights = {name: sum(of_fold[name][i] for of_fold in shares) / len(shares) for name in part_inputs}
            by_fold = tasks.view(task, per_fold)
            summaries[task.label] = assess(
                task, of_task, by_fold, covariates, clinical, weights, part_inputs, study.giveaways
            )
    parameters = read_record(member_path(experiment.folder.work, study.folds[0].members[0]))["parameters"]
    metrics = Metrics(targets=summaries, parameters=parameters, unfamiliar=held_out.model["unfamiliar"].mean())
    return metrics.replace(cautions=list(study.cautions)) if study.cautions else metrics
