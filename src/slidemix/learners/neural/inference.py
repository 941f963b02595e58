"""A network's outputs for many bags, and its scores for one bag's instances."""

from contextlib import nullcontext

import numpy as np
import torch

from slidemix.execution.hardware import Hardware
from slidemix.features.batch import BagBatch, grouped
from slidemix.learners.learner import Expert, InstanceScores, Outputs
from slidemix.models.aggregator import Pooled
from slidemix.models.model import BagModel

PACKED_INSTANCES = 1024


@torch.no_grad()
def predict(model: BagModel, bags: BagBatch, hardware: Hardware) -> Outputs:
    """Only bags large enough to go alone use half precision, so a case's result never depends on its neighbours."""
    model.eval()
    parts = []
    for group in grouped(bags.lengths, PACKED_INSTANCES):
        own = bags.select(group).to(hardware.device)
        with hardware.autocast() if own.lengths[0] > PACKED_INSTANCES else nullcontext():
            output = model(own)
        arrays = output.logits, output.pooled.embedding, output.pooled.expert_weights
        parts.append(Outputs(*(array.float().cpu().numpy() for array in arrays if array is not None)))
    outputs = Outputs.join(parts)
    overflowed = hardware.dtype == torch.float16 and not np.isfinite(outputs.logits).all()
    return predict(model, bags, Hardware(hardware.device)) if overflowed else outputs


def chosen_experts(pooled: Pooled, bags: BagBatch) -> list[list[Expert]]:
    """Per bag, the heaviest first."""
    if pooled.expert_weights is None or pooled.expert_attention is None:
        return [[] for _ in bags.lengths]
    chosen = []
    for maps, weights in zip(bags.split(pooled.expert_attention.T.cpu()), pooled.expert_weights.tolist(), strict=True):
        experts = [Expert(i, *own) for i, own in enumerate(zip(weights, maps.T.numpy(), strict=True))]
        chosen.append(sorted((e for e in experts if not np.isnan(e.attention[0])), key=lambda e: -e.weight))
    return chosen


def score_instances(model: BagModel, bag: BagBatch) -> InstanceScores:
    """Evidence is (xᵢ − training mean) · ∂logit/∂xᵢ, with the experts as chosen."""
    x = bag.x.to(model.centre.device, torch.float32).detach().requires_grad_()
    with torch.enable_grad():
        output = model.eval()(bag.to(x.device).map(lambda _: x), scores=True)
        evidence = []
        for logit in output.logits[0]:
            [gradient] = torch.autograd.grad(logit, x, retain_graph=True)
            evidence.append(torch.einsum("nd,nd->n", gradient, x.detach()) - gradient @ model.training_mean)
    assert output.pooled.attention is not None
    attention = output.pooled.attention.detach().cpu().numpy()
    return InstanceScores(attention, torch.stack(evidence, dim=1).cpu().numpy(), *chosen_experts(output.pooled, bag))
