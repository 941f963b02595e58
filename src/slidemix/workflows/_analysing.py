"""The papers' analyses of a trained run, saved as analysis.json for the report."""

from typing import Any

import numpy as np
import torch
from sklearn.manifold import TSNE

from slidemix.cohort.folds import Fold
from slidemix.evaluation.bootstrap import Bootstrap, figure, split_by
from slidemix.evidence.agreement import TOP_FRACTIONS, divergence, top_overlaps
from slidemix.evidence.scores import chosen_experts
from slidemix.features.bags import BagCache
from slidemix.files import write_json
from slidemix.hardware import Hardware
from slidemix.models.model import BagModel
from slidemix.progress import counted
from slidemix.runs.run import Run, member_path
from slidemix.training.inference import forward_all
from slidemix.training.job import read_array
from slidemix.workflows._assembling import by_fold, linear_answer
from slidemix.workflows._settings import Settings
from slidemix.workflows._study import Study

LEAST_MAPPED_CASES = 8


def analyse(run: Run, study: Study, settings: Settings, control: Run | None = None) -> None:
    """Each fold's first model speaks for it. `control` holds a tuned run's base under a new head."""
    hardware, cache = Hardware.choose(settings), BagCache(study.bags)
    folds = [fold for fold in study.folds if fold.repeat == 0]
    pairs = []
    for fold in counted(folds, "Comparing experts", "folds"):
        if read_array(member_path(run.path, fold.members[0]), "test_expert_weights").size:
            pairs += _expert_pairs(run.model(fold.members[0]).to(hardware.device), cache, fold)
    analysis: dict[str, Any] = {"agreement": _agreement(pairs) if pairs else None, "spaces": []}

    task = study.tasks.tasks[0]
    for title, source in ({"Before CLS-tuning": control, "After CLS-tuning": run} if control else {"": run}).items():
        embeddings = read_array(member_path(source.path, folds[0].members[0]), "test_embeddings")
        space: dict[str, Any] = {
            "title": title,
            "ids": [study.cases[row].id for row in folds[0].test],
            "map": _map(embeddings, settings),
        }
        if control:
            answers = []
            for fold in counted(folds, f"Probing: {title.lower()}", "folds"):
                model = source.model(fold.members[0]).to(hardware.device)
                x = forward_all(model, cache, range(len(study.cases)), hardware).embeddings
                answers.append(linear_answer(study, fold, x.astype(float)))
            table = study.tasks.view(task, by_fold(study, folds, answers))
            space["probe"] = figure(Bootstrap(table["group"]).draws(task, split_by(table, "fold"))[task.headline])
        analysis["spaces"].append(space)
    write_json(run.path / "analysis.json", analysis)


@torch.no_grad()
def _expert_pairs(model: BagModel, cache: BagCache, fold: Fold) -> list[list[float]]:
    """Per tested case: the divergence of its two heaviest experts, then their overlaps."""
    pairs = []
    for row in fold.test:
        experts = chosen_experts(model([torch.from_numpy(cache[row]).to(model.centre.device)], scores=True).pooled)
        if len(experts) > 1:
            a, b = experts[0].attention, experts[1].attention
            pairs.append([divergence(a, b), *top_overlaps(a, b)])
    return pairs


def _agreement(pairs: list[list[float]]) -> dict[str, Any]:
    values = np.array(pairs)
    return {
        "divergences": values[:, 0].round(4).tolist(),
        "fractions": TOP_FRACTIONS,
        "overlap_mean": values[:, 1:].mean(0).tolist(),
        "overlap_sd": values[:, 1:].std(0).tolist(),
    }


def _map(embeddings: np.ndarray, settings: Settings) -> list[list[float]] | None:
    if len(np.unique(embeddings, axis=0)) < LEAST_MAPPED_CASES or embeddings.shape[1] < 2:
        return None
    perplexity = min(settings.perplexity, (len(embeddings) - 1) / 3)
    return (
        TSNE(perplexity=perplexity, random_state=settings.seed)
        .fit_transform(embeddings)
        .astype(float)
        .round(3)
        .tolist()
    )
