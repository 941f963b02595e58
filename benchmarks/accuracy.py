"""The default recipe on real cohorts. Prints the tables of docs/accuracy.md."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, mean_absolute_error, r2_score, roc_auc_score
from sklearn.metrics import cohen_kappa_score as kappa

import slidemix
from slidemix.api.train import cross_validate
from slidemix.evaluation.audit import PROBE
from slidemix.experiments.experiment import Experiment
from slidemix.output import claim
from slidemix.reporting.style import METRIC_NAMES, with_interval
from slidemix.runs.run import Run
from slidemix.settings import resolve
from slidemix.study.study import study_of_features

from cohorts import TASKS, Bench, main, show
from generated_data import rare_lesion

SEEDS = (0, 1, 2)


def _without_report(out: Path, features: Path, table: Path, **options: Any) -> Run:
    if (out / "run.json").exists():
        return slidemix.load(out)
    settings = resolve(options)
    with claim(out, "run") as folder:
        return cross_validate(Experiment(study_of_features(features, table, settings, out), settings, out), folder)


def _over_folds(run: Run, predictor: str) -> np.ndarray:
    """AUROC and balanced accuracy, by scikit-learn."""
    figures = []
    for _, fold in run.table("baseline_predictions.csv").query(f"predictor == '{predictor}'").groupby("fold"):
        aurocs = [roc_auc_score(fold["label"] == name, fold[f"p_{name}"]) for name in run.tasks.tasks[0].classes]
        figures.append([np.mean(aurocs), balanced_accuracy_score(fold["label"], fold["predicted"])])
    return np.mean(figures, axis=0)


def _spread(by_seed: np.ndarray) -> list[str]:
    return [f"{values.mean():.3f} ± {values.std(ddof=1):.3f}" for values in np.transpose(by_seed)]


def eight_tasks(bench: Bench) -> None:
    figures = np.zeros((len(TASKS), len(SEEDS), 4))
    for seed in SEEDS:
        for i, name in enumerate(TASKS):
            options = bench.cohort(name) | {"seed": seed, "workers": bench.workers}
            run = _without_report(bench.out / f"{name}-seed{seed}", **options) if seed else bench.default_run(name)
            figures[i, seed] = [*_over_folds(run, "model"), *_over_folds(run, PROBE)]
    rows = [[name, *_spread(own)] for name, own in zip([*TASKS, "Mean"], [*figures, figures.mean(0)], strict=True)]
    show(["Task", "AUROC", "Balanced accuracy", "Probe: AUROC", "Probe: balanced accuracy"], rows)


def rare(bench: Bench) -> None:
    rare_lesion(folder := bench.out / "rare")
    inputs = {"features": folder / "features", "table": folder / "labels.csv", "splits": folder / "splits_0.csv"}
    plain = {"model": "abmil", "peaks": False, "feature_dropout": 0, "seeds": 1}
    rows = []
    for name, options in {"default": {}, "abmil": {"model": "abmil", "seeds": 1}, "plain abmil": plain}.items():
        options |= inputs | {"label": "lesion", "workers": bench.workers}
        runs = [_without_report(folder / f"{name}-seed{seed}", seed=seed, **options) for seed in SEEDS]
        rows.append([name, *_spread(np.array([_over_folds(run, "model") for run in runs]))])
    rows.append([PROBE, *_spread(np.array([_over_folds(run, PROBE) for run in runs]))])
    show(["Model", "AUROC", "Balanced accuracy"], rows)


def trust(bench: Bench) -> None:
    rows = []
    for name in TASKS:
        metrics = bench.default_run(name).metrics or {}
        [own] = metrics["targets"].values()
        figures = (f"{own['pooled'][metric]['value']:.3f}" for metric in ("calibration_error", "coverage", "set_size"))
        shortcuts = ", ".join(other for other, audited in own["audit"].items() if audited["is_shortcut"])
        rows.append([name, own["patients"], *figures, f"{metrics['unfamiliar']:.1%}", shortcuts])
    show(["Task", "Patients", "Calibration error", "Coverage", "Set size", "Unfamiliar", "Called out"], rows)
    rows = []
    for other in ("breast", "lung"):
        out = bench.out / f"kidney-on-{other}"
        flags = slidemix.predict(bench.default_run("kidney"), bench.cohort(other)["features"], out=out).predictions
        rows.append([other, len(flags), f"{flags['unfamiliar'].mean():.1%}"])
    show(["The kidney run on", "Slides", "Unfamiliar"], rows)


def _by_another_library(metric: str, table: pd.DataFrame) -> float:
    import torch
    from torchsurv.metrics.cindex import ConcordanceIndex

    if metric == "c_index":
        risk, event, time = (torch.tensor(table[name].to_numpy(float)) for name in ("risk", "event", "label"))
        return float(ConcordanceIndex()(risk, event.bool(), time))
    if metric == "auroc":
        return roc_auc_score(table["label"], table["p_1"])
    if metric == "quadratic_kappa":
        return kappa(table["label"], table["predicted"], weights="quadratic")
    return {"r2": r2_score, "mae": mean_absolute_error}[metric](table["label"], table["predicted"])


def endpoints(bench: Bench) -> None:
    rows = []
    for cohort, label, options, metrics in (
        ("kidney", ["survival_months"], {"task": "survival", "event": "died"}, ["c_index"]),
        ("kidney", ["grade"], {"task": "ordinal", "classes": "G1,G2,G3,G4"}, ["quadratic_kappa"]),
        ("breast", ["TP53", "CDH1", "PIK3CA"], {}, ["auroc"]),
        ("breast", ["age"], {"task": "regression"}, ["r2", "mae"]),
    ):
        options = bench.cohort(cohort) | options | {"label": label, "workers": bench.workers}
        run = slidemix.train(out=bench.out / f"{cohort}-{'-'.join(label)}", **options)
        for task in run.tasks:
            own, tables = (run.metrics or {})["targets"][task.label], run.table("baseline_predictions.csv")
            model, probe = (run.tasks.view(task, tables[tables["predictor"] == name]) for name in ("model", PROBE))
            for metric in metrics:
                figure = own["pooled"][metric]
                np.testing.assert_allclose(figure["value"], _by_another_library(metric, model), atol=1e-4)
                linear = f"{_by_another_library(metric, probe):.3f}"
                rows.append(
                    [f"{cohort}, {task.label}", len(model), METRIC_NAMES[metric], with_interval(figure), linear]
                )
    show(["Target", "Patients", "Metric", "Default recipe", "Linear baseline"], rows)


if __name__ == "__main__":
    main(__doc__, eight_tasks, rare, trust, endpoints)
