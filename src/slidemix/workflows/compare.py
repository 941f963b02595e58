import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch

from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError, unknown
from slidemix.evaluation.comparison import compare_predictions
from slidemix.features.bags import load_bag
from slidemix.files import write_csv
from slidemix.hardware import Hardware
from slidemix.models.cls_tuning import TuningSettings, cls_tuned
from slidemix.progress import counted
from slidemix.reporting.comparison import write_comparison
from slidemix.reporting.style import METRIC_NAMES
from slidemix.runs.folder import claim
from slidemix.runs.run import Run
from slidemix.text import file_name
from slidemix.workflows._arms import LINEAR_PROBE, Arm, Layout, arms_of, questions_of
from slidemix.workflows._assembling import assemble, by_fold, linear_answer
from slidemix.workflows._fitting import Experiment, fit
from slidemix.workflows._settings import given, resolve
from slidemix.workflows._study import Study, study_of_features
from slidemix.workflows.tune import tuning

TIMED_BAGS = 20


def compare(
    features: str | Path | None = None, table: TableLike | None = None, *, out: str | Path, **options: Any
) -> pd.DataFrame:
    """Train several models on identical folds and seeds, and tell whether they differ.

    `model` is a list whose first entry is the baseline, and each `label` is a task of its own. Every
    model is a run in `out/runs`, so models and tasks can be added later. Returns comparison.csv.
    """
    options = given(options)
    layout = Layout.take_from(options)
    if layout.metric and layout.metric not in METRIC_NAMES:
        raise unknown("metric", layout.metric, METRIC_NAMES)
    arms, questions, settings = arms_of(layout), questions_of(layout, features, table), resolve(options)
    networks = [arm for arm in arms if arm.options["model"] != LINEAR_PROBE]
    if "tuning" in options:
        raise SlidemixError("In a comparison, name the tuning in each model: tuned-NAME, joint-NAME or head-only-NAME.")
    for arm in networks:
        resolve(options | arm.options)
    asked = {question.name: options | question.options for question in questions}
    studies = {q.name: study_of_features(q.features, q.table, resolve(asked[q.name]), Path(out)) for q in questions}
    if any(len(study.tasks.tasks) > 1 for study in studies.values()):
        raise SlidemixError("A [[cohort]] has one label. Give each label an entry of its own.")

    with claim(out, "comparison", overwrite=settings.overwrite) as folder:
        device = Hardware.choose(settings).device
        predictions, costs = {}, []
        for name, study in studies.items():
            runs = _train_arms(study, networks, asked[name], folder.path / "runs" / file_name(name))
            tables = {
                arm.name: runs[arm.name].table("fold_predictions.csv") if arm in networks else _probe(study)
                for arm in arms
            }
            predictions[name] = {arm: study.tasks.view(study.tasks.tasks[0], own) for arm, own in tables.items()}
            linear = {"parameters": (study.description.width + 1) * study.tasks.outputs, "ms_per_bag": None}
            costs += [
                {"task": name, "model": a.name} | (_cost(runs[a.name], device) if a in networks else linear)
                for a in arms
            ]
        tasks = {name: study.tasks.tasks[0] for name, study in studies.items()}
        result = compare_predictions(tasks, predictions, layout.metric).merge(pd.DataFrame(costs), how="left")
        write_csv(folder.path / "comparison.csv", result.astype({"parameters": "Int64"}))
        write_comparison(folder.path, result, str(device))
        return result


def _probe(study: Study) -> pd.DataFrame:
    return by_fold(study, study.folds, [linear_answer(study, fold, study.moments[0]) for fold in study.folds])


def _train_arms(study: Study, arms: Sequence[Arm], options: dict[str, Any], folder: Path) -> dict[str, Run]:
    """Plain arms first, since a tuned arm with no `base` starts from the plain arm of its model."""
    plain = {
        arm.name: Experiment(study, resolve(options | arm.options), folder / file_name(arm.name))
        for arm in arms
        if not arm.tuning
    }
    bases = {}
    for arm in arms:
        if not arm.tuning:
            continue
        first = Experiment(study, resolve(options | arm.options), folder / file_name(f"base of {arm.name}"))
        if first.settings.base:
            bases[arm.name] = first.settings.base
            continue
        cls_tuned(first.blueprint.build(), 1, TuningSettings(tuning=arm.tuning))  # refuses before any training
        same = next((name for name, other in plain.items() if other.stamp == first.stamp), first.path.name)
        bases[arm.name] = plain.setdefault(same, first).path
    runs = _train_together(plain)
    tuned = {
        arm.name: tuning(
            study, options | arm.options | {"tuning": arm.tuning}, bases[arm.name], folder / file_name(arm.name)
        )
        for arm in arms
        if arm.tuning
    }
    return runs | _train_together(tuned)


def _train_together(experiments: dict[str, Experiment]) -> dict[str, Run]:
    if not experiments:
        return {}
    settings = next(iter(experiments.values())).settings
    with ExitStack() as claims:
        for experiment in experiments.values():
            claims.enter_context(claim(experiment.path, "run", overwrite=settings.overwrite)).begin(experiment.stamp)
        fit([job for experiment in experiments.values() for job in experiment.jobs], settings)
        return {
            name: _finished(own) or assemble(own) for name, own in counted(experiments.items(), "Scoring", "models")
        }


def _finished(experiment: Experiment) -> Run | None:
    """Its run, unless that is incomplete or the feature files have moved since."""
    run = Run.load(experiment.path) if (experiment.path / "run.json").exists() else None
    return run if run and run.record.parts == experiment.study.parts else None


@torch.no_grad()
def _cost(run: Run, device: torch.device) -> dict[str, Any]:
    fold = run.record.folds[0]
    model, seconds = run.model(fold.members[0]).to(device), []
    for row in [fold.test[0], *fold.test[:TIMED_BAGS]]:  # the first call warms up
        bag = torch.from_numpy(load_bag(run.bag(row))).to(device)
        start = time.perf_counter()
        model([bag]).logits.cpu()
        seconds.append(time.perf_counter() - start)
    return {"parameters": model.count_parameters()["trainable"], "ms_per_bag": 1000 * median(seconds[1:])}
