"""Attention and signed evidence for each instance of a bag."""

from dataclasses import dataclass

import numpy as np
import torch

from slidemix.models.aggregator import Pooled
from slidemix.models.model import BagModel
from slidemix.tasks.targets import Tasks


@dataclass(frozen=True)
class Expert:
    index: int
    weight: float
    attention: np.ndarray


@dataclass(frozen=True)
class Scores:
    logits: np.ndarray  # the network's, 1 × outputs
    attention: np.ndarray
    evidence: dict[str, np.ndarray]  # by column name, in logits
    experts: list[Expert]  # the chosen ones, the heaviest first


def chosen_experts(pooled: Pooled) -> list[Expert]:
    """Of a single bag."""
    if pooled.expert_weights is None or pooled.expert_attention is None:
        return []
    maps, weights = pooled.expert_attention.cpu().numpy(), pooled.expert_weights[0].tolist()
    experts = [Expert(i, weight, maps[i]) for i, weight in enumerate(weights) if not np.isnan(maps[i, 0])]
    return sorted(experts, key=lambda expert: -expert.weight)


def score_instances(model: BagModel, bag: np.ndarray, tasks: Tasks) -> Scores:
    """Evidence is (xᵢ − training mean) · ∂(class logit − mean logit)/∂xᵢ, with the experts as chosen."""
    x = torch.from_numpy(bag).to(model.centre.device, torch.float32).requires_grad_()
    with torch.enable_grad():
        output = model.eval()([x], scores=True)
        evidence: dict[str, np.ndarray] = {}
        for task, own in zip(tasks, tasks.split(output.logits[0]), strict=True):
            pushes: list[np.ndarray] = []
            for i, (name, direction) in enumerate(task.directions(own).items()):
                if 0 < i == task.outputs - 1:  # the classes' directions sum to zero
                    pushes.append(-np.sum(pushes, axis=0))
                else:
                    [gradient] = torch.autograd.grad(direction, x, retain_graph=True)
                    pushes.append((gradient * (x.detach() - model.training_mean)).sum(1).cpu().numpy())
                evidence[f"{tasks.prefix(task)}evidence_{name}"] = pushes[-1]
    assert output.pooled.attention is not None
    attention = output.pooled.attention.detach().cpu().numpy()
    return Scores(output.logits.detach().cpu().numpy(), attention, evidence, chosen_experts(output.pooled))
